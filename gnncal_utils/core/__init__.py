"""`Predictions`, the checks on arrays, storage, and the numerics that the other parts share."""
