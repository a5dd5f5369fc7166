"""A group's evidence in a few words: what its fold is like, what the survey adds, and then what speaks against it."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.detections import Records, are_undispersed
from psrvote.sifting.status import NEW

_WORTH_SAYING = 0.7  # A term that doubles the odds, or halves them.
_NEAR_DEG = 6  # No sidelobe reaches further.
_WIDE_PULSE = 0.45
_MAINS_HZ, _MAINS_WANDER, _MAINS_HARMONICS = (50, 60), 2e-3, (1 / 2, 1, 2, 3, 4, 5, 6, 7, 8)


def reasons(
    table: pa.Table, groups: Records, best: pa.Table, places: Integers, catalogue: Catalogue | None
) -> pa.Array:
    """The `why` of each group, from its other columns, its record, its best member and its period's other places."""

    def term(name: str) -> np.ndarray:
        return as_array(table[f"odds_{name}"])

    def said(where: Flags, *pieces: str | pa.ChunkedArray | np.ndarray) -> pa.Array:
        rows = np.flatnonzero(where)
        texts = [piece if isinstance(piece, str) else pc.take(piece, rows).cast(pa.string()) for piece in pieces]
        joined = pc.binary_join_element_wise(pa.repeat("", len(rows)), *texts, "")
        return joined.take(pa.array(np.cumsum(where) - 1, mask=~where))

    votes, snr, everyone = as_array(table["votes"]), as_array(table["snr"]), np.ones(len(table), bool)
    fold = said(everyone, table["votes"], np.where(votes == 1, " vote", " votes"))
    fold = pc.coalesce(said(np.isfinite(snr), fold, " at S/N ", np.rint(np.nan_to_num(snr)).astype(np.int64)), fold)
    is_matched, is_whole = as_array(table["known_pulsar"].is_valid()), as_array(pc.equal(table["harmonic"], "1"), False)
    has_dm, has_orbit = np.isfinite(groups["dm"]), as_array(table["orbit_days"].is_valid())
    is_undispersed = are_undispersed(groups["dm"], groups["dm_sigma"])
    nearest_deg = pc.round(table["nearest_deg"].cast(pa.float64()), 2)
    is_new = as_array(pc.equal(table["status"], NEW))
    phrases = [
        fold,
        said(is_whole, "matches ", table["known_pulsar"]),
        said(is_matched & ~is_whole, "matches ", table["harmonic"], " of the period of ", table["known_pulsar"]),
        said(groups["repeats"] > 0, "seen on ", table["days"], " days"),
        said(~has_orbit, table["motion"]),
        said(has_orbit, "in an orbit of ", _rounded(table["orbit_days"], "{:.4g}".format), " days"),
        said(term("beams") > _WORTH_SAYING, "fades across ", table["beams"], " beams as a point source does"),
        said(term("neighbours") > _WORTH_SAYING, "at the DM of ", _neighbours(groups["neighbour"], catalogue)),
        said(term("beams") < -_WORTH_SAYING, "too strong in too many of its ", table["beams"], " beams"),
        said((term("crowding") < -_WORTH_SAYING) & (places > 1), "its period is in ", places, " other places"),
        said((term("crowding") < -_WORTH_SAYING) & (places == 1), "its period is in another place too"),
        said(term("pointing") < -_WORTH_SAYING, "its pointing has many doubtful folds"),
        said(has_dm & is_undispersed, "DM cannot be told from zero"),
        said(as_array(best["duty_cycle"]) > _WIDE_PULSE, "as wide as a sine wave"),
        said(
            _is_at_the_mains(as_array(table["period_s"])) & (is_undispersed | (groups["repeats"] == 0)),
            "near a harmonic of the mains",
        ),
        said(is_new & (as_array(nearest_deg) < _NEAR_DEG), nearest_deg, "° from ", table["nearest_pulsar"]),
    ]
    return pc.binary_join_element_wise(*phrases, "; ", null_handling="skip")


def _neighbours(pulsar: Integers, catalogue: Catalogue | None) -> pa.Array:
    names = [catalogue.clusters.get(name, name) for name in catalogue.names] if catalogue else []
    return pa.array([*names, "its neighbours"]).take(pulsar % (len(names) + 1))


def _is_at_the_mains(period_s: np.ndarray) -> Flags:
    near = np.zeros(len(period_s), bool)
    for frequency_hz in np.outer(_MAINS_HZ, _MAINS_HARMONICS).flat:
        near |= np.abs(period_s * frequency_hz - 1) < _MAINS_WANDER
    return near


def _rounded(values: pa.ChunkedArray, as_text: Callable[[float], str]) -> pa.Array:
    distinct = values.drop_null().unique()
    return pa.array(map(as_text, distinct.to_pylist()), pa.string()).take(pc.index_in(values, distinct))
