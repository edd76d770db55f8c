"""Run evals from pytest as concurrent, crash-safe experiments."""
