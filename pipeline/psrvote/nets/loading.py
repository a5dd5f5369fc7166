"""Loading a model of either kind, and the two that are shipped."""

import os
from functools import cache
from pathlib import Path

from psrvote.images.model import ImageCommittee
from psrvote.nets import Committee, Model
from psrvote.nets.folder import CARD, read_card

SHIPPED = Path(__file__).with_name("shipped")
SHIPPED_IMAGES = Path(__file__).parents[1] / "images" / "shipped"
NAMED = {"shipped": SHIPPED, "images": SHIPPED_IMAGES}


def load_model(path: str | os.PathLike[str] | None = None) -> Model:
    """The model in a folder, or the shipped committee. Loading does not import torch.

    Unless there are models of those names, "shipped" is that committee and "images" the shipped image nets.
    """
    folder = SHIPPED if path is None else Path(path)
    if not (folder / CARD).exists():
        folder = NAMED.get(str(folder), folder)
    card = read_card(folder)
    return (ImageCommittee if card.input == "panels" else Committee).load(folder, card)


@cache
def shipped_images() -> ImageCommittee:
    """The one net that gives `image_probability`, trained on simulation alone."""
    return ImageCommittee.load(SHIPPED_IMAGES, read_card(SHIPPED_IMAGES))
