"""Finds images that belong together, so that no split parts them."""
