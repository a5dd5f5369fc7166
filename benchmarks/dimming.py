"""The selection function that injections give, beside that of real pulsars dimmed with real noise.

Both go into the folds of the same real non-pulsars. A real pulsar's data are added at a small gain, so that
little of its own noise comes along. Its gain is set as an injection's is, by refining a bright copy.
"""

import csv

import numpy as np
from scipy.signal import resample

import psrvote
from common import REAL_DATA, real_pulsars
from psrvote.simulate.chance import Chance
from psrvote.simulate.fold import Folding
from psrvote.simulate.injection.host import Background, observation_of
from psrvote.simulate.injection.trials import Injector, Population

TRIALS = 400
BRIGHT_SNR = 90  # In a fainter one's bright copy, its own noise would spoil the measure of its gain.


def in_shape(values, shape):
    """Rows are repeated or dropped, and bins resampled."""
    for axis, rows in enumerate(shape[:-1]):
        values = values.take(np.arange(rows) * values.shape[axis] // rows, axis)
    values = resample(values, shape[-1], axis=-1)
    return (values - values.mean(axis=-1, keepdims=True)).astype(np.float32)


def off_pulse_units(panel):
    """A PHCX's rows have each been stretched to fill a byte."""
    quiet = panel[:, np.argsort(panel.sum(axis=0))[: 2 * panel.shape[1] // 3]].std(axis=1, keepdims=True)
    return panel / np.where(quiet > 0, quiet, np.inf)


def dimmed(pulsar, host, snr, chance):
    fold = Folding(observation_of(host, None, 6.4e-5), pulsar.period_s, pulsar.dm)
    noise = Background.of(host, fold, chance)
    if pulsar.cube:
        spread = np.sqrt(np.median(pulsar.cube.variances, axis=0))[:, None]
        signal = [in_shape(pulsar.cube.profiles / np.where(spread > 0, spread, np.inf), noise.cells.shape)]
        signal[0] *= noise.gains[:, :, None]
    else:
        panels = zip((pulsar.subints, pulsar.subbands), (host.subints, host.subbands), strict=True)
        signal = [in_shape(off_pulse_units(own), other.shape)[:, None] for own, other in panels]
        # Both panels are sums over one cube, so they have one profile.
        strengths = [each.sum(axis=0).std() / len(each) ** 0.5 for each in signal]
        signal[1] *= strengths[0] / strengths[1]
    return noise.with_signal(signal, snr / noise.snr_of(signal), fold)


def alike(pulsar, snr):
    return Population(snr=snr, period_s=pulsar.period_s, dm=pulsar.dm, duty_cycle=pulsar.duty_cycle, harmonics=False)


def main():
    with (REAL_DATA / "candidates" / "labels.csv").open() as file:
        others = [REAL_DATA / "candidates" / row["path"] for row in csv.DictReader(file) if row["label"] == "0"]
    model = psrvote.load_model()
    print("Per cent with ten votes, and with any\n")
    print("| Noise | S/N | Real pulsars | Injections like them | Default injections |\n|---|--:|--:|--:|--:|")
    for survey, ending, of_noise in ("HTRU", ".gz", "htru-beam"), ("LOTAAS", ".pfd", "lotaas"):
        hosts = [psrvote.read(path) for path in others if path.parent.name == of_noise]
        read = (psrvote.read(path) for path in real_pulsars() if path.suffix == ending)
        pulsars = [(each, refined) for each in read if (refined := psrvote.refine(each)).snr > BRIGHT_SNR]
        for snr in range(7, 13):
            trials = []
            for number in range(TRIALS):
                (pulsar, refined), host = pulsars[number % len(pulsars)], hosts[Chance(number).integers(len(hosts))]
                injectors = Injector(alike(refined, snr), snr), Injector(Population(snr=snr), snr)
                made = [
                    dimmed(pulsar, host, snr, Chance(snr, number)),
                    *(each.inject(host, number)[0] for each in injectors),
                ]
                trials.append(model.vote(psrvote.score(made)).votes)
            cells = (
                f"{100 * np.mean(votes == 10):.0f}, {100 * np.mean(votes > 0):.0f}" for votes in np.array(trials).T
            )
            print(f"| {survey}, {len(pulsars)} pulsars | {snr} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
