"""The front end and its JSON view model, for `report.html` and `cefeval view`."""
