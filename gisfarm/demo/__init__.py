"""A recording of a small, real Slurm, to try gisfarm where no batch system answers."""

from pathlib import Path

RECORDING = Path(__file__).parent / "recording"
