"""Estimates of how long a job will wait in each queue."""

from gisfarm.waits.estimates import add_wait_estimates
from gisfarm.waits.memory import WaitMemory
from gisfarm.waits.starts import add_expected_starts

__all__ = ["WaitMemory", "add_expected_starts", "add_wait_estimates"]
