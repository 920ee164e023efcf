"""Installed plugins, their components by name, and the index of those that exist."""
