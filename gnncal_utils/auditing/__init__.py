"""A verdict on one `Predictions`, and its report."""
