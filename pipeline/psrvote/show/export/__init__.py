"""A run's candidates for other programs: as a folder for CandyJar."""
