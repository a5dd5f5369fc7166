"""Pulsars, as the interstellar medium and a search leave them."""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np

from psrvote.arrays import Reals
from psrvote.simulate.chance import Chance, Spectra
from psrvote.simulate.fold import Folding, Observation, Signal, gaussian
from psrvote.simulate.interference import near_mains

# A search folds at multiple/divisor times the true period.
_HARMONICS = {(1, 1): 86, (1, 2): 3, (1, 3): 1, (2, 1): 3, (3, 1): 1.5, (3, 2): 1, (2, 3): 0.7}


@dataclass(frozen=True)
class Pulsar:
    period_s: float
    dm: float
    duty_cycle: float
    """Full width at half maximum of the main component, as emitted."""

    scattering_s: float
    """The scattering time at the centre of the band."""

    def broadening(self, observation: Observation) -> float:
        """The share of a turn over which scattering, smearing and sampling spread a pulse."""
        smearing = self.dm * observation.smearing_s(observation.bandwidth_mhz / observation.channels)
        spread = math.hypot(self.scattering_s, smearing[observation.bands // 2], observation.sample_time_s)
        return spread / self.period_s

    def observed_width(self, observation: Observation) -> float:
        """The main component's width in turns, once it has been broadened."""
        return math.hypot(self.duty_cycle, self.broadening(observation))


def draw_pulsar(chance: Chance, observation: Observation, period_s: float | None = None) -> Pulsar:
    """A pulsar from the Galaxy's population, among those whose pulse this observation leaves standing."""
    kind = chance.pick({"ordinary": 46, "millisecond": 0 if observation.by_ffa else 30, "young": 10, "slow": 14})
    # The unusual ones are the valuable ones, so there are far more of them here than on the sky.
    nearby = chance.happens(0.17 if kind in ("ordinary", "slow") else 0.04)
    wide = chance.happens(0.15 if kind == "millisecond" else 0.04)
    for attempt in count():
        period = {
            "ordinary": chance.around(0.6, 0.36),
            "millisecond": 0.001 + chance.around(0.003, 0.35),
            "young": chance.log_uniform(0.015, 0.2),
            "slow": chance.log_uniform(3, min(150, observation.duration_s / 5)),
        }[kind]
        if kind == "young" and chance.happens(0.1):
            period = near_mains(chance)
        if period_s:
            period = period_s
            kind = "millisecond" if period_s < 0.03 else "ordinary"
        # Low frequencies and short periods see the nearby sky.
        typical_dm = (110 if kind == "millisecond" else 140) * min(observation.centre_mhz / 1400, 1.5) ** 0.5
        dm = float(np.clip(chance.around(typical_dm, 0.48), 2 + chance.random(), 2000 + 500 * chance.random()))
        duty = min(chance.around(0.025 * period ** (-0.25 if period < 1 else -0.45), 0.3), chance.uniform(0.2, 0.4))
        if nearby:
            dm = chance.log_uniform(1.5, 8)
        duty = chance.uniform(0.2, 0.5) if wide else max(duty, 0.002)
        pulsar = Pulsar(period, dm, duty, scattering_at(chance, observation, dm))
        if pulsar.broadening(observation) < chance.uniform(0.15, 0.55) + attempt / 1000:
            break
    return pulsar


def scattering_at(chance: Chance, observation: Observation, dm: float) -> float:
    """A scattering time in seconds, by the relation of Bhat et al. (2004), with its scatter."""
    x = math.log10(max(dm, 1))  # The relation would rise again below a DM of 1.
    scattering_ms = 10 ** (-6.46 + 0.154 * x + 1.07 * x * x) * (observation.centre_mhz / 1000) ** -3.86
    return chance.around(scattering_ms / 1000, 0.8)


def fold_pulsar(
    chance: Chance, observation: Observation, pulsar: Pulsar, harmonics: bool = True, variable: bool = True
) -> tuple[Folding, Signal]:
    """A search's fold of this pulsar, which is never at quite its period and DM."""
    multiple, divisor = chance.pick(_HARMONICS | {(int(chance.integers(4, 14)), int(chance.integers(1, 4))): 3})
    width = max(pulsar.observed_width(observation), multiple / observation.bins)
    if not harmonics or width * divisor > 0.45 or 5 * multiple > observation.bins or pulsar.period_s < 0.001 * divisor:
        multiple = divisor = 1
    dm_error = chance.normal() * chance.log_uniform(0.05, 0.8) * width * pulsar.period_s / observation.sweep_s
    dm = pulsar.dm + float(np.clip(dm_error, -0.5 * pulsar.dm, pulsar.dm))
    fold = Folding(observation, pulsar.period_s * multiple / divisor, dm)

    # The pulsar's own harmonic at each of the fold's; only whole ones exist.
    orders = fold.orders * divisor / multiple
    shape = emitted(chance, observation, pulsar, orders) * (orders % 1 == 0)
    in_band = shape * _propagated(observation, pulsar, orders) * fold.dispersed(pulsar.dm) * fold.sampling
    drift = chance.normal() * chance.log_uniform(0.06, 1.2) * width / multiple
    lags, timing_errors = drift * observation.times / 2, _timing_errors(chance, observation, pulsar)
    if variable:
        lags += timing_errors * width / multiple
    in_time = fold.delayed(chance.random() + lags)
    gains = np.outer(_brightness(chance, observation, pulsar), _spectrum(chance, observation))
    gains *= _scintles(chance, observation, pulsar)
    return fold.drifted(drift), Signal(in_time, in_band, gains if variable else np.ones_like(gains))


def emitted(chance: Chance, observation: Observation, pulsar: Pulsar, orders: Reals) -> Spectra:
    """Gaussian components, which widen and change their balance across the band."""
    duty, relative = pulsar.duty_cycle, observation.frequencies_mhz[:, None] / observation.centre_mhz
    components = [(1.0, 0.0, duty)]
    for _ in range(chance.pick({0: 40, 1: 30, 2: 17, 3: 8, 5: 5})):
        offset = chance.normal() * duty * chance.uniform(0.8, 2.2)
        components.append((chance.log_uniform(0.12, 1), offset, duty * chance.around(1, 0.22)))
    if chance.happens(0.35 if pulsar.period_s < 0.1 else 0.06):
        components.append((chance.log_uniform(0.1, 1), chance.normal(0.5, 0.08), duty * chance.around(1, 0.2)))
    spectrum = np.zeros((observation.bands, len(orders)), complex)
    for height, offset, width in components:
        component = gaussian(width * orders) * np.exp(-2j * np.pi * orders * offset)
        spectrum += height * width * relative ** chance.normal(0, 0.5) * component
    return spectrum / duty


def _propagated(observation: Observation, pulsar: Pulsar, orders: Reals) -> Spectra:
    """A scattering tail and the smearing within a channel."""
    tail = pulsar.scattering_s * (observation.frequencies_mhz / observation.centre_mhz) ** -4
    smear = pulsar.dm * observation.smearing_s(observation.bandwidth_mhz / observation.channels)
    spin = orders / pulsar.period_s
    return np.sinc(np.outer(smear, spin)) / (1 + 2j * np.pi * np.outer(tail, spin))


def _timing_errors(chance: Chance, observation: Observation, pulsar: Pulsar) -> Reals:
    """Each sub-integration's lag in pulse widths: acceleration, an orbit and jitter."""
    t = observation.times
    lags = np.zeros(len(t))
    if chance.happens(0.3 if pulsar.period_s < 0.1 else 0.04):
        lags += chance.normal() * chance.log_uniform(0.2, 2) * (t**2 - 1 / 3)
        lags += chance.happens(0.4) * chance.normal() * chance.log_uniform(0.2, 2) * (t**3 - 0.6 * t)
    return lags + chance.normal(0, 0.4, len(t)) / math.sqrt(_pulses_in_part(observation, pulsar))


def _brightness(chance: Chance, observation: Observation, pulsar: Pulsar) -> Reals:
    """Each sub-integration's strength: erratic pulses, slow changes, nulls, eclipses and a drifting beam."""
    parts = observation.parts
    steadiness = _pulses_in_part(observation, pulsar) / chance.log_uniform(0.4, 4) ** 2
    brightness = chance.gamma(max(steadiness, 0.7), size=parts)
    brightness *= np.exp(chance.log_uniform(0.02, 0.5) * chance.wobble(parts, chance.log_uniform(1, parts)))
    match chance.pick({"steady": 75, "nulling": 7, "intermittent": 8, "eclipsed": 7, "drifting": 3}):
        case "intermittent":
            brightness *= chance.stretch(parts, max(chance.log_uniform(0.06, 0.4), 2 / parts))
        case "nulling":
            activity = chance.wobble(parts, chance.log_uniform(0.5, parts / 5))
            brightness *= activity >= np.quantile(activity, chance.uniform(0.1, 0.65))
        case "eclipsed":
            brightness *= ~chance.stretch(parts, chance.uniform(0.1, 0.65))
        case "drifting":
            brightness *= np.exp(-(((observation.times - chance.uniform(-1, 1)) / chance.uniform(0.6, 2)) ** 2))
    return brightness / brightness.mean() if brightness.any() else np.ones(parts)


def _spectrum(chance: Chance, observation: Observation) -> Reals:
    """Each sub-band's strength against its noise. Away from its axis, a beam steepens the spectrum."""
    index = chance.normal(-1, 1.5) - chance.happens(0.15) * chance.exponential(6)
    spectrum = (observation.frequencies_mhz / observation.centre_mhz) ** index
    spectrum *= np.exp(chance.log_uniform(0.05, 0.6) * chance.wobble(observation.bands, observation.bands / 5))
    return spectrum / spectrum.mean()


def _scintles(chance: Chance, observation: Observation, pulsar: Pulsar) -> Reals:
    """Diffractive scintillation, whose bandwidth is the inverse of the scattering time."""
    parts, bands = observation.parts, observation.bands
    bandwidth_mhz = chance.around(1e-6 / (2 * np.pi * pulsar.scattering_s), 0.4)
    scale = bandwidth_mhz / observation.bandwidth_mhz * bands
    in_band = chance.smoother(bands, float(np.clip(scale, 0.5, bands)))
    in_time = chance.smoother(parts, parts * chance.log_uniform(0.1, 3))
    field = in_time @ chance.phasors(in_time.shape[1], in_band.shape[1]) @ in_band.T
    depth = min(math.sqrt(2 * scale), 0.95)
    return 1 - depth + depth * np.abs(field) ** 2


def _pulses_in_part(observation: Observation, pulsar: Pulsar) -> float:
    return max(observation.duration_s / observation.parts / pulsar.period_s, 1)
