"""The score sets of the literature. docs/reference/classic-scores.md defines each score."""
