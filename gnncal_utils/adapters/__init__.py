"""A user's own model becomes `Predictions`."""
