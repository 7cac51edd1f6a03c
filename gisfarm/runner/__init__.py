"""Runs every batch command: live, recorded or replayed."""

from gisfarm.runner.base import Command, Result, Runner

__all__ = ["Command", "Result", "Runner"]
