"""The formats that hold one job on each line."""
