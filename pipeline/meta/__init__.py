"""The second level: from the members' saved predictions to the stack's. It needs no Keras."""
