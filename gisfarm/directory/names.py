"""Where things stand in a directory."""

from gisfarm.ldif import escape_dn_value

GRID = "o=grid"
GLUE = "o=glue"


def site_dn(site: str) -> str:
    return f"farmSiteName={escape_dn_value(site)},{GRID}"
