"""The stored records and metas, and how to find and read them."""
