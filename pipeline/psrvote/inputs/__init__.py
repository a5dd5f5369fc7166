"""What users bring: candidate files, folders, tar archives, lists of paths and tables of scores."""

from psrvote.inputs.batch import read_candidate, read_candidates, score_inputs
from psrvote.inputs.scored import Scored

__all__ = ["Scored", "read_candidate", "read_candidates", "score_inputs"]
