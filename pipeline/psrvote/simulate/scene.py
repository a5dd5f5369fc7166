"""One simulated candidate and its file: a pulsar, noise or interference, with whatever else lies in the same data."""

import math
import struct
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from psrvote import formats
from psrvote.arrays import Floats, Reals
from psrvote.candidate import DISPERSION, Candidate
from psrvote.formats import pfd
from psrvote.refining.matched_filter import find_pulse
from psrvote.refining.spectra import HARMONICS, harmonics_in
from psrvote.simulate import interference
from psrvote.simulate.chance import Chance, Spectra
from psrvote.simulate.fold import Folding, Observation, Signal, as_time_series, draw_observation, to_cube
from psrvote.simulate.pulsar import draw_pulsar, fold_pulsar
from psrvote.simulate.search import optimise, receiver_noise, rough_offsets, roughened, select_noise, turned
from psrvote.sky import format_position

_TELESCOPE = "simulated"
_TRIALS = 33  # Of each quantity that a .pfd says was searched.
_BASELINE = 1000.0
_SLOW_S = 0.5
_WILDEST_DM = 1e6  # What readers accept. Optimising a very slow fold in a narrow band can go further.

# How often each kind causes a false candidate, and how often each lies beside any candidate.
_CAUSES = {
    "noise": 30,
    "periodic": 27,
    "radar": 4,
    "leakage": 7,
    "red_noise": 26,
    "narrow_band": 12,
    "impulsive": 7,
    "noisy_channels": 4,
}
_BYSTANDERS = {"red_noise": 45, "periodic": 17, "impulsive": 12, "narrow_band": 11, "noisy_channels": 15}
_SNR_RANGES = {(5, 7.5): 10, (7.5, 10): 22, (10, 15): 25, (15, 30): 22, (30, 150): 17, (150, 3000): 8}
"""How often a pulsar's S/N lies in each range. The pulsars still to be found are faint."""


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
        write = _pfd_bytes if self.suffix == ".pfd" else phcx_bytes
        return write(self.cube, self.fold, self.position, self.mjd)

    def candidate(self) -> Candidate:
        """The candidate that a reader finds in that file, with the format's own quantisation."""
        return formats.parse(self.file_bytes(), f"simulated{self.suffix}")


def phcx_bytes(
    cube: Floats, fold: Folding, position: tuple[float, float], mjd: float, doppler: float = 0, accn: float = 0
) -> bytes:
    """An optimised section as PulsarHunter writes it: highest band first, each row stretched to a byte.

    `doppler` is the telescope's v/c towards the source, and `accn` the fold's acceleration in m/s².
    """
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
<TopoPeriod units='seconds'>{fold.period_s / (1 + doppler):.14f}</TopoPeriod>
<BaryPeriod units='seconds'>{fold.period_s:.14f}</BaryPeriod>
<Dm>{fold.dm:.6f}</Dm>{f"<Accn>{accn:.6f}</Accn>" if accn else ""}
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
    delayed = scipy.fft.irfft(scipy.fft.rfft(cube) * ramps, bins)
    stored = turned(delayed, np.tile(-shifts, (parts, 1))) + _BASELINE * live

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
    no_orbit = [0.0] * len(pfd.Orbit._fields)
    return b"".join(
        [
            struct.pack("<" + pfd.COUNTS_LAYOUT, *counts),
            *(struct.pack("<i", len(text)) + text for text in texts),
            struct.pack(pfd.POSITION_LAYOUT, *(text.encode() for text in format_position(*position))),
            struct.pack("<" + pfd.VALUES_LAYOUT, *setup, *best, *best, *folded_at, *no_orbit),
            *(np.ascontiguousarray(array, "<f8").data for array in arrays),
        ]
    )


