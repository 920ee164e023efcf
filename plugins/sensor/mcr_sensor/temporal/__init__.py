"""Models of time and channels together, for a recording that has times."""
