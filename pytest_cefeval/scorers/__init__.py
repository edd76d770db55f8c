"""What judges an output beyond the matchers: users' scorers and the rubric judge."""
