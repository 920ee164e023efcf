"""Filled images as files like the originals, and pages that show them."""
