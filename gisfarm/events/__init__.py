"""Job lifecycle events: assembled into the history, and sent by `publish`."""
