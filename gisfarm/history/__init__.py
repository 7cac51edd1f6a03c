"""Finished jobs: one record for each, whichever way we learnt of it."""
