"""Sifting a whole run."""

import pickle
from collections.abc import Iterable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from psrvote.arrays import Integers
from psrvote.columns import as_array
from psrvote.cores import in_threads
from psrvote.errors import Damaged
from psrvote.images import opinion
from psrvote.job import HERE, Job, Workers
from psrvote.scores.facts import FACTS
from psrvote.sifting import plane
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.groups import find_groups
from psrvote.sifting.known import SECURE_CHANCE
from psrvote.sifting.matching import match_all
from psrvote.sifting.misplaced import position_faults
from psrvote.sifting.outcome import Sifting, best_first
from psrvote.sifting.signals import Signals
from psrvote.sifting.status import NEW, UNCHECKED, days_seen, statuses
from psrvote.store.candidates import Store
from psrvote.store.chunk import Chunk
from psrvote.store.chunk_files import stored_checksum
from psrvote.store.record import CANDIDATES
from psrvote.store.spool import read_part, write_part
from psrvote.store.variables import of_model

_SCHEMA = pa.schema(
    {
        "row": pa.int64(),
        "id": pa.string(),
        "path": pa.large_binary(),
        "votes": pa.int8(),
        "probability": pa.float32(),
        "image_probability": pa.float32(),
        **dict.fromkeys(FACTS, pa.float64()),
        "known_pulsar": pa.string(),
        "harmonic": pa.string(),
        "chance": pa.float64(),
        "weak_match": pa.bool_(),
        "separation_deg": pa.float64(),
        "in_its_beam": pa.bool_(),
        **dict.fromkeys(("pulsar_ra_deg", "pulsar_dec_deg", "pulsar_position_error_deg"), pa.float64()),
        "position_fault": pa.string(),
    }
)

_OPINIONS = ("votes", "probability", "image_probability")
_CHANGING = ("id", "path", "image_probability", "ra_deg", "dec_deg", "mjd")
"""With the votes, the columns in which one state of a chunk differs from another."""

_WORTH_SENDING = 5000


def sift(
    store: Store, model: str, catalogue: Catalogue | None = None, workers: Workers = HERE, parts: Path | None = None
) -> Sifting:
    """Match every candidate on which a model has voted, and group those with a vote.

    What is found in each chunk is kept in the folder `parts`, so that the next command looks only at those that change.
    """
    with TemporaryDirectory() as scratch:
        workers.finish(job := _Matching(store, model, catalogue, parts or Path(scratch)))
        table, without_position, counts = _gather(job.results())
    table = _reordered(table, best_first(table))
    pa.default_memory_pool().release_unused()  # The chunks' rows, which would be a fifth of the driver's memory.
    named = pc.unique(table["known_pulsar"].drop_null()).to_pylist()
    other_names = catalogue.other_names if catalogue else {}
    return Sifting(
        table=_with_groups(table, catalogue is not None, workers),
        shortlist_votes=store.record.tallies[model]["shortlist_votes"],
        catalogue=catalogue.source if catalogue else None,
        catalogue_problems=catalogue.problems if catalogue else (),
        other_names={name: other_names[name] for name in named if other_names.get(name)},
        without_position=without_position,
        plane=counts,
    )


class _Matching(Job):
    """A task for each chunk. Its result is a file that is named by all that it depends on."""

    name = "sift"

    def __init__(self, store: Store, model: str, catalogue: Catalogue | None, folder: Path) -> None:
        self.work = partial(_sift_and_keep, store, model, catalogue)
        about = (version("psrvote"), store.record.identity, store.record.tallies[model]["images"], catalogue)
        shared = xxh3_128_digest(pickle.dumps(about))
        columns = [of_model("votes", model), of_model("probability", model), *_CHANGING]
        self._paths = []
        for number in store.numbers():
            checksums = [stored_checksum(store.file(CANDIDATES, name, number)) for name in columns]
            self._paths.append(folder / f"{number}-{xxh3_128_hexdigest(b''.join([shared, *checksums]))}.part")
        for earlier in set(folder.glob("*.part")) - set(self._paths):
            earlier.unlink()
        self._results: dict[int, pa.Table] = {}

    def undone(self) -> list[tuple[int, Path]]:
        for number, path in enumerate(self._paths):
            if number not in self._results and (part := read_part(path)) is not None:
                self._results[number] = part
        return [task for task in enumerate(self._paths) if task[0] not in self._results]

    def results(self) -> Iterator[pa.Table]:
        """Each once, so that the job holds no second copy."""
        for _, path in self.undone():
            raise Damaged(path)
        return (self._results.pop(number) for number in range(len(self._paths)))


def _sift_and_keep(store: Store, model: str, catalogue: Catalogue | None, task: tuple[int, Path]) -> None:
    number, path = task
    write_part(path, _sift_chunk(Chunk.numbered(store, number, model), catalogue))


