"""Coding agents in scratch repos, and a suite as units of work."""
