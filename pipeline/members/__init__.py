"""The first level: frozen trunks, their cache, and training fold by fold."""
