"""Expectation and output in, scores out."""
