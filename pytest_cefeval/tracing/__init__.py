"""Seeing, pricing, pacing and replaying the model calls that runs make."""
