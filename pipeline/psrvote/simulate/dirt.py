"""Interference so loud that it is no rival to a candidate, but something to be cleaned away."""

import numpy as np

from psrvote.simulate.chance import Chance
from psrvote.simulate.fold import Cube, Fold


def soil(chance: Chance, fold: Fold, cube: Cube, only_panels: bool) -> None:
    """Add a loud sub-band, sub-integration, scatter of cells or spike to a cube with noise of unit variance."""
    observation, (parts, bands, bins) = fold.observation, cube.shape
    live, level = cube.any(axis=2, keepdims=True), chance.log_uniform(3, 1000)
    # Nothing would be left of a pulsar in two panels that were both swamped.
    kind = chance.pick({"sub-band": 3, "sub-integration": 3, "spike": 3, "cells": 0 if only_panels else 2})
    if kind == "sub-band":
        cube[:, chance.integers(bands)] += level * chance.standard_normal((parts, bins), np.float32)
    elif kind == "cells":
        loud = chance.random((parts, bands)) < chance.log_uniform(0.003, 0.1)
        cube[loud] += level * chance.standard_normal((loud.sum(), bins), np.float32)
    else:
        spike = 10 * chance.pick({1: 4, -1: 1}) * (np.arange(bins) == chance.integers(bins))
        row = level * np.where(kind == "spike", spike, chance.standard_normal(bins))
        undispersed = np.rint(fold.dm * observation.delays_s / fold.period_s * bins).astype(np.int64)
        cube[chance.integers(parts)] += row[(np.arange(bins) + undispersed[:, None]) % bins]
    cube *= live
