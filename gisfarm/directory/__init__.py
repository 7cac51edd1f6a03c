"""The LDAP client: finds a directory, reads it and writes to it."""
