"""Settings of the dashboard and the metrics."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WebSettings:
    pass
