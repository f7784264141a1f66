"""The second level: from the members' probabilities to the stack's. It needs no Keras."""
