"""Post-hoc calibrators, one family a file, behind the contract in `base`."""
