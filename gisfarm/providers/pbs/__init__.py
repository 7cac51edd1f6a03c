"""OpenPBS, PBS Professional and Torque."""

from gisfarm.config.providers import EntryPoint

ENTRY_POINT = EntryPoint(f"{__name__}.provider:PbsProvider", program="qstat", order=20)
