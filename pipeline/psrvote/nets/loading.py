"""Loading a model of either kind, and the two that are shipped."""

import os
from functools import cache
from pathlib import Path

from psrvote.images.model import ImageCommittee
from psrvote.nets import Committee, Model
from psrvote.nets.folder import NoModel, read_model

SHIPPED = Path(__file__).with_name("shipped")
SHIPPED_IMAGES = Path(__file__).parents[1] / "images" / "shipped"
NAMED = {"shipped": SHIPPED, "images": SHIPPED_IMAGES}


def load_model(path: str | os.PathLike[str] | None = None) -> Model:
    """The model in a folder, or the shipped committee. Loading does not import torch.

    Unless there are models of those names, "shipped" is that committee and "images" the shipped image nets.
    """
    folder = SHIPPED if path is None else Path(path)
    try:
        card, weights, extras = read_model(folder)
    except NoModel:
        if str(folder) not in NAMED:
            raise
        return load_model(NAMED[str(folder)])
    kind = ImageCommittee if card.input == "panels" else Committee
    return kind.from_files(card, weights, extras)


def shipped_committee() -> Committee:
    """The ten nets that vote by default, trained on simulation alone."""
    return Committee.from_files(*read_model(SHIPPED))


@cache
def shipped_images() -> ImageCommittee:
    """The one net that gives `image_probability`, trained on simulation alone."""
    return ImageCommittee.from_files(*read_model(SHIPPED_IMAGES))
