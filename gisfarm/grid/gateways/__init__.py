"""Readers of gateways' records. Each has `read_records(source)`."""
