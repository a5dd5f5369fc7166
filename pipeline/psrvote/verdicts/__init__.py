"""What reviewers have said of a run's candidates."""
