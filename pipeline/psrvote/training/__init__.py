"""Training a committee on scores, or adapting one. `images` holds the same for nets on panels."""

from psrvote.training.committee import adapt, train
from psrvote.training.recipe import Recipe

__all__ = ["Recipe", "adapt", "train"]
