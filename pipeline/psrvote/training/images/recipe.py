"""How residual nets are trained. The defaults are the paper's settings."""

from typing import Literal

from pydantic import Field, field_validator

from psrvote import config
from psrvote.nets.folder import MAX_NETS


class Split(config.Settings):
    """How many candidates each net draws to train on, and how many of the rest it is tested on."""

    pulsars: int = Field(ge=1)
    non_pulsars: int = Field(ge=1)
    test_pulsars: int = Field(ge=1)
    test_non_pulsars: int = Field(ge=1)


class ImageRecipe(config.Settings):
    input: Literal["panels"] = "panels"

    nets: int = Field(default=1, ge=1, le=MAX_NETS)
    """How many nets vote."""

    panels: tuple[Literal["time", "frequency"], ...] = Field(default=("time", "frequency"), min_length=1)
    """Each net has a network for each of these."""

    seed: int = Field(default=0, ge=0, lt=2**32)

    drawn: float = Field(default=0.9, gt=0, le=1)
    """The share of each class that a net trains on, unless there is a `split`."""

    split: Split | None = None

    epochs: int = Field(default=20, ge=1)
    """An epoch shows the larger class once, and as many images of the smaller."""

    batch_size: int = Field(default=128, ge=2, le=16_384, multiple_of=2)
    learning_rate: float = Field(default=1e-3, gt=0, le=1)
    l2: float = Field(default=1e-5, ge=0)

    anneal: bool = False
    """Lower the learning rate to 0 along half a cosine."""

    remember: bool = True
    """Keep a hash of each training image with the model, so that evaluation knows which nets have seen it."""

    @field_validator("panels")
    @classmethod
    def _each_once(cls, panels: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(panels)) < len(panels):
            raise ValueError("a panel is named twice")
        return panels
