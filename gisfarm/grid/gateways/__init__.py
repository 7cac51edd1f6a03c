"""One module for each kind of gateway. Its `read_records(source)` yields what it knows of jobs."""
