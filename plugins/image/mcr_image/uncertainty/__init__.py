"""Draws, and the features that intervals and warnings rest on."""
