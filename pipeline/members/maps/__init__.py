"""Heat maps for members that pool their features: which positions speak for a class."""
