"""What people and other programs get to see of a run: plots, the report, the review page and exports."""
