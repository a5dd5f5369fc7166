"""The committee of nets: its files, its vote, its training and its evaluation."""

import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from psrvote.nets.committee import LARGEST_SCORE, Committee
from psrvote.nets.folder import CARD, Extras, read_card
from psrvote.nets.model import Model, Votes

__all__ = ["LARGEST_SCORE", "SHIPPED", "Committee", "Model", "Votes", "load_model"]

SHIPPED = Path(__file__).parents[1] / "models" / "default"
_NAMED = {"shipped": SHIPPED, "images": SHIPPED.with_name("images")}


def load_model(path: str | os.PathLike[str] | None = None) -> Model:
    """The model in a folder, or the shipped committee. Loading does not import torch.

    Unless there are folders of those names, "shipped" is that committee and "images" the shipped image nets.
    """
    folder = Path("shipped" if path is None else path)
    if str(folder) in _NAMED and (path is None or not (folder / CARD).exists()):
        folder = _NAMED[str(folder)]
    card = read_card(folder)
    if card.input == "panels":
        return replace(import_module("psrvote.images").load_model(folder, card), extras=Extras(folder))
    return Committee.load(folder, card)
