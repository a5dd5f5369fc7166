"""The residual network: a second opinion from a candidate's two panels, each brought to 48×48.

Only training, and inference on a GPU, import torch.
"""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psrvote.images.model import ImageCommittee
    from psrvote.nets.folder import Card

SHIPPED = Path(__file__).parents[1] / "models" / "images"


def load_model(folder: Path, card: "Card") -> "ImageCommittee":
    """What `psrvote.nets.load_model` calls for a model on panels."""
    from psrvote.images.model import ImageCommittee

    return ImageCommittee.load(folder, card)


@cache
def shipped() -> "ImageCommittee":
    """The one net that gives `image_probability`, trained on simulation alone."""
    from psrvote.nets.folder import read_card

    return load_model(SHIPPED, read_card(SHIPPED))
