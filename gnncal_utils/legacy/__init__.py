"""What only old names and old files need. It is imported on demand, and no notebook shows it."""
