"""Cases: in local files, and as revisions and versions in a store."""