def draw(seed: int, index: int, pulsar_share: float = 0.5, snr: float | None = None) -> Simulated:
    """Candidate number `index` of the survey that `seed` names. No candidate depends on another.

    If it is a pulsar, `snr` overrides the S/N that it would have drawn.
    """
    chance = Chance(seed, index)
    is_pulsar = chance.happens(pulsar_share)
    observation = draw_observation(chance)
    # Dedispersed time series have one sub-band, and some archives one sub-integration. More pulsars come
    # that way, so that the nets learn to give the benefit of the doubt where evidence is missing.
    doubt = 3 if is_pulsar else 1
    summed_axes = chance.pick({(): 80, (1,): 6 * doubt, (0,): doubt, (0, 1): doubt / 4})
    if summed_axes == (1,):
        observation = as_time_series(chance, observation, by_ffa=chance.happens(0.35))
    live = _unzapped_cells(chance, observation)
    suffix = chance.pick({".phcx.gz": 5, ".phcx": 1, ".pfd": 4})
    if is_pulsar:
        fold, cube, truth = _pulsar(chance, observation, live, snr)
    else:
        fold, cube, truth = _non_pulsar(chance, observation, live, is_series=summed_axes == (1,))
    only_panels = suffix != ".pfd" or bool(summed_axes)
    if chance.happens(0.25) and not summed_axes:
        fold, cube = _rough(chance, fold, cube, truth, only_panels)
    elif chance.happens(0.15) and not summed_axes:
        interference.soil(chance, fold, cube, only_panels)
    bandpass = np.exp(chance.normal(0, 0.1, (observation.bands, 1))).astype(np.float32)
    cube = cube * bandpass
    if summed_axes:
        cube = cube.sum(axis=summed_axes, keepdims=True)
    observation = replace(observation, parts=cube.shape[0], bands=cube.shape[1])
    return Simulated(
        truth=truth,
        cube=cube,
        fold=Folding(observation, fold.period_s, min(max(fold.dm, -_WILDEST_DM), _WILDEST_DM)),
        suffix=suffix,
        position=(chance.uniform(0, 360), math.degrees(math.asin(chance.uniform(-1, 1)))),
        mjd=chance.uniform(55_000, 61_000),
    )


def _pulsar(chance: Chance, observation: Observation, live: Reals, snr: float | None) -> tuple[Folding, Floats, Truth]:
    pulsar = draw_pulsar(chance, observation)
    fold, signal = fold_pulsar(chance, observation, pulsar)
    others = _bystanders(chance, fold, live)
    if chance.happens(0.12):
        signal = _zero_dm_filtered(fold, signal)
    signal = signal.times(live)

    # S/N counts the interference as noise, so that a pulsar is never buried beyond all recognition.
    snr = snr or chance.log_uniform(*chance.pick(_SNR_RANGES))
    clutter = sum((_clutter(other) for other in others), np.zeros(len(fold.orders)))
    for baseline in _baseline(chance, fold, live):
        # Searches take out red noise, and so find slow pulsars that it hides in their folds.
        others.append(baseline)
        clutter += _clutter(baseline) * chance.log_uniform(0.3, 1)
    profile = signal.profile() / math.sqrt(live.mean())
    gain = snr / (boxcar_snr(profile, fold.noise_power + clutter, observation.bins) + 1e-15)
    cube = _observed(chance, fold, [signal.times(gain), *others], live, selected=False)
    # Where the interference is the stronger, an optimiser would leave the pulsar for it.
    if np.linalg.norm(gain * profile) ** 2 > 3 * clutter.sum() and chance.happens(0.85) and not observation.by_ffa:
        optimised_fold, optimised_cube = optimise(chance, fold, cube)
        if optimised_fold.dm > 0.3 * pulsar.dm:
            fold, cube = optimised_fold, optimised_cube
    return fold, cube, Truth("pulsar", snr, pulsar.observed_width(observation), pulsar.period_s, pulsar.dm)


def _non_pulsar(
    chance: Chance, observation: Observation, live: Reals, is_series: bool
) -> tuple[Folding, Floats, Truth]:
    # A time series cannot tell steady interference from a pulsar, so it is noise that the nets must learn there.
    kind = chance.pick(_CAUSES | {"noise": 100} if is_series else _CAUSES)
    fold = _false_alarm(chance, observation, kind)
    if is_series and kind == "noise" and not observation.by_ffa and chance.happens(0.85):
        # A Fourier search's trials, and so its luckiest noise, are spread evenly in frequency.
        fold = replace(fold, period_s=1 / chance.uniform(1, chance.log_uniform(300, 1500)))
    signals = _bystanders(chance, fold, live)
    signals += _baseline(chance, fold, live)
    if kind != "noise":
        signals.append(interference.KINDS[kind](chance, fold, True).times(live))
    cube = _observed(chance, fold, signals, live, selected=kind == "noise" or chance.happens(0.25))
    if chance.happens(0.85) and not observation.by_ffa:
        fold, cube = optimise(chance, fold, cube)
    return fold, cube, Truth(kind)


def _rough(chance: Chance, fold: Folding, cube: Floats, truth: Truth, only_panels: bool) -> tuple[Folding, Floats]:
    """The fold made wrong by up to a turn, but no further than leaves a pulsar to be found."""
    offsets = rough_offsets(chance)
    if truth.snr and truth.duty_cycle and only_panels:
        # Each panel is smeared for good by the other's error.
        smear = min(abs(offsets[0]) + abs(offsets[1]), abs(offsets[2]))
        offsets *= min(truth.duty_cycle * max((truth.snr / 9) ** 2 - 1, 0.3) / (smear + 1e-9), 0.4 / (smear + 1e-9), 1)
    elif truth.snr:
        offsets *= min((truth.snr / 11) ** 4, 1)
    return roughened(fold, cube, offsets)


