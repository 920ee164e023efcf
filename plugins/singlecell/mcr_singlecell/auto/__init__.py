"""The default method: the core's blend, between two reduced spaces. Start with `method.py`."""
