"""A run's candidates for other programs: as a table, or as a folder for CandyJar."""
