"""The docs' tables and figures, from results/ and benchmarks/measured.csv: `make docs`."""
