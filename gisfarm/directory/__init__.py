"""The LDAP directory: running a private one, writing to one and reading one."""
