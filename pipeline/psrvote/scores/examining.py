"""The one compiled call that cleans, refines and scores a fold. Runs, `refine` and `score` all make it."""

import math
from dataclasses import fields
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Floats, Reals, as_floats, as_reals
from psrvote.candidate import Candidate, Panel
from psrvote.errors import BadCandidate
from psrvote.kernels.compiled import kernel
from psrvote.refining import Refined
from psrvote.refining.corrections import correct_dm, correct_spin
from psrvote.refining.fundamental import FAINTEST_OF_SEVERAL, at_fundamental, count_pulses
from psrvote.refining.grid import low_basis
from psrvote.refining.search import Alignment, Unaligned, align
from psrvote.refining.snr import measure_snr
from psrvote.refining.spectra import MIN_ROWS, PanelSpectra, fourier_basis, harmonics_in
from psrvote.refining.sweep import dispersion_of
from psrvote.refining.timing import timing_shapes
from psrvote.refining.track import SECURE_SNR, was_searched
from psrvote.refining.values import FOUND, VALUES, Values, stated_by
from psrvote.scores.physical import lone_variance, spectra_to_score, write_scores
from psrvote.scores.score_set import Scores

SEARCH, MEASURE, SCORE = range(3)
"""The stages, at any of which the kernel can start."""

_DONE, _SEVERAL_PULSES, _TOO_FEW_ROWS = range(3)
"""How it ends. The last two are rare, and need something of Python before it goes on."""

_CLEARLY_BETTER = 1.25
"""How many times the time–phase panel's S/N the frequency–phase panel needs, to be measured in its place."""

_FINEST_IN_A_BYTE = 300
"""A row whose peak is so many times its noise has lost that noise in being stretched to bytes."""

_BRIGHTEST_SNR = 1e8
"""A file that claims more is damaged."""

_FEW_BINS = 256

NO_SCORES = np.empty((0, 0))

_NO_CUBE = np.empty((0, 0, 0), np.float32), np.empty((0, 0), np.float32), np.empty(0), np.empty(0)
_AS_GIVEN = [member.name for member in fields(Candidate) if member.name not in ("cube", "native", "profile")]


class Straightened(NamedTuple):
    """The arrays of a `Refined`."""

    subints: Panel
    subbands: Panel
    profile: Reals
    weights: Floats


def refine(candidate: Candidate) -> Refined:
    """The candidate cleaned, at its best period, derivative and DM, and at its fundamental."""
    if isinstance(candidate, Refined):
        return candidate
    values = np.empty(1, VALUES)
    arrays = examine(candidate, values, NO_SCORES, 0)
    return as_refined(candidate, values[0], arrays)


def as_it_is(candidate: Candidate) -> Refined:
    """The candidate with its S/N measured, and nothing changed."""
    if isinstance(candidate, Refined):
        return candidate
    values = _unrefined(candidate)
    _from_stage(MEASURE, candidate, candidate.subints, candidate.subbands, values, NO_SCORES, 0)
    return _refined(
        candidate, profile=candidate.profile, **{name: values[name].item() for name in ("snr", "duty_cycle")}
    )


def score_as_it_is(candidate: Candidate, scores: Scores) -> Straightened:
    """Write a candidate's scores with no search, as `examine` does after one."""
    values, stage = _unrefined(candidate), MEASURE
    if isinstance(candidate, Refined):
        stage = SCORE
        for name in FOUND:
            values[name] = getattr(candidate, name)
    return _from_stage(stage, candidate, candidate.subints, candidate.subbands, values, scores[None], 0)


def examine(candidate: Candidate, values: NDArray[Any], scores: Scores, row: int) -> Straightened:
    """Refine a candidate and score it, into one row of `values` and of `scores`, which may be `NO_SCORES`."""
    cube = candidate.cube
    values[row] = stated_by(candidate, cube is None)
    cells = _NO_CUBE if cube is None else (cube.profiles, cube.variances, cube.subint_lags, cube.subband_lags)
    return _from_stage(SEARCH, candidate, candidate.subints, candidate.subbands, values, scores, row, cells)


def as_refined(candidate: Candidate, values: Values, arrays: Straightened) -> Refined:
    """What `examine` has found, as an object."""
    found = {name: None if math.isnan(value := values[name].item()) else value for name in FOUND}
    found |= arrays._asdict() | {"file_pulses": int(values["file_pulses"]), "epoch": 0.5}
    return _refined(candidate, **found | {"weights": arrays.weights if arrays.weights.size else None})


def _refined(candidate: Candidate, **changes: Any) -> Refined:
    given = {name: getattr(candidate, name) for name in _AS_GIVEN}
    given |= {f"file_{name}": given[name] for name in ("period_s", "dm", "snr", "p_dot")}
    return Refined(**given | changes)


def _unrefined(candidate: Candidate) -> NDArray[Any]:
    """One record, as a search would leave it that changed nothing."""
    values = np.array([stated_by(candidate, candidate.cube is None)], VALUES)
    values["period_s"], values["dm"], values["file_snr"] = values["file_period_s"], values["file_dm"], np.nan
    values["file_pulses"] = values["time_focus"] = values["band_focus"] = 1
    values["clearer_in_band"] = len(candidate.subints) < MIN_ROWS
    return values


