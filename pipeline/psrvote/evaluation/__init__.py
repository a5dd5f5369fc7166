"""How well a model's votes match labels."""

from psrvote.evaluation.judgement import Judgement, cross_validate, judge
from psrvote.evaluation.metrics import Figures, measure

__all__ = ["Figures", "Judgement", "cross_validate", "judge", "measure"]
