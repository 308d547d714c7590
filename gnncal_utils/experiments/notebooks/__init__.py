"""What the notebooks share, and `gnncal run`, which executes them. The notebooks themselves lie in `notebooks/`."""
