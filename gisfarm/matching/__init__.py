"""Ranks the queues of a directory for a job."""

from gisfarm.matching.broker import Match, MatchResult, Rejection, match_queues

__all__ = ["Match", "MatchResult", "Rejection", "match_queues"]
