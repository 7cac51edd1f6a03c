"""IBM Spectrum LSF 9 and 10, Volclava and OpenLava."""

from gisfarm.providers.lsf.provider import LsfProvider

__all__ = ["LsfProvider"]
