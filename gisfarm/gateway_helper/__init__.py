"""`gisfarm-gateways`: all the code that runs as root. It uses no other library than
Python's own, and nothing of gisfarm but `errors`.

ARC and GRAM give each job's files to its user, so it takes every one of them for hostile.
"""
