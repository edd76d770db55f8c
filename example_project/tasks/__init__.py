"""Tasks for the suites in ../suites."""
