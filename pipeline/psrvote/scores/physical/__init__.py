"""Scores that mean the same for every format, telescope and bin count.

They come from the two panels, the frequencies, the period and the DM. None depends on the pulse's phase,
or on any row's gain or offset. docs/reference/scores.md has the formulae.
"""

import math
from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.candidate import DISPERSION, Panel
from psrvote.kernels.compiled import kernel
from psrvote.refining.matched_filter import find_pulse
from psrvote.refining.spectra import (
    HARMONICS,
    MIN_ROWS,
    NOISE_FLOOR,
    PanelSpectra,
    harmonics_in,
    level_rows,
    mean_and_weights,
    spectra_of,
    standard_rows,
)
from psrvote.refining.sweep import delay_across
from psrvote.refining.values import Values
from psrvote.scores.physical.measures import (
    ChanceScores,
    DispersionScores,
    NoiseScores,
    RowScores,
    ShapeScores,
    TextureScores,
    chance_scores,
    noise_scores,
    remove_undispersed,
    row_scores,
    shape_scores,
    template_of,
    texture_scores,
    white_level,
)
from psrvote.scores.score_set import Scores

_MOST_ROWS = 64

# Far outside anything real. They keep the scores of a damaged header finite.
_MAX_DM = 1e5
_MIN_PERIOD_S = 1e-6

_MAINS_STEADINESS = 1e-4  # No grid keeps its frequency better over an observation.


class BasicScores(NamedTuple):
    snr: float
    duty_cycle: float
    log_period: float
    mains: float
    dm: float
    has_dm: float
    log_frequency: float
    harmonics: float


class RefiningScores(NamedTuple):
    profile_snr: float
    pulses: float
    time_focus: float
    band_focus: float


class ReachScores(NamedTuple):
    """What the fold can resolve."""

    profile_width: float
    dm_reach: float
    dm_over_reach: float


_PANEL = NoiseScores._fields + RowScores._fields
COLUMNS = (
    *BasicScores._fields,
    *ShapeScores._fields,
    *(f"time_{name}" for name in _PANEL),
    *(f"band_{name}" for name in _PANEL),
    *DispersionScores._fields,
    *(f"time_{name}" for name in TextureScores._fields),
    *(f"band_{name}" for name in TextureScores._fields),
    *RefiningScores._fields,
    *ChanceScores._fields,
    *ReachScores._fields,
    "mains_harmonic",
    *("seen", "image_logit"),  # `images/opinion.py` fills these in.
)
# The column at which each group of scores starts.
_SHAPE, _TIME, _BAND, _DISPERSION = (COLUMNS.index(first) for first in ("dip", "time_rows", "band_rows", "sweep"))
_TIME_TEXTURE, _BAND_TEXTURE, _REFINING = map(COLUMNS.index, ("time_broad_power", "band_broad_power", "profile_snr"))
_CHANCE, _REACH, _MAINS_HARMONIC = map(COLUMNS.index, ("plain_sigma", "profile_width", "mains_harmonic"))
SEEN, IMAGE_LOGIT = map(COLUMNS.index, ("seen", "image_logit"))
FIRST_SIZE = _TIME_TEXTURE
"""How many columns the first release had."""

_NOISE_SCORES = len(NoiseScores._fields)


@kernel
def spectra_to_score(panel: Panel, at_hand: PanelSpectra, basis: Floats) -> PanelSpectra:
    """A panel's spectra: those that refining has left, if they are still this panel's."""
    return at_hand if at_hand.panel is panel and len(panel) <= _MOST_ROWS else spectra_of(panel, _MOST_ROWS, basis)


def lone_variance(subints: Panel, subbands: Panel) -> float | None:
    """One row's variance in a bin, for panels that have too few rows to compare. None if they are blank.

    It comes from the mean row's median curvature, which a pulse hardly moves.
    """
    for panel in subints, subbands:
        if len(rows := standard_rows(panel, _MOST_ROWS)[0]):
            profile = rows.mean(axis=0)
            # Bins two apart, because neighbours may share samples.
            curvature = np.roll(profile, 2) - 2 * profile + np.roll(profile, -2)
            return len(rows) * float(1.4826 * np.median(np.abs(curvature))) ** 2 / 6 + NOISE_FLOOR
    return None


