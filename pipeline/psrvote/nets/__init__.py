"""The committee of nets on scores, and what every model has: its files, its vote and its memory."""

from psrvote.nets.committee import LARGEST_SCORE, Committee, is_sound
from psrvote.nets.model import Model, Votes

__all__ = ["LARGEST_SCORE", "Committee", "Model", "Votes", "is_sound"]