def _false_alarm(chance: Chance, observation: Observation, kind: str) -> Folding:
    """The period and DM at which a search stops for something that is no pulsar."""
    period = chance.log_uniform(0.0004, 3) if kind == "noise" else chance.log_uniform(0.001, 12)
    if kind in ("red_noise", "impulsive") and chance.happens(0.6):
        period = chance.log_uniform(0.3, 20)
    elif kind != "noise" and chance.happens(0.3):
        period = interference.near_mains(chance)
    elif kind in ("periodic", "leakage", "narrow_band") and period < 0.003 and chance.happens(0.4):
        period = interference.mains_harmonic(chance)
    if kind == "radar" or observation.by_ffa:
        period = chance.log_uniform(0.08 if observation.by_ffa else 0.02, min(15, observation.duration_s / 8))
    top_dm = chance.pick({1500: 4, 4500: 1}) * min(observation.centre_mhz / 1400, 1.5) ** 0.5
    dm = chance.pick({chance.uniform(0, top_dm): 1, chance.log_uniform(1, top_dm): 1})
    if kind in ("periodic", "red_noise", "impulsive") and chance.happens(0.55):
        # Undispersed signals are strongest where the sweep is under a turn.
        dm = min(dm, period / observation.sweep_s * chance.log_uniform(0.02, 6)) * chance.happens(0.9)
    if kind == "radar":
        # A search keeps the trial DM at which it is strongest, which noise moves only a little way from zero.
        dm = min(chance.log_uniform(0.3, 20), 0.03 * period / observation.sweep_s) * chance.happens(0.6)
    return Folding(observation, period, dm)


def _bystanders(chance: Chance, fold: Folding, live: Reals) -> list[Signal]:
    """Interference that lies in the same data, and did not cause the candidate."""
    kinds = [chance.pick(_BYSTANDERS) for _ in range(chance.pick({0: 48, 1: 32, 2: 14, 3: 6}))]
    return [interference.KINDS[kind](chance, fold, False).times(live) for kind in kinds]


def _baseline(chance: Chance, fold: Folding, live: Reals) -> list[Signal]:
    """The red noise that often lies under a slow fold, if there is any."""
    if fold.period_s < _SLOW_S or not chance.happens(0.3):
        return []
    return [interference.red_noise(chance, fold, False).times(live * chance.log_uniform(0.3, 1))]


def _clutter(signal: Signal) -> Reals:
    """A signal's power in each harmonic of the profile: what it leaves there, or would by chance."""
    return np.maximum((np.abs(signal.subints()) ** 2).mean(axis=0), np.abs(signal.profile()) ** 2)


def boxcar_snr(profile: Spectra, noise_power: Reals, bins: int) -> float:
    """The S/N that a survey would quote: that of the best boxcar."""
    count = harmonics_in(bins)
    spectrum, weights = np.zeros((2, HARMONICS), np.float32), np.zeros(HARMONICS, np.float32)
    spectrum[:, :count] = profile[:count].real, profile[:count].imag
    weights[:count] = 2 / noise_power[:count]
    return find_pulse(spectrum.ravel(), weights, 1).snr


def _observed(chance: Chance, fold: Folding, signals: list[Signal], live: Reals, selected: bool) -> Floats:
    """The cube of these signals and the receiver's noise, which may be `selected` as a search's luckiest."""
    noise = receiver_noise(chance, fold)
    if selected:
        select_noise(chance, fold, noise)
    return to_cube(fold, noise, signals) * live[:, :, None].astype(np.float32)


def _unzapped_cells(chance: Chance, observation: Observation) -> Reals:
    """1 for each cell that a mask has left, 0 for the others."""
    parts, bands = observation.parts, observation.bands
    live = np.ones((parts, bands))
    if chance.happens(0.45) and bands > 4:
        live[:, chance.stretch(bands, chance.uniform(0.03, 0.25))] = 0
        shuffled = chance.permutation(bands)
        scattered = chance.happens(0.4) * chance.integers(bands // 4)
        live[:, shuffled[:scattered]] = 0
    if chance.happens(0.12):
        live[chance.stretch(parts, chance.log_uniform(0.01, 0.3))] = 0
    if chance.happens(0.15):
        live *= chance.random((parts, bands)) > chance.uniform(0, 0.15)
    return live


def _zero_dm_filtered(fold: Folding, signal: Signal) -> Signal:
    """The signal once the mean over the band has been taken from each sample, which digs a trough beside a pulse."""
    track, weights = fold.dispersed(0), signal.gains.mean(axis=0)[:, None] + 0.05
    in_band = signal.in_band - track * (weights * signal.in_band * track.conj()).mean(axis=0) / weights
    # A search cannot find a pulsar that the filter has all but removed.
    survives = np.linalg.norm(in_band) ** 2 > np.linalg.norm(signal.in_band) ** 2 / 2
    return replace(signal, in_band=in_band) if survives else signal
