"""All that the driver is told of the candidates that are listed."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Integers
from psrvote.columns import as_array
from psrvote.scores.facts import FACTS
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.known import SECURE_CHANCE
from psrvote.sifting.matching import match_all
from psrvote.sifting.misplaced import position_faults
from psrvote.sifting.nearest import nearest_known
from psrvote.sifting.signals import Signals
from psrvote.store.candidates import Store
from psrvote.store.chunk import Chunk
from psrvote.store.spool import write_part

LISTED = pa.schema(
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
        "nearest": pa.int32(),  # An index into the catalogue. This and the next go to the groups' table.
        "nearest_deg": pa.float32(),
    }
)


def write_listed(path: Path, rows: Integers, store: Store, model: str, catalogue: Catalogue | None) -> None:
    """Write the table of `LISTED` for some rows of the store."""
    chunk = Chunk(store, rows, model)
    stored, facts = chunk.read(["id", "path", "votes", "probability", "image_probability"]), chunk.facts()
    signals = Signals.from_columns(facts).plausible()
    columns: dict[str, Any] = {
        "row": rows,
        **{name: stored[name].combine_chunks() for name in ("id", "path")},
        **{name: as_array(stored[name]) for name in ("votes", "probability", "image_probability")},
        **{name: np.where(np.isinf(fact), np.nan, fact) for name, fact in (facts | vars(signals)).items()},
        **(_known(signals, as_array(stored["votes"]), catalogue) if catalogue else {}),
    }
    arrays = [
        pa.array(columns[field.name], from_pandas=True).cast(field.type, safe=False)
        if field.name in columns
        else pa.nulls(len(rows), field.type)
        for field in LISTED
    ]
    write_part(path, pa.table(arrays, schema=LISTED))


def _known(signals: Signals, votes: Integers, catalogue: Catalogue) -> dict[str, Any]:
    matches, in_its_beam = match_all(signals, votes > 0, catalogue)
    found = {
        "known_pulsar": pa.array(catalogue.names).take(matches.pulsar),
        "harmonic": as_fractions(matches.numerator, matches.denominator),
        "chance": pa.array([float(f"{chance:.2g}") for chance in matches.chance], pa.float64()),
        "weak_match": pa.array((matches.chance > SECURE_CHANCE) | ~matches.is_whole),
        "separation_deg": pa.array(matches.separation_deg, from_pandas=True),
        "in_its_beam": pa.array(in_its_beam),
        "pulsar_ra_deg": pa.array(catalogue.ra_deg[matches.pulsar]),
        "pulsar_dec_deg": pa.array(catalogue.dec_deg[matches.pulsar]),
        "pulsar_position_error_deg": pa.array(catalogue.position_error_deg[matches.pulsar]),
        "position_fault": position_faults(signals, matches, catalogue),
    }
    rows = np.arange(len(signals))
    picks = pa.array(np.searchsorted(matches.rows, rows), mask=~np.isin(rows, matches.rows))
    nearest, nearest_deg = nearest_known(signals, catalogue)
    near = {"nearest": pa.array(nearest, mask=nearest < 0), "nearest_deg": nearest_deg}
    return {name: values.take(picks) for name, values in found.items()} | near


def as_fractions(numerator: Integers, denominator: Integers) -> pa.Array:
    """As text: `1`, `2`, `1/2`, `2/3`."""
    above, below = pa.array(numerator).cast(pa.string()), pa.array(denominator).cast(pa.string())
    return pc.if_else(denominator == 1, above, pc.binary_join_element_wise(above, below, "/"))
