"""Repair a photo from its own visible pixels, working only around the holes. It needs no torch."""
