"""Estimates of how long a new job will wait in each queue."""

from gisfarm.waits.estimates import add_wait_estimates
from gisfarm.waits.memory import WaitMemory

__all__ = ["WaitMemory", "add_wait_estimates"]
