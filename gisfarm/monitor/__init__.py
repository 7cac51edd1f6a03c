"""Reports from inside jobs: sending them, receiving them and reading them back."""
