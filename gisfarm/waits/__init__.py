"""Estimates of how long a new job will wait in each queue."""

from gisfarm.waits.publishing import add_wait_estimates

__all__ = ["add_wait_estimates"]
