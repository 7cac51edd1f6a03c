"""Grid Engine."""

from gisfarm.providers import EntryPoint

# Known by qconf, and before PBS, since both have a qstat.
ENTRY_POINT = EntryPoint(
    f"{__name__}.provider:GridEngineProvider", program="qconf", order=15, grid_name="sge"
)
