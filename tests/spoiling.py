"""Real folds made rough or dirty. The tests and benchmarks/refining.py share these changes."""

from dataclasses import dataclass, replace

import numpy as np

import psrvote
from psrvote.candidate import DISPERSION
from psrvote.formats import parse
from psrvote.formats.pfd import Pfd


@dataclass(frozen=True)
class Change:
    """Offsets are in turns, and interference in units of a typical cell's noise."""

    drift: float = 0
    bend: float = 0
    sweep: float = 0
    subband: float = 0
    subint: float = 0
    cells: float = 0
    spike: float = 0
    nan: bool = False

    def lags(self, parts, frequencies):
        """How late each sub-integration and each sub-band becomes."""
        times, delays = (2 * np.arange(parts) + 1) / parts - 1, frequencies**-2.0
        return self.drift * times / 2 + self.bend * times**2, self.sweep * (delays - delays.mean()) / np.ptp(delays)

    def interference(self, live, bins, rng):
        """For a cube whose live cells are these. It is undispersed, so it suits the cube as it is stored."""
        parts, bands = np.nonzero(live)
        pick, cube = rng.integers(len(parts)), np.zeros((*live.shape, bins))
        cube[:, bands[pick]] += self.subband * rng.normal(size=(len(live), bins))
        cube[parts[pick]] += self.subint * rng.normal(size=bins)
        cube += self.cells * (rng.random((*live.shape, 1)) < 0.02) * rng.normal(size=cube.shape)
        cube[parts[pick], :, rng.integers(bins)] += self.spike
        cube[parts[pick], bands[pick]] += np.nan if self.nan else 0
        return cube * live[:, :, None]


def spoilt(path, change, seed=0):
    """The candidate in a file, after the change."""
    rng = np.random.default_rng(seed)
    if path.suffix == ".pfd":
        return parse(spoilt_pfd(path, change, rng), str(path))
    return _spoilt_panels(path, change, rng)


def turns_between(found, reference):
    """The drift and the sweep that lie between two refined candidates."""
    period, band = reference.file_period_s, reference.frequencies_mhz
    drift = (
        (found.period_s * found.file_pulses - reference.period_s * reference.file_pulses) * found.duration_s / period**2
    )
    return drift, (found.dm - reference.dm) * DISPERSION * (band[0] ** -2 - band[-1] ** -2) / period


def delayed(rows, turns):
    spectra = np.fft.rfft(rows)
    return np.fft.irfft(spectra * np.exp(-2j * np.pi * turns[..., None] * np.arange(spectra.shape[-1])), rows.shape[-1])


def spoilt_pfd(path, change, rng):
    """The file's bytes."""
    data = path.read_bytes()
    fold = Pfd.of(data)
    parts, _, bins = fold.cube.shape
    in_time, in_band = change.lags(parts, parse(data, path.name).frequencies_mhz)
    deviations = fold.cube.std(axis=2)
    live = deviations > 0
    cube = delayed(fold.cube, in_time[:, None] + in_band) if in_time.any() or in_band.any() else fold.cube
    cube = np.where(live[:, :, None], cube, fold.cube) + np.median(deviations[live]) * change.interference(
        live, bins, rng
    )
    end = len(data) - fold.statistics.nbytes
    return data[: end - cube.nbytes] + cube.tobytes() + data[end:]


def _spoilt_panels(path, change, rng):
    """Each panel is moved by its own offsets and smeared by the other's, and is then stretched to bytes again."""
    candidate = psrvote.read(path)
    panels = candidate.subints, candidate.subbands
    parts, bins = candidate.subints.shape
    lags = change.lags(parts, candidate.frequencies_mhz)
    live = np.outer(*(np.ptp(panel, axis=1) > 0 for panel in panels))
    delays = DISPERSION * candidate.dm * candidate.frequencies_mhz**-2.0 / candidate.period_s
    dirt = delayed(change.interference(live, bins, rng), np.broadcast_to(-np.rint(delays * bins) / bins, live.shape))
    changed = []
    for axis, panel in enumerate(panels):
        # Smearing leaves the noise as it was, so it is done to the mean row alone.
        deviations = np.maximum(1.05 * np.median(np.abs(np.diff(panel)), axis=1, keepdims=True), 0.3)
        rows, alive = (panel - panel.mean(axis=1, keepdims=True)) / deviations, live.any(axis=1 - axis)[:, None]
        mean = rows.sum(axis=0) / alive.sum()
        shares = np.maximum(rows @ mean / (mean @ mean), 0)[:, None]
        others = lags[1 - axis][live.any(axis=axis)]
        smear = np.exp(-2j * np.pi * np.outer(others, np.arange(bins // 2 + 1))).mean(axis=0)
        fresh = np.fft.rfft(rng.normal(size=bins)) * np.sqrt(np.maximum(1 - np.abs(smear) ** 2, 0) / alive.sum())
        rows += shares * np.fft.irfft(np.fft.rfft(mean) * (smear - 1) + fresh, bins)
        rows = alive * delayed(rows, lags[axis]) + dirt.sum(axis=1 - axis) / np.sqrt(len(others))
        rows -= rows.min(axis=1, keepdims=True)
        changed.append(np.nan_to_num(np.rint(255 * rows / (rows.max(axis=1, keepdims=True) + 1e-6))).astype(np.float32))
    return replace(candidate, subints=changed[0], subbands=changed[1], snr=None)
