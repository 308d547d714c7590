"""Calibrators from the literature, as their authors describe them."""
