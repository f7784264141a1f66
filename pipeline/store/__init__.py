"""The run folder and the caches. No other code knows a path inside them."""
