"""One run: collect each jobmanager, then print or publish it."""
