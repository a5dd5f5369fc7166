"""Choosing pulsars, and hosts among a run's candidates, and scoring what is injected."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pydantic import Field

from psrvote.candidate import Candidate
from psrvote.columns import as_array, as_column, with_columns
from psrvote.config import Settings, range_within
from psrvote.errors import UsageError
from psrvote.inputs.files import Fault, explain
from psrvote.run import Run
from psrvote.scores import PHYSICAL
from psrvote.scores.examining import refine
from psrvote.simulate.chance import Chance
from psrvote.simulate.fold import Observation
from psrvote.simulate.injection.host import Background, observation_of
from psrvote.simulate.pulsar import Pulsar, draw_pulsar, fold_pulsar, scattering_at
from psrvote.simulate.search import off_by, rough_offsets
from psrvote.store.candidates import Store
from psrvote.store.record import CANDIDATES
from psrvote.store.reopening import in_tasks, reopen

TRUTH = ("true_snr", "true_period_s", "true_dm", "true_duty_cycle", "true_scattering_s")
FOUND = ("period_s", "dm", "snr")
SCHEMA = pa.schema(
    {
        "number": pa.int64(),
        **dict.fromkeys(TRUTH, pa.float64()),
        "host": pa.binary(),
        "host_id": pa.string(),
        **dict.fromkeys(FOUND, pa.float64()),
        "scores": pa.list_(pa.float32(), len(PHYSICAL.columns)),
    }
)


class Population(Settings):
    """Which pulsars are injected. configs/population.yaml explains each key."""

    snr: range_within(0.1, 1e4) = (5, 50)  # type: ignore[valid-type]
    period_s: range_within(5e-4, 1e3) | None = None  # type: ignore[valid-type]
    dm: range_within(0.01, 1e4) | None = None  # type: ignore[valid-type]
    duty_cycle: range_within(1e-3, 0.6) | None = None  # type: ignore[valid-type]
    scattering_s: range_within(1e-9, 10) | None = None  # type: ignore[valid-type]
    variable: bool = True
    harmonics: bool = True
    rough_share: float = Field(default=0, ge=0, le=1)
    channels: int | None = Field(default=None, ge=1, le=1 << 20)
    sample_time_s: float = Field(default=6.4e-5, gt=0, le=1)

    def draw(self, chance: Chance, observation: Observation) -> Pulsar:
        """One pulsar. What is not given suits what is: a fast one has a wide pulse, and a DM that leaves it sharp."""
        period = chance.log_uniform(*self.period_s) if self.period_s else None
        dm = chance.log_uniform(*self.dm) if self.dm else None
        pulsar = draw_pulsar(chance, observation, period)
        if dm is not None:
            pulsar = replace(pulsar, dm=dm, scattering_s=scattering_at(chance, observation, dm))
        if self.duty_cycle:
            pulsar = replace(pulsar, duty_cycle=chance.log_uniform(*self.duty_cycle))
        if self.scattering_s:
            pulsar = replace(pulsar, scattering_s=chance.log_uniform(*self.scattering_s))
        return pulsar


def draw_hosts(run: Run, count: int, seed: int) -> pa.Table:
    """The `number` of each injection, and the `row` and `id` of its host: a fold whose file the last command saw.

    Every such fold is as likely as any other, whatever its votes, and none comes twice until all have come.
    """
    is_unfit = run.store.array(CANDIDATES, "from_table") | run.store.array(CANDIDATES, "gone")
    rows = run.rows_in_path_order()
    if not len(rows := rows[~is_unfit[rows]]):
        raise UsageError(f"{run.path} has no folds to inject into: its candidates are rows of tables, or are gone")
    drawn = np.resize(np.random.default_rng(seed).choice(rows, min(count, len(rows)), False), count)
    return with_columns(run.read(["id", "path"], drawn), number=np.arange(count), row=drawn)


def in_injection_tasks(store: Store, hosts: pa.Table, workers: int) -> list[pa.Table]:
    return [hosts.take(places) for places in in_tasks(store, as_array(hosts["row"]), workers)]


@dataclass(frozen=True)
class Injector:
    """Each injection depends only on the seed, its number and its host."""

    population: Population
    seed: int

    def __call__(
        self, store: Store, hosts: pa.Table, alive: Callable[[], None] = lambda: None
    ) -> tuple[pa.Table, list[Fault]]:
        """The rows of `SCHEMA`, and the hosts that could not be read."""
        by_row, injections, faults = defaultdict(list), [], []
        for host in hosts.to_pylist():
            by_row[host["row"]].append(host)
        for row, found in reopen(store, np.array(list(by_row), np.int64), alive):
            if isinstance(found, Exception):
                faults.append((os.fsdecode(by_row[row][0]["path"]), explain(found)))
                continue
            for host in by_row[row]:
                injections.append(self._scored(found, host))
                alive()
        scores = np.array([injection.pop("scores") for injection in injections], np.float32)
        table = pa.Table.from_pylist(injections, SCHEMA.remove(len(SCHEMA) - 1))
        return table.append_column("scores", as_column(scores.reshape(-1, len(PHYSICAL.columns)))), faults

    def inject(self, host: Candidate, number: int) -> tuple[Candidate, tuple[float, ...]]:
        """The candidate, and its `TRUTH`."""
        chance, population = Chance(self.seed, number, 1), self.population
        observation = observation_of(host, population.channels, population.sample_time_s)
        pulsar, snr = population.draw(chance, observation), chance.log_uniform(*population.snr)
        fold, signal = fold_pulsar(chance, observation, pulsar, population.harmonics, population.variable)
        background = Background.of(host, fold, chance)
        shape = background.shape_of(signal)
        gain = snr / background.snr_of(shape)
        if chance.happens(population.rough_share):
            fold, in_time, in_band = off_by(fold, rough_offsets(chance))
            late = replace(
                signal, in_time=signal.in_time * fold.delayed(in_time), in_band=signal.in_band * fold.delayed(in_band)
            )
            shape = background.shape_of(late)
        duty_cycle = min(pulsar.observed_width(observation), 1)
        truth = snr, pulsar.period_s, pulsar.dm, duty_cycle, pulsar.scattering_s
        return background.with_signal(shape, gain, fold), truth

    def _scored(self, found: Candidate, host: dict) -> dict:
        injected, truth = self.inject(found, host["number"])
        refined = refine(injected)
        values = dict(zip(TRUTH, truth, strict=True)) | {name: getattr(refined, name) for name in FOUND}
        return values | {
            "number": host["number"],
            "host": host["path"],
            "host_id": host["id"],
            "scores": PHYSICAL.row(refined),
        }
