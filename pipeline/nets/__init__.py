"""Everything that runs Keras. Call `device.start` before importing the other modules."""
