"""Providers: each reads one batch system into the model, and knows nothing of LDAP."""
