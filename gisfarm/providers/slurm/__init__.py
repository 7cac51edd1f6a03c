"""Slurm, read as text from squeue, scontrol and, where accounting exists, sacct and sacctmgr."""

from gisfarm.providers.slurm.provider import SlurmProvider

__all__ = ["SlurmProvider"]
