"""Records, attempts, the runner, summaries and comparison."""
