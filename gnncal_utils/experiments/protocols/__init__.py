"""The two papers' protocols: their settings, what is trained and measured, and the tables that compare methods."""
