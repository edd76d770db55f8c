"""The stated limits of size and nesting."""

MAX_CASE_BYTES = 16 * 2**20
MAX_OUTPUT_BYTES = 16 * 2**20
MAX_NESTING = 100
