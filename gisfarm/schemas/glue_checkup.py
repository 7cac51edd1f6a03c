from gisfarm.schemas.glue.names import *  # noqa: F403  # FORWARD
