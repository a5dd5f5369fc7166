"""The score sets of the literature. docs/classic-scores.md defines each score."""
