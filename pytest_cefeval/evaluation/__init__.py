"""What pytest, the command line and the Python API all do around the runner."""
