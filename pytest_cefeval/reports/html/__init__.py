"""`report.html`: one file, with no use of the network."""
