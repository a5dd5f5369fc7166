"""What linking keeps of each candidate. Its values lie together in one record, since every step shuffles them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psrvote.arrays import Flags, Integers, Reals
from psrvote.sifting.signals import Signals

DETECTION = np.dtype(
    [
        ("row", "i8"),
        *((name, "f8") for name in ("period_s", "mjd", "ra_deg", "dec_deg")),
        *((name, "f4") for name in ("dm", "snr", "duration_s")),
        ("period_sigma", "f4"),  # As a share of the period.
        ("dm_sigma", "f4"),
        ("dm_width", "f4"),  # The change of DM that smears the pulse by its own width.
        ("beam_radius", "f4"),  # The most that it may be, in radians.
        ("beam_width", "f4"),  # At half power, in radians, if the user has given it.
        ("fold", "f4"),  # The nets' log odds.
        ("pulsar", "i4"),  # The catalogued pulsar that it surely is, or -1.
        ("votes", "i1"),
        ("has_band", "?"),
        ("is_one_pulse", "?"),  # Whether its period is surely no multiple of the true one.
        ("is_wanted", "?"),  # Whether it is listed however low its group ranks.
    ],
    align=True,
)
Records = NDArray[np.void]

LIKED = -2.0
"""A fold with higher log odds is one that the nets at least hesitate over."""

_ONE_PULSE_SNR = 15.0  # Above it, refining does not miss a second pulse.
_USUAL_SNR = 10.0
_SUREST = 1e-7  # Single precision can tell no more near 1.


def detections_of(signals: Signals, votes: ArrayLike, probability: ArrayLike) -> Records:
    """A record for each signal, with the rows numbered from 0."""
    seen = np.zeros(len(signals), DETECTION)
    seen["row"], seen["votes"], seen["fold"] = np.arange(len(signals)), votes, log_odds_of(probability)
    seen["period_s"], seen["dm"], seen["duration_s"] = signals.period_s, signals.dm, signals.duration_s
    seen["mjd"] = np.where((signals.mjd > 0) & (signals.mjd < 1e5), signals.mjd, np.nan)
    seen["ra_deg"], seen["dec_deg"] = np.where(signals.are_placed(), [signals.ra_deg, signals.dec_deg], np.nan)
    seen["snr"] = np.where(np.isnan(signals.snr), _USUAL_SNR, np.maximum(signals.snr, 1))
    seen["period_sigma"], seen["dm_sigma"] = signals.period_sigma(), signals.dm_sigma()
    seen["dm_width"], seen["beam_radius"] = signals.dm_error(), signals.beam_radius()
    seen["beam_width"], seen["pulsar"], seen["has_band"] = np.nan, -1, np.isfinite(signals.dm_per_turn())
    if signals.file_pulses is not None:
        seen["is_one_pulse"] = (signals.file_pulses > 0) & (signals.snr >= _ONE_PULSE_SNR)
    return seen


def log_odds_of(probability: ArrayLike) -> Reals:
    bounded = np.asarray(probability, np.float64).clip(_SUREST, 1 - _SUREST)
    return np.log(bounded / (1 - bounded))


def probability_of(log_odds: ArrayLike) -> Reals:
    return 0.5 + 0.5 * np.tanh(np.asarray(log_odds, np.float64) / 2)


def are_placed(seen: Records) -> Flags:
    return np.isfinite(seen["ra_deg"])


def are_undispersed(dm: ArrayLike, dm_sigma: ArrayLike) -> Flags:
    """Where a DM cannot be told from zero, or is not known."""
    return sigmas_from_zero(dm, dm_sigma) < 2.5


def sigmas_from_zero(dm: ArrayLike, dm_sigma: ArrayLike) -> Reals:
    """0 for a DM that is not known. No pulsar has one under 1."""
    return np.nan_to_num((np.asarray(dm, np.float64) - 1) / np.asarray(dm_sigma))


def extended(records: Records, dtype: np.dtype) -> Records:
    """The same records in a type that begins with their fields. The others are 0."""
    longer = np.zeros(len(records), dtype)
    size = records.dtype.itemsize
    longer.view(np.uint8).reshape(-1, dtype.itemsize)[:, :size] = records.view(np.uint8).reshape(-1, size)
    return longer


def with_fields(dtype: np.dtype, *fields: tuple[str, str]) -> np.dtype:
    """A type for `extended`."""
    return np.dtype([*((name, dtype[name]) for name in dtype.names or ()), *fields], align=True)


def shortened(records: Records, dtype: np.dtype) -> Records:
    """The reverse of `extended`."""
    return records.view(np.uint8).reshape(-1, records.dtype.itemsize)[:, : dtype.itemsize].copy().view(dtype)[:, 0]


def joined(dtype: np.dtype, parts: Sequence[Records]) -> Records:
    """The records of all the parts. numpy would copy them a field at a time."""
    return np.concatenate([np.zeros(0, np.uint8), *(part.view(np.uint8) for part in parts)]).view(dtype)


def first_of_each(group: Integers, *keys: NDArray[Any]) -> Integers:
    """For each group, the member that sorts first. The last key counts most, and groups are numbered from 0."""
    first = np.empty(group.max(initial=-1) + 1, np.int64)
    first[group] = np.arange(len(group))
    shared = np.flatnonzero(np.bincount(group)[group] > 1)  # Few are, so most need no sorting.
    last_first = shared[np.lexsort([key[shared] for key in keys])[::-1]]
    first[group[last_first]] = last_first
    return first
