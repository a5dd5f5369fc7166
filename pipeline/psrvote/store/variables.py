"""The columns of a store's tables: their types, and their units and meanings as xarray shows them."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from psrvote.arrays import Flags
from psrvote.inputs.files import VERSION
from psrvote.scores.facts import FACTS, extra_heading
from psrvote.store.record import CANDIDATES, CROWDING, ENTRIES, FILES, GROUPS, POINTINGS, SIFTED, UNCOUNTED, Record

PER_MODEL = ("votes", "probability", "outputs")
"""Each model has these under its fingerprint. The latest model's votes and probability have the bare names too."""

NOT_VOTED = -1

CORRECTABLE = {"ra_deg": pa.float64(), "dec_deg": pa.float64(), "mjd": pa.float64(), "beam": pa.string()}
"""What a user's table may fill in or correct. The file's own value is kept beside each, with `file_` in front."""


class State(IntEnum):
    """How a file stands in the latest command. The numbers are stored."""

    PRESENT = 0

    GONE = 1
    """It is no longer there, and its candidates still count."""

    LEFT_OUT = 2
    """The command did not name it."""

    REPLACED = 3
    """Another version has been seen at its path."""

    FORGOTTEN = 4
    """It is gone, and the user has accepted that."""


def are_counted(states: ArrayLike) -> Flags:
    """Whether the candidates of files in these states are in the table."""
    return np.asarray(states) <= State.GONE


# In place of a piece's `score_count`.
UNREAD = 0  # Its file has never been read.
LOST = -1  # Its file was read once, but this store lacks the rows.

VERSION_SCHEMA = pa.schema({"path": pa.binary(), **dict.fromkeys(VERSION[1:], pa.int64())})

PIECE_SCHEMA = pa.schema(
    [
        *VERSION_SCHEMA,
        ("state", pa.int8()),
        ("start", pa.int64()),  # With `stop`, which of the file's entries it has.
        ("stop", pa.int64()),
        ("first", pa.int64()),  # With `entries`, where they are in the table of entries.
        ("entries", pa.int64()),
        ("score_count", pa.int64()),  # How many scores its rows hold.
        ("outdated", pa.bool_()),  # Whether to read the file again when it is next found.
    ]
)

ENTRY_SCHEMA = pa.schema(
    {
        "path": pa.binary(),
        "id": pa.string(),
        "kind": pa.int8(),
        "reason": pa.binary(),
        "stand_in": pa.bool_(),  # Whether its values were not read from its file, as a table's row's are not.
        **dict.fromkeys(("id_mark", "reading_mark", "scores_mark", "fold_mark", "named_fold_mark"), pa.uint64()),
    }
)
"""A store adds `row`, which is -1 for an entry that is no candidate."""

UNCOUNTED_SCHEMA = pa.schema({"entry": pa.int64(), "kind": pa.int8(), "gone": pa.bool_(), "row": pa.int64()})


def of_model(name: str, fingerprint: str) -> str:
    return f"{name}_{fingerprint}"


def from_file(name: str) -> str:
    """The column that holds a fact as the file gave it."""
    return f"file_{name}" if name in CORRECTABLE else name


def reading_schema(scores: int) -> pa.Schema:
    """The columns of a candidate that come from its file alone, and never change."""
    columns = {"id": pa.string(), "from_table": pa.bool_(), "scores": pa.list_(pa.float32(), scores)}
    columns |= {from_file(name): pa.float64() for name in FACTS}
    columns |= dict.fromkeys(("file_beam", "telescope", "file_extras"), pa.string())
    return pa.schema(columns)


def opinion_schema(record: Record) -> pa.Schema:
    """The nets' outputs, which go with a reading wherever it is held."""
    columns = {"image_probability": pa.float32()}
    for model, tally in record.tallies.items():
        columns[of_model("outputs", model)] = pa.list_(pa.float32(), len(tally["counts"]) - 1)
    return pa.schema(columns)


def candidate_schema(record: Record, extras: Mapping[str, bool]) -> pa.Schema:
    """Every column of the root. `extras` says whether each of the users' holds text."""
    columns = {"path": pa.binary(), "counted": pa.bool_(), "gone": pa.bool_(), "entry": pa.int64(), **CORRECTABLE}
    columns |= {name: pa.string() if is_text else pa.float64() for name, is_text in extras.items()}
    for name, kind in ("votes", pa.int8()), ("probability", pa.float32()):
        columns |= dict.fromkeys([name, *(of_model(name, model) for model in record.tallies)], kind)
    return pa.schema([*reading_schema(len(record.scores.names)), *opinion_schema(record), *columns.items()])


