"""How nets are trained, on scores or on panels. The recipes in configs/ explain each key."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from psrvote.config import Settings
from psrvote.nets.folder import MAX_NETS

Share = Annotated[float, Field(gt=0, lt=1)]
Portion = Annotated[float, Field(gt=0, le=1)]


class Sweep(Settings):
    """The published search for the best share of non-pulsars."""

    shares: tuple[Share, ...] = Field(min_length=1, max_length=100)

    repeats: int = Field(default=10, ge=1, le=100)
    """How often each of a share's training sets is trained on, from new random weights."""


class Recipe(Settings):
    """For a committee on scores. All nets share one recipe, and differ in their first weights and in their sample."""

    input: Literal["scores"] = "scores"
    seed: int = Field(default=0, ge=0, lt=2**63)
    nets: int = Field(default=10, ge=1, le=MAX_NETS)
    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(default=(64, 32), max_length=8)

    pulsars_drawn: Portion = 0.8
    """The share of the pulsars that each net trains on."""

    non_pulsars_drawn: Portion = 0.8
    """The same for the non-pulsars. With `non_pulsar_share` it is only the most that may be drawn."""

    non_pulsar_share: Share | None = None
    """Draw non-pulsars until they are this share of the sample. If too few, weight them up to it."""

    pulsar_weight: float = Field(default=1.5, gt=0, le=1e4)
    """What missing a pulsar costs in training, in false alarms."""

    threshold: Share = 0.5
    """The trained output above which a net says yes. The saved nets are shifted so that it lies at 0.5."""

    lowest_threshold: Share | None = None
    """Spread the nets' thresholds from this up to `threshold`, evenly in log-odds, so that the votes are a dial."""

    loss: Literal["cross_entropy", "two_outputs"] = "cross_entropy"
    epochs: int = Field(default=20, ge=1, le=100_000)

    min_steps: int = Field(default=600, ge=0, le=10_000_000)
    """A small table gets more epochs, until the weights have been updated this often."""

    batch_size: int = Field(default=256, ge=1, le=65_536)
    learning_rate: float = Field(default=0.01, gt=0, le=1)
    weight_decay: float = Field(default=0.15, ge=0, le=10)

    sparsity: float = Field(default=10, ge=0, le=100)
    """How hard each net is pushed to ignore whole columns. The push fades as the labels grow in number."""

    decorrelate: bool = True
    """Train on partly whitened columns. The whitening ends up in the first layer's weights."""

    noise: float = Field(default=0.0, ge=0, le=10)
    """Gaussian noise added to the scaled scores in training, in standard deviations."""

    device: Literal["auto", "cpu", "cuda"] = "auto"

    remember: bool = True
    """Keep a hash of each training row with the model, so that evaluation knows which nets have seen it."""

    sweep: Sweep | None = None


class Split(Settings):
    """How many candidates each net draws to train on, and how many of the rest it is tested on."""

    pulsars: int = Field(ge=1)
    non_pulsars: int = Field(ge=1)
    test_pulsars: int = Field(ge=1)
    test_non_pulsars: int = Field(ge=1)


class ImageRecipe(Settings):
    """For residual nets. The defaults are the paper's settings."""

    input: Literal["panels"] = "panels"

    nets: int = Field(default=1, ge=1, le=MAX_NETS)
    """How many nets vote."""

    panels: tuple[Literal["time", "frequency"], ...] = Field(default=("time", "frequency"), min_length=1)
    """Each net has a network for each of these."""

    network: Literal["published", "small"] = "published"
    """The small one has 10 convolutions in place of 24, and a tenth of the arithmetic."""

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
