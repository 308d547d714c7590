"""Post-hoc calibrators. `base` has the contract, `registry` the names, and `auto` the default."""
