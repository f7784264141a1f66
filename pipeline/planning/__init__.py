"""What to train, and in what time."""
