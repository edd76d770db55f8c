"""`cefeval view`: a read-only server for the front end in `reports/html`."""
