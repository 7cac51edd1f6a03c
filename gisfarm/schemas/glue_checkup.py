"""The GLUE trees' part of `gisfarm doctor`."""

from __future__ import annotations

from collections.abc import Iterator

from gisfarm.config import Settings
from gisfarm.errors import ConfigError, Finding
from gisfarm.schemas.glue.names import check_ids


def check_glue(settings: Settings) -> Iterator[Finding]:
    """Settings under which the trees are valid, and yet their clients see nothing."""
    if not {"glue2", "glue1"}.intersection(settings.schemas):
        return
    try:
        check_ids(settings)
    except ConfigError as error:
        yield Finding("critical", str(error), error.remedy)
    if not settings.grid.vos and not settings.grid.mapfile:
        yield Finding(
            "warning",
            "the GLUE trees name no VO, so DIRAC, JAliEn and lcg-infosites find no queue in them",
            "list the supported VOs in grid.vos",
        )
    if settings.glue.subjects and settings.personal_data:
        yield Finding("ok", "glue.subjects is set: anyone can list the authorized subjects")
    yield Finding("ok", f"GLUE describes an endpoint of the type {settings.glue.endpoint_type}")
