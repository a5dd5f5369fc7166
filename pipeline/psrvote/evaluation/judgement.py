"""Votes on labelled candidates from nets that never trained on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from psrvote.arrays import Flags, Floats, Integers, Reals
from psrvote.labelled.examples import Examples
from psrvote.nets.folder import MEMORY
from psrvote.nets.loading import load_model
from psrvote.nets.memory import Memory
from psrvote.nets.model import YES_ABOVE, Model


@dataclass(frozen=True)
class Judgement:
    """The nets' outputs on some examples, and which of those outputs count."""

    outputs: Floats
    """As [row, net]."""

    judges: Flags
    """Whether each net's output counts for each row."""

    @property
    def judged(self) -> Flags:
        """Whether any net's output counts for each row."""
        return self.judges.sum(axis=1) > 0

    @property
    def votes(self) -> Integers:
        """Each row's votes. Where only some nets judge, their share of yes votes is scaled to all, and rounded down."""
        yes = ((self.outputs > YES_ABOVE) & self.judges).sum(axis=1)
        return yes * self.judges.shape[1] // np.maximum(self.judges.sum(axis=1), 1)

    @property
    def probability(self) -> Reals:
        """The mean of the outputs that count."""
        return (self.outputs * self.judges).sum(axis=1, dtype=float) / np.maximum(self.judges.sum(axis=1), 1)

    def caveats(self) -> Iterator[str]:
        """Remarks on the candidates that not all of the nets may judge."""
        judges, nets = self.judges.sum(axis=1), self.judges.shape[1]
        if unjudged := int((judges == 0).sum()):
            yield f"left out candidates that every net trained on: {unjudged:,}"
        if (partly := (judges > 0) & (judges < nets)).any():
            yield (
                f"the model trained on {partly.sum():,} of these candidates. Each is judged by the nets that did "
                f"not ({judges[partly].mean():.1f} on average), with their votes scaled to {nets}. "
                "--folds, without --from, measures whole committees"
            )


def judge(model: Model, examples: Examples, include_trained: bool = False) -> Judgement:
    """A model's outputs, counting for each candidate the nets that trained on no detection of its source."""
    outputs = model.outputs(examples.inputs)
    return Judgement(outputs, _unseen_by(None if include_trained else model, examples, model.size))


def cross_validate(
    fit: Callable[[Integers], Model], examples: Examples, fold_of: Integers, start: Model | None = None
) -> Judgement:
    """Each fold judged by a committee that `fit` trains on the rows of the other folds.

    If `fit` adapts the model `start`, a net does not judge what it learnt there either.
    """
    folds = [np.flatnonzero(fold_of == fold) for fold in np.unique(fold_of)]
    parts = [fit(np.delete(np.arange(len(fold_of)), rows)).outputs(examples.inputs[rows]) for rows in folds]
    outputs = np.concatenate(parts)[np.argsort(np.concatenate(folds))]
    return Judgement(outputs, _unseen_by(start, examples, outputs.shape[1]))


def forgets(model: Model) -> bool:
    """Whether real rows may have trained it unrecorded. Those of the shipped committee were simulated."""
    origin, first = model.card.training, model.fingerprint
    while "adapted_from" in origin:
        origin = origin["adapted_from"]
        first = origin["fingerprint"]
    return not model.card.recipe.get("remember", True) and first != load_model().fingerprint


def _unseen_by(model: Model | None, examples: Examples, nets: int) -> Flags:
    if model is None or MEMORY not in model.extras:
        return np.ones((len(examples.labels), nets), bool)
    return ~Memory.from_arrays(model.extras[MEMORY]).seen(examples.inputs, examples.sources, nets)
