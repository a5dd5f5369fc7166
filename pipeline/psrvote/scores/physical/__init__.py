"""Scores that mean the same for every format, telescope and bin count.

They come from the two panels, the frequencies, the period and the DM. None depends on the pulse's phase,
or on any row's gain or offset. docs/reference/scores.md has the formulae.
"""

import math
from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.candidate import DISPERSION, Candidate, Panel
from psrvote.errors import BadCandidate
from psrvote.kernels.compiled import kernel
from psrvote.refining import as_it_is
from psrvote.refining.matched_filter import find_pulse
from psrvote.refining.spectra import (
    HARMONICS,
    MIN_ROWS,
    NOISE_FLOOR,
    PanelSpectra,
    harmonics_in,
    level_rows,
    mean_and_weights,
    standard_rows,
)
from psrvote.scores.physical.measures import (
    DispersionScores,
    NoiseScores,
    RowScores,
    ShapeScores,
    TextureScores,
    noise_scores,
    remove_undispersed,
    row_scores,
    shape_scores,
    template_of,
    texture_scores,
    white_level,
)
from psrvote.scores.score_set import Scores, ScoreSet

_MOST_ROWS = 64

# Far outside anything real. They keep the scores of a damaged header finite.
_MAX_DM = 1e5
_MIN_PERIOD_S = 1e-6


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
)
# The column at which each group of scores starts.
_SHAPE, _TIME, _BAND, _DISPERSION = (COLUMNS.index(first) for first in ("dip", "time_rows", "band_rows", "sweep"))
_TIME_TEXTURE, _BAND_TEXTURE, _REFINING = map(COLUMNS.index, ("time_broad_power", "band_broad_power", "profile_snr"))
_NOISE_SCORES = len(NoiseScores._fields)


def _fill(candidate: Candidate, scores: Scores) -> None:
    refined = as_it_is(candidate)
    subints, subbands = _spectra(refined.subints, refined.spectra), _spectra(refined.subbands, refined.spectra)
    lone_variance = 0.0
    if len(subints.spectra) < MIN_ROWS and len(subbands.spectra) < MIN_ROWS:
        # Without rows to compare, the only measure of noise is the profile's own.
        lone = subints if len(subints.spectra) else subbands
        if not len(lone.spectra):
            raise BadCandidate("empty: every row of both panels is blank")
        lone_variance = _off_pulse_variance(standard_rows(lone.panel, _MOST_ROWS)[0])
    dm = math.nan if refined.dm is None else float(min(max(refined.dm, -_MAX_DM), _MAX_DM))
    centres = np.zeros(len(refined.subbands)) if refined.frequencies_mhz is None else refined.frequencies_mhz
    period, harmonics = float(refined.period_s), harmonics_in(refined.subints.shape[1])
    _score(subints.spectra, subbands.spectra, subbands.places, centres, period, dm, harmonics, lone_variance, scores)
    scores[_REFINING:] = RefiningScores(
        refined.snr, math.log2(refined.file_pulses), refined.time_focus, refined.band_focus
    )


def _spectra(panel: Panel, at_hand: tuple[PanelSpectra, ...]) -> PanelSpectra:
    """A panel's spectra: those that refining has left, if they are still this panel's."""
    for spectra in at_hand:
        if spectra.panel is panel and len(panel) <= _MOST_ROWS:
            return spectra
    return PanelSpectra.of(panel, _MOST_ROWS)


def _off_pulse_variance(rows: Floats) -> float:
    """One row's variance in a bin, from the mean row's median curvature, which a pulse hardly moves."""
    profile = rows.mean(axis=0)
    # Bins two apart, because neighbours may share samples.
    curvature = np.roll(profile, 2) - 2 * profile + np.roll(profile, -2)
    return len(rows) * float(1.4826 * np.median(np.abs(curvature))) ** 2 / 6 + NOISE_FLOOR


@kernel
def _score(
    time_spectra: Floats,
    band_spectra: Floats,
    band_places: Reals,
    band_centres: Reals,
    period: float,
    dm: float,
    count: int,
    lone_variance: float,
    scores: Scores,
) -> None:
    """Write every score but the `RefiningScores`, from `count` harmonics. Those of a missing panel are 0.

    `dm` is NaN if it is not known. `lone_variance` is 0, unless neither panel has rows enough to show its noise.
    """
    subints, subbands, frequencies = time_spectra.copy(), band_spectra.copy(), np.empty(len(band_places))
    has_time, has_band = len(subints) >= MIN_ROWS, len(subbands) >= MIN_ROWS
    for band, place in enumerate(band_places):
        under, over = band_centres[math.floor(place)], band_centres[math.ceil(place)]
        frequencies[band] = under + place % 1 * (over - under)
    for column in range(len(scores)):
        scores[column] = 0
    has_dm = not math.isnan(dm)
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

    unevenness = 0.0
    if lone_variance:
        weights = white
    else:
        unevenness = level_rows(leader, weights)
        mean, weights = mean_and_weights(leader, count)
        pulse = find_pulse(mean, weights, len(leader))
    template = template_of(mean, weights, len(leader), pulse)
    _put(scores, _SHAPE, shape_scores(weights, len(leader), pulse, template))
    if has_time:
        _put(scores, _TIME, noise_scores(subints, mean, weights, count, pulse, unevenness))
        _put(scores, _TIME + _NOISE_SCORES, row_scores(subints, weights, template))
        _put(scores, _TIME_TEXTURE, texture_scores(subints, mean, weights, count, pulse, template))
    if not has_band:
        return

    if has_dm and frequency > 0:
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
def _put(scores: Scores, first: int, group: tuple[float, ...]) -> None:
    for place, value in enumerate(group):
        scores[first + place] = value


def _facts(column: Callable[[str], Reals], names: Container[str]) -> dict[str, Reals]:
    """The period, the DM and what else a table of these scores tells of its candidates."""
    facts = {"period_s": 10 ** column("log_period"), "dm": np.where(column("has_dm"), column("dm"), np.nan)}
    if "pulses" in names:
        facts |= {"snr": column("profile_snr"), "file_pulses": np.rint(2 ** column("pulses"))}
    return facts


PHYSICAL = ScoreSet("physical", 1, COLUMNS, _fill, facts=_facts, refined=True, first_size=_TIME_TEXTURE)
