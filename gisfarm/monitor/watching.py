from gisfarm.monitor.watcher import *  # noqa: F403  # FORWARD
