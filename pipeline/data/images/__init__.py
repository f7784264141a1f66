"""From image files and arrays to pixels."""
