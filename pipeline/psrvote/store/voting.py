"""The vote over a store: a model's outputs for the candidates that lack them, and the tally."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from psrvote.arrays import Flags, Floats, Integers
from psrvote.columns import as_column
from psrvote.job import Workers
from psrvote.nets import Model, Votes
from psrvote.nets.loading import load_model
from psrvote.store.candidates import Store
from psrvote.store.chunk import Chunk
from psrvote.store.record import CANDIDATES
from psrvote.store.variables import NOT_VOTED, PER_MODEL, of_model

model_in = cache(load_model)
"""Workers load the run's own copy, which no retraining can change under them."""

_BARE = ("votes", "probability")


def vote(store: Store, model: Path | None, workers: Workers) -> Store:
    """The store with its latest model's votes on all that count, and with every model's tally.

    `model` is that model's folder. Without it, only the outputs that are stored are counted.
    """
    latest = store.record.model
    lacking = [number for number in store.numbers() if _lacks_votes(store, number)]
    workers.map("vote", partial(_vote_on_chunk, store, model), lacking)
    for number in store.numbers():
        for name in _BARE:
            if not _is_same_chunk(store, number, name, of_model(name, latest)):
                store.link_chunk(number, name, of_model(name, latest))
    for fingerprint, tally in store.record.tallies.items():
        counts = np.zeros(len(tally["counts"]) + 1, np.int64)
        for page in store.pages(CANDIDATES, [of_model("votes", fingerprint)]):
            counts += np.bincount(np.asarray(page[0]) - NOT_VOTED, minlength=len(counts))
        store = store.with_tally(fingerprint, counts=counts[1:].tolist())
    return store


def votes_from(outputs: Floats, counted: Flags, model: str) -> dict[str, pa.Array]:
    """A model's columns of votes and probability. A row that does not count has none, nor has one of NaN."""
    votes = Votes.count(outputs)
    has_voted = counted & ~np.isnan(votes.probability)
    return {
        of_model("votes", model): pa.array(np.where(has_voted, votes.votes.astype(np.int8), NOT_VOTED)),
        of_model("probability", model): pa.array(np.where(has_voted, votes.probability, np.float32("nan"))),
    }


def _lacks_votes(store: Store, number: int) -> bool:
    latest = store.record.model
    if not all(store.has_chunk(of_model(name, latest), number) for name in PER_MODEL):
        return True
    span = store.span(CANDIDATES, number)
    unvoted = store.array(CANDIDATES, of_model("votes", latest), span) == NOT_VOTED
    return bool(unvoted.any() and (unvoted & store.array(CANDIDATES, "counted", span)).any())


def _is_same_chunk(store: Store, number: int, name: str, other: str) -> bool:
    paths = store.file(CANDIDATES, name, number), store.file(CANDIDATES, other, number)
    return paths[0].exists() and paths[0].samefile(paths[1])


def _vote_on_chunk(store: Store, model: Path | None, number: int) -> None:
    chunk, latest = Chunk.numbered(store, number), store.record.model
    counted = chunk.array("counted")
    if store.has_chunk(of_model("outputs", latest), number):
        outputs = chunk.outputs().copy()
    else:
        outputs = np.full((len(chunk), len(store.record.tally["counts"]) - 1), np.nan, np.float32)
    if model:
        _fill(outputs, np.flatnonzero(counted & np.isnan(outputs[:, 0])), chunk, model_in(model))
    columns = {of_model("outputs", latest): as_column(outputs), **votes_from(outputs, counted, latest)}
    store.write_chunk(CANDIDATES, number, pa.table(columns))


def _fill(outputs: Floats, rows: Integers, chunk: Chunk, model: Model) -> None:
    if model.input == "panels":
        kept = {row: panels for row, panels in zip(rows, chunk.panels(rows), strict=True) if panels is not None}
        if kept:
            outputs[list(kept)] = model.outputs(np.array(list(kept.values())))
        return
    scores = chunk.scores(rows)
    lacking = np.isnan(scores[:, len(model.columns) - 1])
    if lacking.any():
        outputs[rows[lacking]] = _earlier_outputs(chunk, rows[lacking], model.size)
        rows, scores = rows[~lacking], scores[~lacking]
    outputs[rows] = model.outputs(scores)


def _earlier_outputs(chunk: Chunk, rows: Integers, nets: int) -> Floats:
    """For candidates whose files went before their score set grew: those of the last model to vote on them."""
    outputs = np.full((len(rows), nets), np.nan, np.float32)
    for model in list(chunk.store.record.tallies)[:-1]:
        theirs = chunk.array(of_model("outputs", model), rows)
        theirs = theirs[:, np.arange(nets) * theirs.shape[1] // nets]  # It may have had more nets, or fewer.
        outputs = np.where(np.isnan(theirs), outputs, theirs)
    return outputs
