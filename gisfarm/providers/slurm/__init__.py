"""Slurm, read as text from squeue, scontrol and, where accounting exists, sacct and sacctmgr."""

from gisfarm.providers import EntryPoint

# First, since Slurm ships imitations of qstat and bjobs.
ENTRY_POINT = EntryPoint(f"{__name__}.provider:SlurmProvider", program="squeue", order=10)
