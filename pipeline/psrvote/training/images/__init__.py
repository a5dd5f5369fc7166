"""Training residual networks on panels."""

from psrvote.training.images.committee import train
from psrvote.training.images.recipe import ImageRecipe

__all__ = ["ImageRecipe", "train"]
