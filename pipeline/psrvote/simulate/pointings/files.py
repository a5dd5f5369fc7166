"""A simulated survey's detections as fold files, with a table of the truth and a catalogue."""

import csv
import math
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from isal import igzip

from psrvote.arrays import Floats
from psrvote.atomic import write_atomically
from psrvote.candidate import LIGHT_M_S
from psrvote.cores import on_cores
from psrvote.simulate import interference
from psrvote.simulate.chance import Chance
from psrvote.simulate.fold import Folding, Observation, Signal, to_cube
from psrvote.simulate.pointings.detections import detections_of
from psrvote.simulate.pointings.plan import SurveyPlan
from psrvote.simulate.pointings.schedule import FIRST_MJD, Schedule
from psrvote.simulate.pointings.sources import INTERFERENCE, NOISE
from psrvote.simulate.pulsar import Pulsar, emitted
from psrvote.simulate.scene import boxcar_snr, phcx_bytes
from psrvote.simulate.search import receiver_noise
from psrvote.simulate.survey import claim

_ROWS_IN_TASK = 100
_CATALOGUED = {
    "RAJD": "true_ra_deg",
    "DECJD": "true_dec_deg",
    "P0": "true_period_s",
    "P1": "true_p_dot",
    "DM": "true_dm",
    "PB": "true_orbit_days",
    "A1": "true_a1_s",
}


def write_detections(
    folder: str | os.PathLike[str], plan: SurveyPlan, seed: int = 0, workers: int | None = 1, folds: bool = True
) -> pa.Table:
    """Write a whole survey into a new or empty folder: its folds, truth.csv and catalogue.csv. Returns the truth."""
    folder, schedule = claim(folder), Schedule.draw(plan, Chance(seed, 0))
    truth = detections_of(schedule, seed)
    if folds:
        numbered = truth.append_column("number", pa.array(np.arange(len(truth))))
        tasks = (batch.to_pylist() for batch in numbered.to_batches(_ROWS_IN_TASK))
        written = on_cores(partial(_write_folds, folder, schedule, seed), tasks, workers)
        truth = truth.add_column(0, "path", pa.array([path for paths in written for path in paths], pa.string()))
    with write_atomically(folder / "truth.csv") as whole:
        pyarrow.csv.write_csv(truth, whole)
    if len(known := truth.filter(truth["known"])):
        _write_catalogue(folder / "catalogue.csv", known)
    return truth


def _write_folds(folder: Path, schedule: Schedule, seed: int, rows: list[dict[str, Any]]) -> list[str]:
    """Returns each file's path in the folder."""
    paths = []
    for row in rows:
        fold, cube = _fold(row, schedule.observation, seed)
        doppler, position = schedule.doppler[row["field"], row["day"]], (row["ra_deg"], row["dec_deg"])
        data = phcx_bytes(cube, fold, position, row["mjd"], doppler, row["acceleration_m_s2"])
        paths.append("folds/field{field:03}/day{day:02}/beam{beam:03}_{number:07}.phcx.gz".format(**row))
        (folder / paths[-1]).parent.mkdir(parents=True, exist_ok=True)
        (folder / paths[-1]).write_bytes(igzip.compress(data, mtime=0))
    return paths


def _fold(row: dict[str, Any], observation: Observation, seed: int) -> tuple[Folding, Floats]:
    """A fold at the row's measured values, whose profile has the row's S/N."""
    chance, fold = Chance(seed, row["number"], 2), Folding(observation, row["period_s"], row["dm"])
    own = Chance(seed, row["source"], 3)  # It gives a source the same shape in every fold.
    if row["kind"] == INTERFERENCE:
        signal = (interference.leakage if row["true_dm"] else interference.radar)(own, fold, True)
    elif row["kind"] == NOISE:
        # Noise that a search picked for its sum is a steady signal with random harmonics.
        shape = chance.phasors(len(fold.orders)) * (fold.orders <= 0.5 / row["duty_cycle"])
        signal = _steady(fold, np.tile(shape, (observation.bands, 1)), np.zeros(observation.parts))
    else:
        signal = _pulse(row, fold, own, chance.random())

    # The row's S/N has had its share of noise, so the fold's own must add nothing along the profile.
    noise = receiver_noise(chance, fold)
    signal = signal.times(1 / np.linalg.norm(signal.profile()))
    profile = signal.profile()
    along = profile[: noise.shape[2] - 1] / np.linalg.norm(profile[: noise.shape[2] - 1])
    noise[:, :, 1:] -= np.vdot(along, noise[:, :, 1:].mean(axis=(0, 1))).real * along
    gain = row["snr"] / boxcar_snr(profile, fold.noise_power, observation.bins)
    return fold, to_cube(fold, noise, [signal.times(gain)])


def _pulse(row: dict[str, Any], fold: Folding, own: Chance, phase: float) -> Signal:
    """A pulsar or a decoy."""
    observation = fold.observation
    orders = fold.orders * row["denominator"] / row["numerator"]
    pulsar = Pulsar(row["true_period_s"], row["true_dm"], row["true_duty_cycle"], scattering_s=0)
    in_band = emitted(own, observation, pulsar, orders) * (orders % 1 == 0) * fold.dispersed(pulsar.dm)
    times_s = observation.times * observation.duration_s / 2
    speeding = (row["true_acceleration_m_s2"] - row["acceleration_m_s2"]) / LIGHT_M_S
    late_s = (row["apparent_period_s"] / fold.period_s - 1) * times_s + speeding * times_s**2 / 2
    return _steady(fold, in_band, phase + late_s / fold.period_s)


def _steady(fold: Folding, in_band: np.ndarray, lags: np.ndarray) -> Signal:
    return Signal(fold.delayed(lags), in_band * fold.sampling, np.ones((len(lags), len(in_band))))


def _write_catalogue(path: Path, known: pa.Table) -> None:
    """One row for each of these detections' pulsars, with the ATNF's headings."""
    with path.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["PSRJ", "PEPOCH", "ASSOC", *_CATALOGUED])
        for row in known.take(np.unique(known["source"], return_index=True)[1]).to_pylist():
            values = ("" if math.isnan(row[name]) else f"{row[name]:.12e}" for name in _CATALOGUED.values())
            cluster = f"GC:Sim{row['field']}" if row["in_cluster"] else ""
            table.writerow([f"SIM{row['source']}", FIRST_MJD, cluster, *values])
