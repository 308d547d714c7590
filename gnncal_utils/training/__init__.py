"""Backbones, the loop that fits them and the learned calibrators, and users' own models."""
