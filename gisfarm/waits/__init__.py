"""Estimates of how long a new job will wait in each queue."""

from gisfarm.waits.memory import WaitMemory
from gisfarm.waits.publishing import add_wait_estimates

__all__ = ["WaitMemory", "add_wait_estimates"]
