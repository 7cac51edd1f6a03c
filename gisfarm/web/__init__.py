"""The dashboard, its JSON and the metrics. `metrics` and `textfile` need no extra."""
