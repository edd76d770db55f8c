"""What a dataset is run against."""
