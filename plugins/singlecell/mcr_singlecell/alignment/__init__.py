"""Bring cells of different studies or platforms into one space, with no cell in common."""
