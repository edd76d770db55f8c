"""Summaries, statistics, comparison, ranking and gates. Nothing here reads or writes."""
