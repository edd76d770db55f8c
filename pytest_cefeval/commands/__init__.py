"""The operations that pytest, the command line and the Python API share."""
