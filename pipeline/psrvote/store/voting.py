"""The vote over a store: a model's outputs for the candidates that lack them, and the tally."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from psrvote.arrays import Floats, Integers
from psrvote.columns import as_array, as_column
from psrvote.nets import Votes
from psrvote.nets.loading import load_model
from psrvote.store.candidates import Store
from psrvote.store.chunk import Chunk, chunks_of
from psrvote.store.record import CANDIDATES
from psrvote.store.variables import NOT_VOTED, PER_MODEL, of_model

model_in = cache(load_model)
"""Workers load the run's own copy, which no retraining can change under them."""


def voted_columns(outputs: Floats, model: str) -> dict[str, pa.Array]:
    """A row of NaN is a candidate on which the model has not voted."""
    counted = Votes.count(outputs)
    votes = np.where(np.isnan(counted.probability), NOT_VOTED, counted.votes.astype(np.int8))
    columns = map(as_column, (votes, counted.probability, np.ascontiguousarray(outputs)))
    return {of_model(name, model): column for name, column in zip(PER_MODEL, columns, strict=True)}


def vote(store: Store, model: Path | None, map: Callable[..., Iterable[Any]]) -> Store:
    """The store with every model's counts. Without `model`, the folder of its latest, no vote is added."""
    counts = list(map("vote", partial(_vote, model=model), chunks_of(store)))
    return store.changed(
        tallies={
            each: tally | {"counts": sum((part[each] for part in counts), np.zeros(len(tally["counts"]), int)).tolist()}
            for each, tally in store.record.tallies.items()
        }
    )


def _vote(chunk: Chunk, model: Path | None) -> dict[str, Any]:
    store, counts = chunk.store, {}
    for each, tally in store.record.tallies.items():
        name, nets = of_model("votes", each), len(tally["counts"]) - 1
        begun = store.file(CANDIDATES, name, chunk.number).exists()
        votes = (
            as_array(store.read_chunk(CANDIDATES, [name], chunk.number)[0]) if begun else np.full(len(chunk), NOT_VOTED)
        )
        if not begun or (each == chunk.model and model and (votes == NOT_VOTED).any()):
            outputs = np.full((len(chunk), nets), np.nan, np.float32)
            if each == chunk.model and model:
                outputs = chunk.outputs().copy() if begun else outputs
                _fill(outputs, chunk, model)
            columns = voted_columns(outputs, each)
            # The votes go last, since their file is what shows a job that runs again how far this one came.
            store.write_chunk(CANDIDATES, chunk.number, pa.table(dict(reversed(columns.items()))))
            votes = as_array(columns[name])
        counts[each] = np.bincount(votes[votes != NOT_VOTED], minlength=nets + 1)
    for name in "votes", "probability":
        store.link_chunk(
            CANDIDATES, chunk.number, name, store.file(CANDIDATES, of_model(name, chunk.model), chunk.number)
        )
    return counts


def _fill(outputs: Floats, chunk: Chunk, folder: Path) -> None:
    model, rows = model_in(folder), np.flatnonzero(np.isnan(outputs[:, 0]))
    if model.input == "scores":
        scores = chunk.scores(None if len(rows) == len(chunk) else rows)
        if (lacking := np.isnan(scores[:, len(model.columns) - 1])).any():
            outputs[rows[lacking]] = _earlier_outputs(chunk, rows[lacking], model.size)
            rows, scores = rows[~lacking], scores[~lacking]
        outputs[rows] = model.outputs(scores)
    elif kept := {row: each for row, each in zip(rows, chunk.panels(rows), strict=True) if each is not None}:
        outputs[list(kept)] = model.outputs(np.array(list(kept.values())))


def _earlier_outputs(chunk: Chunk, rows: Integers, nets: int) -> Floats:
    """For candidates whose files went before their score set grew: those of the last model to vote on them."""
    outputs, store = np.full((len(rows), nets), np.nan, np.float32), chunk.store
    for model in store.record.tallies:
        if store.file(CANDIDATES, of_model("votes", model), chunk.number).exists():
            theirs = Chunk(store, chunk.number, model).outputs(rows)
            theirs = theirs[:, np.arange(nets) * theirs.shape[1] // nets]  # It may have had more nets, or fewer.
            outputs = np.where(np.isnan(theirs), outputs, theirs)
    return outputs
