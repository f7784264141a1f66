"""The local servers of `stackfold review` and `stackfold serve`."""
