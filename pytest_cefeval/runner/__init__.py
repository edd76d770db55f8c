"""Executing runs: concurrently, within their time limits and budget, and never twice."""
