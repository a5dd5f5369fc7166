"""Simulated pulsars in copies of a survey's own folds, which measure the vote on that survey."""
