"""OpenPBS, PBS Professional and Torque."""

from gisfarm.providers import EntryPoint

ENTRY_POINT = EntryPoint(f"{__name__}.provider:PbsProvider", program="qstat", order=20)
