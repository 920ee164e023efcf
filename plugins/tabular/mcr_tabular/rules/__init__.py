"""What the user knows of a table: derived columns, bounds, skip patterns and groups."""