def _from_stage(
    stage: int,
    candidate: Candidate,
    subints: Panel,
    subbands: Panel,
    values: NDArray[Any],
    scores: Scores,
    row: int,
    cells: tuple[Floats, Floats, Reals, Reals] = _NO_CUBE,
) -> Straightened:
    band, bins = candidate.frequencies_mhz, subints.shape[1]
    ending, subints, subbands, profile, weights = _examine(
        stage,
        *cells,
        as_floats(subints),
        as_floats(subbands),
        as_reals(candidate.spans),
        np.zeros(len(subbands)) if band is None else as_reals(band),
        *(_small_bases if bins <= _FEW_BINS else _large_bases)(bins),
        values,
        scores,
        row,
    )
    if ending == _SEVERAL_PULSES:
        pulses = int(values["file_pulses"][row])
        panels = at_fundamental(subints, pulses), at_fundamental(subbands, pulses)
        return _from_stage(MEASURE, candidate, *panels, values, scores, row)._replace(weights=weights)
    if ending == _TOO_FEW_ROWS:
        if (variance := lone_variance(subints, subbands)) is None:
            raise BadCandidate("empty: every row of both panels is blank")
        values["lone_variance"][row] = variance
        _from_stage(SCORE, candidate, subints, subbands, values, scores, row)
    return Straightened(subints, subbands, profile, weights)


def _bases(bins: int) -> tuple[Floats, Floats]:
    return fourier_basis(bins), low_basis(bins)


# prepfold fits the bins to the period, so one beam has dozens of sizes. The bases of many bins take megabytes.
_small_bases, _large_bases = cache(_bases), lru_cache(maxsize=16)(_bases)


@kernel
def _examine(
    stage: int,
    profiles: Floats,
    variances: Floats,
    subint_lags: Reals,
    subband_lags: Reals,
    subints: Panel,
    subbands: Panel,
    spans: Reals,
    frequencies_mhz: Reals,
    basis: Floats,
    grid_basis: Floats,
    block: NDArray[Any],
    scores: Scores,
    row: int,
) -> tuple[int, Panel, Panel, Reals, Floats]:
    """How it ended, and the fields of `Straightened`."""
    values, weights, profile = block[row], variances, np.empty(0)
    timed = swept = PanelSpectra(variances, variances, profile)  # Of no panel.
    if stage == SEARCH:
        if not profiles.size:
            subint_lags, subband_lags = np.zeros(len(subints)), np.zeros(len(subbands))
        dispersion = dispersion_of(frequencies_mhz, values.file_period_s, values.file_dm)
        fold = Unaligned(profiles, subint_lags, subband_lags, timing_shapes(spans), dispersion, basis, grid_basis)
        found, weights = align(fold, variances, subints, subbands)
        subints, subbands, timed, swept = found.subints, found.subbands, found.timed, found.swept
        _note(values, found, dispersion.dm_per_turn, frequencies_mhz)
        if values.file_pulses > 1:
            return _SEVERAL_PULSES, subints, subbands, profile, weights
    if stage <= MEASURE:
        measured = subbands if values.clearer_in_band else subints
        profile, values.snr, values.duty_cycle, peak = measure_snr(measured, values.in_bytes != 0)
        if values.in_bytes and peak > _FINEST_IN_A_BYTE and values.snr < values.file_snr < _BRIGHTEST_SNR:
            values.snr = values.file_snr
    if len(scores):
        timed, swept = spectra_to_score(subints, timed, basis), spectra_to_score(subbands, swept, basis)
        if max(len(timed.spectra), len(swept.spectra)) < MIN_ROWS and math.isnan(values.lone_variance):
            return _TOO_FEW_ROWS, subints, subbands, profile, weights
        write_scores(values, timed, swept, frequencies_mhz, scores[row])
    return _DONE, subints, subbands, profile, weights


@kernel
def _note(values: Values, found: Alignment, dm_per_turn: float, frequencies_mhz: Reals) -> None:
    """Write what the search has found."""
    timing, sweep = found.timing, found.sweep
    # The track in time is the one to measure, since its rows seldom share interference; unless its panel is spoilt.
    is_spoilt = sweep.snr > max(_CLEARLY_BETTER * timing.snr, SECURE_SNR) and timing.snr < 2 * SECURE_SNR
    values.clearer_in_band = is_spoilt or (was_searched(sweep) and not was_searched(timing))
    track = sweep if values.clearer_in_band else timing
    values.file_pulses = 1
    if track.snr >= FAINTEST_OF_SEVERAL:
        harmonics = harmonics_in(found.subints.shape[1])
        values.file_pulses = count_pulses(track.mean, track.weights, len(track.spectra), track.width, harmonics)
    correct_spin(values, timing.fit)
    correct_dm(values, sweep.fit, dm_per_turn)
    values.time_focus, values.band_focus = found.time_focus, found.band_focus
    if frequencies_mhz[0]:
        values.low_mhz, values.high_mhz = frequencies_mhz[0], frequencies_mhz[-1]
