"""HTCondor."""

from gisfarm.providers import EntryPoint

# Late, since an HTCondor-CE brings these commands to the front end of another batch system.
ENTRY_POINT = EntryPoint(
    f"{__name__}.provider:HtcondorProvider", program="condor_q", order=50, grid_name="condor"
)
