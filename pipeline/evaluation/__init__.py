"""Scores, their intervals, and likely wrong labels."""
