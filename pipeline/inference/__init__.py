"""What is done with a trained stack: predicting, explaining and exporting."""