def _sift_chunk(chunk: Chunk, catalogue: Catalogue | None) -> pa.Table:
    """The rows with a vote, a match or a disagreement. Its metadata counts all of the chunk's candidates."""
    has_voted = chunk.votes() >= 0
    chunk = Chunk(chunk.store, chunk.in_store()[has_voted], chunk.model)
    facts = chunk.facts()
    opinions = dict(zip(_OPINIONS, map(as_array, chunk.read(_OPINIONS).columns), strict=True))
    signals, has_vote = Signals.from_columns(facts).plausible(), opinions["votes"] > 0
    matches, in_its_beam = match_all(signals, has_vote, catalogue) if catalogue else (None, None)
    wanted = has_vote | opinion.disagreement(opinions["probability"], opinions["image_probability"])
    if matches:
        wanted[matches.rows] = True
    rows = np.flatnonzero(wanted)
    names = chunk.read(["id", "path"], rows)
    columns: dict[str, Any] = {
        "row": chunk.in_store(rows),
        "id": names["id"].combine_chunks(),
        "path": names["path"].combine_chunks(),
        **{name: values[rows] for name, values in opinions.items()},
        **{name: np.where(np.isinf(fact[rows]), np.nan, fact[rows]) for name, fact in (facts | vars(signals)).items()},
    }
    if catalogue and matches:
        picks = pa.array(np.searchsorted(matches.rows, rows), mask=~np.isin(rows, matches.rows))
        found = {
            "known_pulsar": pa.array(catalogue.names).take(matches.pulsar),
            "harmonic": _fractions(matches.numerator, matches.denominator),
            "chance": pa.array([float(f"{chance:.2g}") for chance in matches.chance], pa.float64()),
            "weak_match": pa.array((matches.chance > SECURE_CHANCE) | ~matches.is_whole),
            "separation_deg": pa.array(matches.separation_deg, from_pandas=True),
            "in_its_beam": pa.array(in_its_beam),
            "pulsar_ra_deg": pa.array(catalogue.ra_deg[matches.pulsar]),
            "pulsar_dec_deg": pa.array(catalogue.dec_deg[matches.pulsar]),
            "pulsar_position_error_deg": pa.array(catalogue.position_error_deg[matches.pulsar]),
            "position_fault": position_faults(signals, matches, catalogue),
        }
        columns |= {name: values.take(picks) for name, values in found.items()}
    arrays = [
        pa.array(columns[field.name], from_pandas=True).cast(field.type)
        if field.name in columns
        else pa.nulls(len(rows), field.type)
        for field in _SCHEMA
    ]
    counts = plane.count_on_plane(signals.period_s, signals.dm).ravel()
    cells = np.flatnonzero(counts)
    metadata = {
        "plane": np.array([cells, counts[cells]], np.int32).tobytes(),
        "without_position": str(np.isnan(signals.ra_deg + signals.dec_deg).sum()),
    }
    return pa.table(arrays, schema=_SCHEMA.with_metadata(metadata))


def _gather(parts: Iterable[pa.Table]) -> tuple[pa.Table, int, Integers]:
    """The chunks' rows; how many candidates have no position; and their counts on the plane."""
    tables, without_position, on_plane = [_SCHEMA.empty_table()], 0, np.zeros(plane.SHAPE, np.int64)
    for part in parts:
        cells, counts = np.frombuffer(part.schema.metadata[b"plane"], np.int32).reshape(2, -1)
        on_plane.flat[cells] += counts
        without_position += int(part.schema.metadata[b"without_position"])
        tables.append(part.replace_schema_metadata())
    return pa.concat_tables(tables), without_position, on_plane


def _reordered(table: pa.Table, order: Integers) -> pa.Table:
    return pa.table(list(in_threads(lambda column: column.take(order), table.columns)), schema=table.schema)


def _with_groups(table: pa.Table, has_catalogue: bool, workers: Workers) -> pa.Table:
    """The table with each candidate's group and status. Only those with a vote, which come first, are grouped."""
    votes = as_array(table["votes"])
    voted = table[: np.count_nonzero(votes)]
    signals, unvoted = Signals.from_columns(voted), len(table) - len(voted)
    # Loading compiled code here would take longer than a small run's grouping takes on a worker.
    where = workers if len(voted) <= _WORTH_SENDING else HERE
    (groups,) = where.map("sift", partial(find_groups, votes=votes[: len(voted)]), [signals])

    is_secure, is_weak = ~as_array(table["weak_match"], True), as_array(table["weak_match"], False)
    # A known pulsar is on the sky, however many sidelobes it fills.
    many_beams = groups.many_beams & (np.bincount(groups.group, is_secure[: len(voted)])[groups.group] == 0)
    days = days_seen(groups.group, signals.mjd, groups.numerator == groups.denominator)
    columns = {
        "group": voted["id"].take(_founders(groups.group, signals)).combine_chunks(),
        "group_size": pa.array(groups.size),
        "group_best": pa.array(groups.best == np.arange(len(voted))),
        "group_harmonic": _fractions(groups.numerator, groups.denominator),
        "many_beams": pa.array(many_beams),
        "group_days": pa.array(days.astype(np.int32)),
    }
    for name, values in columns.items():
        table = table.append_column(name, pa.concat_arrays([values, pa.nulls(unvoted, values.type)]))

    each_alone = np.append(groups.group + unvoted, np.arange(unvoted))
    is_checked = np.isfinite(as_array(table["ra_deg"]) + as_array(table["period_s"])) & has_catalogue
    status = statuses(each_alone, is_secure, is_weak, np.pad(many_beams, (0, unvoted)), is_checked)
    table = table.append_column("status", pc.if_else((votes > 0) | is_secure | is_weak, status, None))

    # Among equal votes, what may be new and has been seen twice goes first.
    seen_again = np.pad(days > 1, (0, unvoted)) & as_array(pc.is_in(status, pa.array([NEW, UNCHECKED])))
    return _reordered(table, np.lexsort((~seen_again, -votes))) if seen_again.any() else table


def _founders(group: Integers, signals: Signals) -> Integers:
    """For each candidate, its group's earliest detection. Named after that, a group keeps its name as it grows."""
    earliest_first = np.lexsort((-np.nan_to_num(signals.snr), signals.mjd))
    return earliest_first[np.unique(group[earliest_first], return_index=True)[1]][group - 1]


def _fractions(numerator: Integers, denominator: Integers) -> pa.Array:
    """As text: `1`, `2`, `1/2`, `2/3`."""
    above, below = pa.array(numerator).cast(pa.string()), pa.array(denominator).cast(pa.string())
    return pc.if_else(denominator == 1, above, pc.binary_join_element_wise(above, below, "/"))
