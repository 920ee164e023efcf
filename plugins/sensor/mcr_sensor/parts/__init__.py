"""Recordings that are too large for one process, and are seen a block of rows at a time."""
