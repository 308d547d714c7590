"""Graphs by name or from their files, and the papers' splits."""
