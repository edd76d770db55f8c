"""Targets, and a dataset as units of work."""