_DIMENSIONS = {CANDIDATES: "candidate", ENTRIES: "entry", FILES: "piece", UNCOUNTED: "uncounted", SIFTED: "sifted"}
_DIMENSIONS |= {GROUPS: "ranked", CROWDING: "crowd", POINTINGS: "pointing"}
_DM = "pc cm-3"

_MEANINGS = {
    "id": ("From the candidate's content; the same wherever its file lies", ""),
    "path": (r"Absolute path. A byte that is not UTF-8 is written \xNN", ""),
    "counted": ("Whether the row is in the latest command's table", ""),
    "gone": ("Whether it counts though its file is gone", ""),
    "entry": ("Its place in the group entries; -1 where the row does not count", ""),
    "votes": (f"Nets that said yes; {NOT_VOTED} where the row does not count or the model has not voted", "1"),
    "probability": ("The nets' mean output", "1"),
    "outputs": ("Each net's output; it says yes above 0.5", "1"),
    "image_probability": ("The image nets' second opinion", "1"),
    "scores": ("What the nets read", ""),
    "score": ("The name of each score", ""),
    "from_table": ("Whether it is a row of a table of scores, and so has no plots", ""),
    "period_s": ("Best period: the fundamental, at the middle of the observation", "s"),
    "dm": ("Best dispersion measure", _DM),
    "snr": ("Signal-to-noise ratio of the refined profile", "1"),
    "duty_cycle": ("Pulse width over period", "1"),
    "ra_deg": ("J2000 right ascension of the beam", "degree"),
    "dec_deg": ("J2000 declination of the beam", "degree"),
    "mjd": ("Modified Julian date of the start of the observation", "d"),
    "duration_s": ("Length of the observation", "s"),
    "low_mhz": ("Centre of the lowest sub-band", "MHz"),
    "high_mhz": ("Centre of the highest sub-band", "MHz"),
    "file_period_s": ("Period as the file gave it", "s"),
    "file_dm": ("Dispersion measure as the file gave it", _DM),
    "file_snr": ("Signal-to-noise ratio as the file gave it", "1"),
    "file_p_dot": ("Derivative of the period as the file gave it", "s s-1"),
    "file_ra_deg": ("Right ascension as the file gave it", "degree"),
    "file_dec_deg": ("Declination as the file gave it", "degree"),
    "file_mjd": ("Start of the observation as the file gave it", "d"),
    "file_beam": ("The beam as the file gave it", ""),
    "file_extras": ("What else the file said, as JSON", ""),
    "telescope": ("As the file names it", ""),
    "frame": ("0: period and start are topocentric; 1: the period is barycentric; 2: both are", ""),
    "status": ("Of its group: known, probably known, interference, unchecked or new", ""),
    "beam": ("The name or number of the beam", ""),
    "file_pulses": ("Pulses in one turn of the file's fold", "1"),
    "period_sigma_s": ("Standard error of the period", "s"),
    "dm_sigma": ("Standard error of the dispersion measure; NaN if the fold does not measure it", _DM),
    "p_dot": ("Derivative of the period", "s s-1"),
    "p_dot_sigma": ("Standard error of the derivative", "s s-1"),
    "acceleration_m_s2": ("Acceleration along the line of sight that would give this derivative", "m s-2"),
    "panels": ("Time-phase and frequency-phase plots; all 0 where they were not kept", ""),
    "row": ("Its place along the dimension candidate", ""),
    "known_pulsar": ("The catalogued pulsar that it matches", ""),
    "position_fault": ("How that match shows the position to be wrong: lost sign, rounded or too far", ""),
    "group": ("The id of its signal's earliest detection when the run first listed it", ""),
    "rank": ("Of its group, by the log odds of being a pulsar", "1"),
}


def labelling(table: str, name: str, width: int) -> dict[str, Any]:
    """The dimension names and attributes of an array."""
    stem, _, fingerprint = name.rpartition("_")
    across = "score"
    if heading := extra_heading(name):
        meaning, units = f"The column {heading} that came with the candidates", ""
    elif stem in PER_MODEL:
        meaning, units = _MEANINGS[stem]
        meaning += f", by the model {fingerprint}"
        across = f"net_{fingerprint}"
    else:
        meaning, units = _MEANINGS.get(name, ("", ""))
    attributes = {"long_name": meaning, "description": meaning, "units": units}
    return {
        "dimension_names": [_DIMENSIONS[table], across] if width else [_DIMENSIONS[table]],
        "attributes": {key: text for key, text in attributes.items() if text},
    }
