"""Publishes a Slurm, PBS or LSF farm in an LDAP directory."""

__version__ = "1.0.0"
