"""A run's candidates for other programs: tables, par files, and a folder for CandyJar."""
