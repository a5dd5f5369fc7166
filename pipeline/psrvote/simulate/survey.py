"""Whole simulated surveys: as files, or measured at once without any."""

import csv
import os
from collections.abc import Callable, Iterator
from dataclasses import astuple, fields, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from isal import igzip
from threadpoolctl import threadpool_limits

from psrvote.atomic import write_atomically
from psrvote.candidate import Candidate
from psrvote.cores import on_cores
from psrvote.errors import UsageError
from psrvote.scores import PHYSICAL, score
from psrvote.simulate.scene import Truth, draw

Result = TypeVar("Result")

_FILES_IN_FOLDER = 1000
_CHUNK = 50
_TRUTH_COLUMNS = ("label", "kind", *(f"true_{field.name}" for field in fields(Truth)[1:]))


def write_survey(
    folder: str | os.PathLike[str], count: int, seed: int = 0, pulsar_share: float = 0.2, workers: int | None = 1
) -> int:
    """Write `count` files and labels.csv into a new or empty folder. Returns the number of pulsars."""
    folder = claim(folder)
    files = _in_order(partial(_write_file, folder, seed, pulsar_share), count, workers)
    return _write_table(folder / "labels.csv", ("path",), files)


def write_scores(
    folder: str | os.PathLike[str], count: int, seed: int = 0, pulsar_share: float = 0.2, workers: int | None = 1
) -> int:
    """Write only the same survey's physical scores, as scores.csv. Returns the number of pulsars."""
    rows = measure_survey(_scores_as_text, count, seed, pulsar_share, workers)
    return _write_table(claim(folder) / "scores.csv", PHYSICAL.columns, rows)


def measure_survey(
    measure: Callable[[Candidate], Result], count: int, seed: int, pulsar_share: float, workers: int | None = 1
) -> Iterator[tuple[Result, Truth]]:
    """`measure` of each candidate, for training on. One in fifty lacks its frequencies, as some files do."""
    return _in_order(partial(_measure_one, measure, seed, pulsar_share), count, workers)


def _measure_one(
    measure: Callable[[Candidate], Result], seed: int, pulsar_share: float, index: int
) -> tuple[Result, Truth]:
    simulated = draw(seed, index, pulsar_share)
    candidate = simulated.candidate()
    if index % 50 == 49:
        candidate = replace(candidate, frequencies_mhz=None, dm=candidate.dm if index % 100 == 49 else None)
    return measure(candidate), simulated.truth


def _scores_as_text(candidate: Candidate) -> list[str]:
    return [f"{value:.6g}" for value in score([candidate])[0]]


def _write_file(folder: Path, seed: int, pulsar_share: float, index: int) -> tuple[list[str], Truth]:
    simulated = draw(seed, index, pulsar_share)
    name = f"beam{index // _FILES_IN_FOLDER:04}/candidate{index:07}{simulated.suffix}"
    data = simulated.file_bytes()
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(igzip.compress(data, mtime=0) if name.endswith(".gz") else data)
    return [name], simulated.truth


def _in_order(work: Callable[[int], Result], count: int, workers: int | None) -> Iterator[Result]:
    """The result of `work` for each index up to `count`, shared among the cores in chunks."""
    chunks = (range(first, min(first + _CHUNK, count)) for first in range(0, count, _CHUNK))
    return chain.from_iterable(on_cores(partial(_do_chunk, work), chunks, workers))


def _do_chunk(work: Callable[[int], Result], indices: range) -> list[Result]:
    with threadpool_limits(1):
        return [work(index) for index in indices]


def claim(folder: str | os.PathLike[str]) -> Path:
    """Make the folder, or refuse one that has anything in it."""
    folder = Path(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder}: already there, and not an empty folder; choose another place")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _write_table(path: Path, columns: tuple[str, ...], rows: Iterator[tuple[list[Any], Truth]]) -> int:
    """Write each row's cells, followed by its truth. Returns the number of pulsars."""
    pulsars = 0
    with write_atomically(path) as whole, whole.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow((*columns, *_TRUTH_COLUMNS))
        for cells, truth in rows:
            table.writerow((*cells, int(truth.is_pulsar), *astuple(truth)))
            pulsars += truth.is_pulsar
    return pulsars