@kernel
def write_scores(
    values: Values, in_time: PanelSpectra, in_band: PanelSpectra, band_centres: Reals, scores: Scores
) -> None:
    """Write every score. Those of a missing panel are 0. The spectra are used up."""
    period, dm, count = values.period_s, values.dm, harmonics_in(in_time.panel.shape[1])
    subints, subbands, band_places = in_time.spectra, in_band.spectra, in_band.places
    has_time, has_band = len(subints) >= MIN_ROWS, len(subbands) >= MIN_ROWS
    lone_variance, frequencies = 0.0 if has_time or has_band else values.lone_variance, np.empty(len(band_places))
    for band, place in enumerate(band_places):
        under, over = band_centres[math.floor(place)], band_centres[math.ceil(place)]
        frequencies[band] = under + place % 1 * (over - under)
    for column in range(len(scores)):
        scores[column] = 0
    refining = RefiningScores(values.snr, math.log2(values.file_pulses), values.time_focus, values.band_focus)
    _put(scores, _REFINING, refining)
    has_dm, dm = not math.isnan(dm), min(max(dm, -_MAX_DM), _MAX_DM)
    frequency = frequencies[len(frequencies) // 2] if has_band else 0.0

    # The time panel leads where there is one, since interference seldom agrees between sub-integrations.
    leader = subints if has_time or (len(subints) and not has_band) else subbands
    mean, weights = mean_and_weights(leader, count)
    white = np.zeros(HARMONICS, np.float32)
    level = 1 / lone_variance if lone_variance else white_level(weights, (count + 1) // 2)
    for h in range(count):
        white[h] = level
    pulse = find_pulse(mean, white, len(leader))
    basic = BasicScores(
        snr=pulse.snr,
        duty_cycle=max(pulse.duty_cycle, 0.5 / count),
        log_period=math.log10(period),
        mains=_mains(period),
        dm=dm if has_dm else 0.0,
        has_dm=1.0 if has_dm else 0.0,
        log_frequency=math.log10(frequency) if frequency > 0 else 0.0,
        harmonics=math.log2(count),
    )
    _put(scores, 0, basic)
    scores[_MAINS_HARMONIC] = _mains_harmonic(period)

    unevenness = 0.0
    if lone_variance:
        weights = white
    else:
        unevenness = level_rows(leader, weights)
        mean, weights = mean_and_weights(leader, count)
        pulse = find_pulse(mean, weights, len(leader))
    template = template_of(mean, weights, len(leader), pulse)
    _put(scores, _SHAPE, shape_scores(weights, len(leader), pulse, template))
    _put(scores, _CHANCE, chance_scores(mean, weights, max(len(leader), 2), count))
    is_dispersed = has_dm and frequency > 0
    _put(scores, _REACH, _reach_scores(values, dm, delay_across(frequencies) if is_dispersed else 0.0))
    if has_time:
        _put(scores, _TIME, noise_scores(subints, mean, weights, count, pulse, unevenness))
        _put(scores, _TIME + _NOISE_SCORES, row_scores(subints, weights, template))
        _put(scores, _TIME_TEXTURE, texture_scores(subints, mean, weights, count, pulse, template))
    if not has_band:
        return

    if is_dispersed:
        delays = np.empty(len(subbands))
        for band in range(len(subbands)):
            delays[band] = DISPERSION * dm / max(period, _MIN_PERIOD_S) / max(frequencies[band], 1.0) ** 2
        _put(scores, _DISPERSION, remove_undispersed(subbands, delays, count, template))
    unevenness = level_rows(subbands, mean_and_weights(subbands, count)[1])
    mean, weights = mean_and_weights(subbands, count)
    pulse = find_pulse(mean, weights, len(subbands))
    _put(scores, _BAND, noise_scores(subbands, mean, weights, count, pulse, unevenness))
    _put(scores, _BAND + _NOISE_SCORES, row_scores(subbands, weights, template))
    _put(scores, _BAND_TEXTURE, texture_scores(subbands, mean, weights, count, pulse, template))


@kernel
def _reach_scores(values: Values, dm: float, sweep_s: float) -> ReachScores:
    """`sweep_s` is the delay across the band for a DM of 1, or 0 if there is no band or no DM."""
    reach = _MAX_DM
    if sweep_s > 0:  # The change of DM that would move the pulse by its own uncertainty.
        reach = min(values.period_s * values.duty_cycle / max(values.snr, 1.0) / sweep_s, _MAX_DM)
    return ReachScores(
        profile_width=math.log2(values.duty_cycle),
        dm_reach=math.log10(reach + 1e-6),
        dm_over_reach=math.asinh(dm / (reach + 1e-6)) if sweep_s > 0 else 0.0,
    )


@kernel
def _mains(period: float) -> float:
    """From 0 to 2: how closely the period keeps step with a simple ratio of 50 or 60 Hz."""
    nearest = 0.1
    for hertz in (50, 60):
        for multiple in range(1, 6):
            harmonic = min(max(np.rint(multiple / (period * hertz)), 1.0), 8.0)
            error = abs(period * hertz * harmonic / multiple - 1)
            nearest = min(nearest, 0.001 + error * harmonic * multiple)
    return -1 - math.log10(nearest)


@kernel
def _mains_harmonic(period: float) -> float:
    """How seldom a period lies so near any harmonic of 50 or 60 Hz, in powers of ten beyond one time in ten."""
    chance = 0.1
    for hertz in (50, 60):
        ratio = 1 / (max(period, _MIN_PERIOD_S) * hertz)
        harmonic = max(np.rint(ratio), 1.0)
        chance = min(chance, 2 * (abs(ratio - harmonic) + _MAINS_STEADINESS * harmonic))
    return -1 - math.log10(chance)


@kernel
def _put(scores: Scores, first: int, group: tuple[float, ...]) -> None:
    for place, value in enumerate(group):
        scores[first + place] = value


def facts_in(column: Callable[[str], Reals], names: Container[str]) -> dict[str, Reals]:
    """The period, the DM and what else a table of these scores tells of its candidates."""
    facts = {"period_s": 10 ** column("log_period"), "dm": np.where(column("has_dm"), column("dm"), np.nan)}
    if "pulses" in names:
        facts |= {"snr": column("profile_snr"), "file_pulses": np.rint(2 ** column("pulses"))}
    return facts
