"""A simulated candidate, what is known of it, and its PHCX or .pfd file."""

import struct
from dataclasses import dataclass, field

import numpy as np
from scipy import fft

from psrvote import formats
from psrvote.arrays import Floats
from psrvote.candidate import DISPERSION, Candidate
from psrvote.formats import pfd
from psrvote.simulate.fold import Folding
from psrvote.simulate.search import turned
from psrvote.sky import format_position

_TELESCOPE = "simulated"
_TRIALS = 33  # Of each quantity that a .pfd says was searched.
_BASELINE = 1000.0


@dataclass(frozen=True)
class Truth:
    """What was put in. Only a pulsar has the numbers."""

    kind: str
    """`pulsar`, `noise`, or the kind of interference that caused the candidate."""

    snr: float | None = None
    """The best boxcar's S/N in the profile, on average, with any interference counted as noise."""

    duty_cycle: float | None = None
    """The main component's width, with scattering and smearing."""

    period_s: float | None = None
    dm: float | None = None

    @property
    def is_pulsar(self) -> bool:
        return self.kind == "pulsar"


@dataclass(frozen=True)
class Simulated:
    truth: Truth

    cube: Floats = field(repr=False)
    """Sub-integrations × sub-bands × phase bins, aligned and dedispersed."""

    fold: Folding
    suffix: str
    """The format that it is written in."""

    position: tuple[float, float]
    mjd: float

    def file_bytes(self) -> bytes:
        """The file that `suffix` names, before any compression."""
        write = _pfd_bytes if self.suffix == ".pfd" else _phcx_bytes
        return write(self.cube, self.fold, self.position, self.mjd)

    def candidate(self) -> Candidate:
        """The candidate that a reader finds in that file, with the format's own quantisation."""
        return formats.parse(self.file_bytes(), f"simulated{self.suffix}")


def _phcx_bytes(cube: Floats, fold: Folding, position: tuple[float, float], mjd: float) -> bytes:
    """An optimised section as PulsarHunter writes it: highest band first, each row stretched to a byte."""
    observation = fold.observation
    subints, subbands = cube.sum(axis=1), cube.sum(axis=0)
    profile = subints.sum(axis=0, keepdims=True)
    return f"""<?xml version='1.0'?>
<phcf>
<head>
<Telescope>{_TELESCOPE}</Telescope>
<Coordinate>
<RA units='degrees'>{position[0]:.6f}</RA>
<Dec units='degrees'>{position[1]:.6f}</Dec>
</Coordinate>
<CentreFreq units='MHz'>{observation.centre_mhz:.6f}</CentreFreq>
<BandWidth units='MHz'>{-observation.bandwidth_mhz:.6f}</BandWidth>
<MjdStart>{mjd:.6f}</MjdStart>
<ObservationLength units='seconds'>{observation.duration_s:.6f}</ObservationLength>
</head>
<Section name='FFT-pdmpd'>
<BestValues>
<TopoPeriod units='seconds'>{fold.period_s:.14f}</TopoPeriod>
<BaryPeriod units='seconds'>{fold.period_s:.14f}</BaryPeriod>
<Dm>{fold.dm:.6f}</Dm>
</BestValues>
{_hex_block("SubIntegrations", subints)}
{_hex_block("SubBands", subbands[::-1])}
{_hex_block("Profile", profile)}
</Section>
</phcf>
""".encode()


def stretched_to_bytes(rows: Floats) -> Floats:
    """The rows, each stretched from 0 to 255 as PHCX holds them."""
    raised = rows - rows.min(axis=1, keepdims=True)
    return np.rint(255 * raised / np.maximum(raised.max(axis=1, keepdims=True), 1e-30)).astype(np.float32)


def _hex_block(name: str, rows: Floats) -> str:
    digits = stretched_to_bytes(rows).astype(np.uint8).tobytes().hex("\n", -40).upper()
    size = f"nBins='{rows.shape[1]}'"
    if name != "Profile":
        size += f" nSub='{len(rows)}'"
    return f"<{name} {size} format='02X' min='0' max='1'>\n{digits}\n</{name}>"


def _pfd_bytes(cube: Floats, fold: Folding, position: tuple[float, float], mjd: float) -> bytes:
    """A fold as prepfold stores it: on a baseline, and with the delays between sub-bands still in it."""
    observation, (parts, bands, bins) = fold.observation, cube.shape
    channel_mhz = observation.bandwidth_mhz / observation.channels
    lowest_mhz = observation.centre_mhz - (observation.bandwidth_mhz - channel_mhz) / 2
    tops_mhz = lowest_mhz + channel_mhz * (observation.channels // bands * np.arange(1, bands + 1) - 1)
    bins_per_dm = bins / fold.period_s * DISPERSION * (tops_mhz**-2 - tops_mhz[-1] ** -2)
    shifts = np.floor(fold.dm * bins_per_dm + 0.5).astype(np.int64)
    live = cube.any(axis=2, keepdims=True)
    fractions = (fold.dm * bins_per_dm - shifts) / bins
    ramps = np.exp(-2j * np.pi * np.outer(fractions, np.arange(bins // 2 + 1))).astype(np.complex64)
    if bins % 2 == 0:
        ramps[:, -1] = 1  # The Nyquist term has no phase to turn.
    stored = turned(fft.irfft(fft.rfft(cube) * ramps, bins), np.tile(-shifts, (parts, 1))) + _BASELINE * live

    steps = np.arange(_TRIALS) - _TRIALS // 2
    trial_dms = fold.dm + steps * bins / _TRIALS / bins_per_dm[0] if bands > 1 else np.empty(0)
    trial_periods = fold.period_s * (1 + steps * fold.period_s / bins / observation.duration_s)
    trial_derivatives = steps * 2 * (fold.period_s / observation.duration_s) ** 2 / bins
    samples = observation.duration_s / observation.sample_time_s / parts
    per_sample = bins / samples
    # For each cell: its samples' count, mean and variance; its bins' count, mean and variance; and its reduced χ².
    statistics = live * np.array([0, _BASELINE * per_sample, per_sample, 0, _BASELINE, 1, 1])
    statistics += [samples, 0, 0, bins, 0, 0, 0]

    counts = (len(trial_dms), _TRIALS, _TRIALS, bands, parts, bins, observation.channels, 1, 1, 1, 1, 1)
    texts = (b"none", b"candidate", _TELESCOPE.encode(), b"none")
    setup = (observation.sample_time_s, 0, 1, mjd, mjd, 0, lowest_mhz, channel_mhz, fold.dm)
    best, folded_at = (0, fold.period_s, 0, 0), (0, 1 / fold.period_s, 0, 0)
    arrays = (trial_dms, trial_periods, trial_derivatives, stored, statistics)
    return b"".join(
        [
            struct.pack("<" + pfd.COUNTS_LAYOUT, *counts),
            *(struct.pack("<i", len(text)) + text for text in texts),
            struct.pack(pfd.POSITION_LAYOUT, *(text.encode() for text in format_position(*position))),
            struct.pack("<" + pfd.VALUES_LAYOUT, *setup, *best, *best, *folded_at),
            *(np.ascontiguousarray(array, "<f8").data for array in arrays),
        ]
    )
