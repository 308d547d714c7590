"""Graphs, splits, and users' files."""
