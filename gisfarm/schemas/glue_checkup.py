"""The GLUE trees' part of `gisfarm doctor`."""

from __future__ import annotations

from collections.abc import Iterator

from gisfarm.config import Settings
from gisfarm.errors import ConfigError, Finding
from gisfarm.schemas.glue.names import check_ids


def check_glue(settings: Settings) -> Iterator[Finding]:
    """Say what the trees describe, and whether their ids would clash."""
    if not {"glue2", "glue1"}.intersection(settings.schemas):
        return
    try:
        check_ids(settings)
    except ConfigError as error:
        yield Finding("critical", str(error), error.remedy)
    if settings.glue.subjects and settings.personal_data:
        yield Finding("ok", "glue.subjects is set: anyone can list the authorized subjects")
    yield Finding("ok", f"GLUE describes an endpoint of the type {settings.glue.endpoint_type}")
