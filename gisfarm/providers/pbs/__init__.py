"""OpenPBS, PBS Professional and Torque."""

from gisfarm.providers.pbs.provider import PbsProvider

__all__ = ["PbsProvider"]
