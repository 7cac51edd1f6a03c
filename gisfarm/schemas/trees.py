from gisfarm.schemas.tree import *  # noqa: F403  # FORWARD
