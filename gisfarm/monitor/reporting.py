from gisfarm.monitor.reporter import *  # noqa: F403  # FORWARD
