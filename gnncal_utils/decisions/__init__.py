"""Prediction sets and acceptance rules: an `estimate` of the classes' probabilities, and a threshold on it."""
