"""Sifting a whole run. The workers take it by chunk, then by time, then by sky, and the driver sees only the best."""

import shutil
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from psrvote.arrays import Integers
from psrvote.job import HERE, Workers
from psrvote.sifting import plane, tasks
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.crowding import CELLS, Crowding
from psrvote.sifting.detections import DETECTION, Records, joined
from psrvote.sifting.listing import LISTED, write_listed
from psrvote.sifting.odds import Background
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.ranking import each_row_once, ranked
from psrvote.sifting.shelves import Shelves, Spoilt, Steps, kept
from psrvote.sifting.sightings import POINTING, SIGHTING
from psrvote.sifting.sources import GROUP, MEMBER
from psrvote.store.candidates import Store
from psrvote.store.chunk_files import stored_checksum
from psrvote.store.record import CANDIDATES
from psrvote.store.spool import read_part
from psrvote.store.variables import of_model

ROWS_IN_A_TASK = 200_000

_CHANGING = ("id", "path", "image_probability", "ra_deg", "dec_deg", "mjd")
"""With the votes, the columns in which one state of a chunk differs from another."""

LEAST_LISTED, MOST_LISTED = 1 << 12, 1 << 21
"""Groups in a run. The second bounds the driver's memory, however large a survey is."""


def sift(
    store: Store,
    model: str,
    catalogue: Catalogue | None = None,
    workers: Workers = HERE,
    parts: Path | None = None,
    earlier: pa.Table | None = None,
) -> Sifting:
    """Match, link and rank every candidate on which a model has voted.

    The steps' results are kept in the folder `parts`, so that the next command works out only those that change.
    `earlier` is the last command's `Sifting.groups`, whose names are kept.
    """
    images, known = store.record.tallies[model]["images"], catalogue and catalogue.fingerprint
    about = version("psrvote"), tasks.VERSION, store.record.identity, images, known
    with TemporaryDirectory() as scratch:
        steps = Steps(parts or Path(scratch), workers, repr(about).encode())
        try:
            return _sift(store, model, catalogue, steps, earlier)
        except Spoilt:
            shutil.rmtree(steps.folder, ignore_errors=True)
            return _sift(store, model, catalogue, steps, earlier)


def _sift(store: Store, model: str, catalogue: Catalogue | None, steps: Steps, earlier: pa.Table | None) -> Sifting:
    pa.default_memory_pool().release_unused()  # What the stages before have left, or the peak would be higher.
    states, shortlist_votes = _states_of_chunks(store, model), store.record.tallies[model]["shortlist_votes"]
    detections, without_position, on_plane = _detect(store, model, catalogue, steps, states)
    sightings, pointings, reach = _link_in_pointings(detections, steps)
    groups, members, crowding = _link_on_the_sky(sightings, reach, shortlist_votes, catalogue, steps)
    groups, members = each_row_once(groups, members)
    listed = _list(store, model, catalogue, steps, states, members["row"].copy())
    background = Background(crowding, pointings)
    table, ranks = ranked(groups, members, listed, background, catalogue, earlier, steps.workers)
    named = table["known_pulsar"].drop_null().unique().to_pylist()
    other_names = catalogue.other_names if catalogue else {}
    return Sifting(
        table=table,
        groups=ranks,
        background=background,
        shortlist_votes=shortlist_votes,
        catalogue=catalogue.source if catalogue else None,
        catalogue_problems=catalogue.problems if catalogue else (),
        other_names={name: other_names[name] for name in named if other_names.get(name)},
        without_position=without_position,
        plane=on_plane,
    )


def _states_of_chunks(store: Store, model: str) -> list[bytes]:
    columns = [of_model("votes", model), of_model("probability", model), *_CHANGING, *tasks.beam_width_columns(store)]
    return [
        b"%d " % number + b"".join(stored_checksum(store.file(CANDIDATES, name, number)) for name in columns)
        for number in store.numbers()
    ]


def _detect(
    store: Store, model: str, catalogue: Catalogue | None, steps: Steps, states: list[bytes]
) -> tuple[Shelves, int, Integers]:
    """The detections by time; how many have no position; and their counts on the plane."""
    work = partial(tasks.detect, store=store, model=model, catalogue=catalogue)
    paths = steps.run("chunk", work, [(state, (number,)) for number, state in enumerate(states)])
    indexes, without_position, on_plane = [], 0, np.zeros(plane.SHAPE, np.int64)
    for part in kept(paths):
        indexes.append(part["index"])
        without_position += int(part["without_position"])
        on_plane.flat[part["cells"]] += part["counts"]
    return Shelves.of(paths, DETECTION, indexes), without_position, on_plane


def _link_in_pointings(detections: Shelves, steps: Steps) -> tuple[Shelves, Records, float]:
    """The sightings by sky; the pointings in order of time; and how far apart two of one source can be."""
    batches = map(detections.with_keys, detections.in_batches(ROWS_IN_A_TASK))
    paths = steps.run("time", tasks.link_in_pointings, [(batch.digest, (batch,)) for batch in batches])
    parts = list(kept(paths))
    pointings = joined(POINTING, [part["pointings"] for part in parts])
    return (
        Shelves.of(paths, SIGHTING, [part["index"] for part in parts]),
        pointings,
        max((float(part["reach"]) for part in parts), default=0),
    )


def _link_on_the_sky(
    sightings: Shelves, reach: float, shortlist_votes: int, catalogue: Catalogue | None, steps: Steps
) -> tuple[Records, Records, Crowding]:
    """The groups that are listed, their members, and the crowding of all."""
    batches = sightings.in_batches(ROWS_IN_A_TASK)
    halvings = (len(batches) - 1).bit_length()  # So that the quota seldom changes as a survey grows.
    quota = tasks.Quota(max(LEAST_LISTED >> halvings, 16), MOST_LISTED >> halvings, shortlist_votes)
    fields = []
    for keys in batches:
        field = sightings.with_keys(tasks.with_surroundings(keys, reach))
        fields.append((repr(quota).encode() + keys.tobytes() + field.digest, (field, keys, quota)))
    groups, members, counts = list[Records](), [], np.zeros(CELLS, np.int32)
    for part in kept(steps.run("sky", partial(tasks.link_on_the_sky, catalogue=catalogue), fields)):
        part["members"]["group"] += sum(map(len, groups))
        groups.append(part["groups"])
        members.append(part["members"])
        counts[part["cells"]] += part["counts"]
    cells = np.flatnonzero(counts)
    return joined(GROUP, groups), joined(MEMBER, members), Crowding(cells, counts[cells])


def _list(
    store: Store, model: str, catalogue: Catalogue | None, steps: Steps, states: list[bytes], rows: Integers
) -> pa.Table:
    """The table of `LISTED` for some rows of the store, which are in order."""
    by_chunk = np.split(rows, np.searchsorted(rows, np.arange(1, len(states)) * store.chunk_size(CANDIDATES)))
    work = partial(write_listed, store=store, model=model, catalogue=catalogue)
    chunks = [(state + some.tobytes(), (some,)) for state, some in zip(states, by_chunk, strict=False) if len(some)]
    tables = [LISTED.empty_table()]
    for path in steps.run("list", work, chunks):
        if (table := read_part(path)) is None:
            raise Spoilt(path)
        tables.append(table)
    return pa.concat_tables(tables)
