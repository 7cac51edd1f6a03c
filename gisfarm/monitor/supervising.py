from gisfarm.monitor.supervisor import *  # noqa: F403  # FORWARD
