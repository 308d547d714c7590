"""Pure functions of probabilities and labels. Errors are fractions; only tables and plots show percent."""
