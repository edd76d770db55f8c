"""Finished experiments as text, for people and for CI."""
