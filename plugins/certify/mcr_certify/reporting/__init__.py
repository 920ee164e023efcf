"""Certificates as words, JSON and pictures."""
