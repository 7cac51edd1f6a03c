"""Schemas: each renders a snapshot in one LDIF dialect, and knows nothing of batch systems."""
