"""Plots of candidates, and report.html."""
