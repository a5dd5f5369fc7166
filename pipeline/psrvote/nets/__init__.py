"""The committee of nets: its files, its vote, its training and its evaluation."""

import os
from importlib import import_module
from pathlib import Path

from psrvote.nets.committee import LARGEST_SCORE, Committee
from psrvote.nets.folder import read_card
from psrvote.nets.model import Model, Votes

__all__ = ["LARGEST_SCORE", "SHIPPED", "Committee", "Model", "Votes", "load_model"]

SHIPPED = Path(__file__).parents[1] / "models" / "default"


def load_model(path: str | os.PathLike[str] | None = None) -> Model:
    """The model in a folder, or the shipped committee. Only a model on panels imports torch."""
    folder = SHIPPED if path is None else Path(path)
    card = read_card(folder)
    if card.input == "panels":
        return import_module("psrvote.images").load_model(folder, card)
    return Committee.load(folder, card)
