"""IBM Spectrum LSF 9 and 10, Volclava and OpenLava."""

from gisfarm.providers import EntryPoint

ENTRY_POINT = EntryPoint(f"{__name__}.provider:LsfProvider", program="bjobs", order=30)
