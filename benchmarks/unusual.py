"""Unusual pulsars at S/N 20, injected into real L-band noise from Effelsberg: how many get a vote."""

import argparse
from dataclasses import dataclass, replace

import numpy as np

import psrvote
from common import REAL_DATA
from psrvote.cube import Cube
from psrvote.inputs import read_candidates

SNR, EACH_HOST = 20, 10


@dataclass(frozen=True)
class Pulsar:
    period_s: float
    dm: float
    duty_cycle: float = 0.05

    on: float = 1.0
    """The share of the time for which it shines, in one stretch that may wrap round the observation's ends."""


PULSARS = {
    "Ordinary: 0.5 s, DM 100": Pulsar(0.5, 100),
    "Nearby: 1 s, DM 3": Pulsar(1.0137, 3, 0.03),
    "Nearby and slow: 8.5 s, DM 3.3": Pulsar(8.51, 3.3, 0.015),
    "Very slow: 23.5 s, DM 45": Pulsar(23.535, 45, 0.015),
    "Very slow: 76 s, DM 52": Pulsar(75.886, 52, 0.015),
    "Intermittent: 0.8 s, on for a quarter": Pulsar(0.813, 60, on=0.25),
    "Intermittent: 0.8 s, on for a tenth": Pulsar(0.813, 60, on=0.1),
    "Eclipsed for half: 2.3 ms": Pulsar(0.0023, 40, 0.15, on=0.5),
    "Very wide: 0.7 s, 40 %": Pulsar(0.713, 150, 0.4),
    "Very wide: 3.1 ms, 50 %": Pulsar(0.0031, 60, 0.5),
}


def injected(host, pulsar, rng):
    """The host's noise and interference, as if it had been folded at the pulsar's period and DM."""
    parts, bands, bins = host.cube.profiles.shape
    offsets = (np.arange(8 * bins) / (8 * bins) - rng.random() + 0.5) % 1 - 0.5
    pulse = np.exp(-4 * np.log(2) * (offsets / pulsar.duty_cycle) ** 2).reshape(bins, 8).mean(axis=1)
    pulse -= pulse.mean()
    lit = np.roll(np.arange(parts) < pulsar.on * parts, rng.integers(parts))[:, None] * (host.cube.variances > 0)
    # Rows scatter as the noise does, in each harmonic, whatever the correlation of neighbouring bins.
    noise = np.sum(np.abs(np.fft.rfft(host.subints - host.subints.mean(axis=0))[:, 1:]) ** 2, axis=0)
    power = np.abs(np.fft.rfft(pulse)[1:]) ** 2
    height = SNR * np.sqrt(np.sum(power * noise) / 2) / np.sum(power) / lit.sum()
    profiles = host.cube.profiles + np.float32(height * lit[:, :, None] * pulse)
    cube = Cube.aligned(profiles, np.zeros(parts), np.zeros(bands))
    folded = {"subints": cube.subints, "subbands": cube.subbands, "profile": cube.profile, "cube": cube}
    return replace(host, period_s=pulsar.period_s, dm=pulsar.dm, p_dot=0.0, duration_s=1500.0, **folded)


def injections():
    hosts = [host for _, host in read_candidates([REAL_DATA / "effelsberg.tar.xz"])]
    rng = np.random.default_rng(0)
    for name, pulsar in PULSARS.items():
        yield name, [injected(host, pulsar, rng) for host in hosts for _ in range(EACH_HOST)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="the shipped committee by default")
    model = psrvote.load_model(parser.parse_args().model)
    print(f"| Pulsar | Count | Any vote, % | {model.size} votes, % |\n|---|--:|--:|--:|")
    for name, candidates in injections():
        votes = model.vote(psrvote.score(candidates)).votes
        print(f"| {name} | {len(votes)} | {100 * np.mean(votes > 0):.0f} | {100 * np.mean(votes == model.size):.0f} |")


if __name__ == "__main__":
    main()
