"""What a run has to teach a committee: its own candidates, and what is injected into them."""

import os
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
from loky import cpu_count

from psrvote.arrays import Flags, Floats, Integers, Reals
from psrvote.columns import as_array, with_columns
from psrvote.cores import on_cores
from psrvote.inputs.batch import in_jobs
from psrvote.labelled.reviewed import labels_in
from psrvote.nets import Committee
from psrvote.run import Run
from psrvote.scores.facts import FACTS
from psrvote.sifting.many_beams import pointings
from psrvote.sifting.signals import Signals
from psrvote.sifting.status import INTERFERENCE, KNOWN, PROBABLY_KNOWN
from psrvote.simulate.injection.population import Population
from psrvote.simulate.injection.trials import Injector, NoHosts, draw_hosts
from psrvote.store.record import CANDIDATES

_INJECTIONS, _MOST_HOSTS = 24_000, 8000
_POPULATION = Population(snr=(5.5, 40), rough_share=0.15)
_DECOY_SHARE = 0.35
_FIRST_SEED = 2**32  # Past any of `psrvote inject`, whose pulsars thus stay a fair test of the tuned committee.
_MOST_WITH_A_VOTE = _MOST_WITHOUT = 60_000
_FEWEST_POINTINGS = 4


class Role(IntEnum):
    """What is known of a row."""

    UNLABELLED = 0
    """A candidate of the survey, and so 999 times in 1,000 no pulsar."""

    NON_PULSAR = 1
    """By its label, or as one that is seen in many beams."""

    PULSAR = 2
    """By its label or by the catalogue."""

    PROMISING = 3
    """Every net votes for it, or for another of its group; or it may be known; or reviewers are in doubt."""

    INJECTED = 4

    DECOY = 5
    """Made as an injection is, but of interference or of nothing. Whatever betrays an injection betrays this too."""


@dataclass(frozen=True)
class SurveySample:
    scores: Floats
    roles: Integers

    stands_for: Reals
    """How many of the survey's candidates each does."""

    pointings: Integers
    """An injection has its host's."""

    @classmethod
    def of(
        cls, run: Run, start: Committee, seed: int, workers: int | None, injections: int = _INJECTIONS
    ) -> "SurveySample":
        injected = _injected(run, seed, workers, injections)
        known = _known_roles(run, labels := labels_in(run))
        rows, stands_for = _sampled_rows(run, list(labels), np.random.default_rng([seed, 3]))
        scores = as_array(run.store.read(CANDIDATES, ["scores"], rows)[0])[:, : len(start.columns)]
        usable = ~np.isnan(scores).any(axis=1)
        rows, stands_for, scores = rows[usable], stands_for[usable], scores[usable]
        otherwise = np.where(start.vote(scores).votes == start.size, Role.PROMISING, Role.UNLABELLED)
        roles = [known.get(row, role) for row, role in zip(rows.tolist(), otherwise.tolist(), strict=True)]
        return cls(
            scores=np.concatenate([scores, as_array(injected["scores"])[:, : len(start.columns)]]),
            roles=np.append(roles, np.where(as_array(injected["true_snr"]) > 0, Role.INJECTED, Role.DECOY)),
            stands_for=np.append(stands_for, np.ones(len(injected))),
            pointings=_pointings(run, np.append(rows, injected["row"])),
        )

    def describe(self) -> str:
        counts = np.bincount(self.roles, minlength=len(Role))
        return (
            f"{counts[: Role.INJECTED].sum():,} candidates in {len(np.unique(self.pointings)):,} pointings, and "
            f"{counts[Role.INJECTED]:,} injections. By labels and the catalogue, {counts[Role.PULSAR]:,} are pulsars "
            f"and {counts[Role.NON_PULSAR]:,} are not; {counts[Role.PROMISING]:,} may be, and are taught as neither"
        )

    def are(self, *roles: Role) -> Flags:
        return np.isin(self.roles, roles)


def _injected(run: Run, seed: int, workers: int | None, count: int) -> pa.Table:
    hosts = draw_hosts(run, count, seed, _MOST_HOSTS)
    injector, jobs = Injector(_POPULATION, _FIRST_SEED + seed, _DECOY_SHARE), in_jobs(hosts, workers or cpu_count())
    tables, faults = zip(*on_cores(injector, jobs, workers), strict=True)
    if 2 * len(table := pa.concat_tables(tables)) < count:
        path, why = next(fault for each in faults for fault in each)
        raise NoHosts(f"tuning injects pulsars into the run's files, and most cannot be read: {path} ({why})")
    return with_columns(table, row=as_array(hosts["row"])[np.argsort(hosts["number"])][as_array(table["number"])])


def _known_roles(run: Run, labels: dict[int, bool | None]) -> dict[int, Role]:
    """By row. A label prevails over the catalogue, and either speaks for a whole group."""
    sifting = run.sifting
    rows, groups = sifting.array("row"), sifting.group_numbers
    liked = np.isin(rows, [row for row, is_pulsar in labels.items() if is_pulsar is not False])
    liked |= (sifting.array("votes") == run.nets) | (sifting.array("group_days", 1) > 1)
    promising = liked | np.isin(groups, groups[liked & (groups > 0)]) | sifting.has_status(KNOWN, PROBABLY_KNOWN)
    roles = dict.fromkeys(rows[promising].tolist(), Role.PROMISING)
    roles |= dict.fromkeys(rows[sifting.has_status(INTERFERENCE)].tolist(), Role.NON_PULSAR)
    # A known pulsar's odd harmonics and faint sidelobes look like nothing that the nets should like.
    plain = sifting.securely_known() & (sifting.array("harmonic", "") == "1") & (sifting.array("snr") >= 8)
    roles |= dict.fromkeys(rows[plain].tolist(), Role.PULSAR)
    by_label = {True: Role.PULSAR, False: Role.NON_PULSAR, None: Role.PROMISING}
    return roles | {row: by_label[is_pulsar] for row, is_pulsar in labels.items()}


def _sampled_rows(run: Run, labelled: list[int], random: np.random.Generator) -> tuple[Integers, Reals]:
    """Those with a vote have the most to teach, and are few. Each row comes with how many it stands for."""
    has_vote = np.concatenate([chunk.votes() > 0 for chunk in run.blocks])
    strata = [(np.flatnonzero(has_vote), _MOST_WITH_A_VOTE), (np.flatnonzero(~has_vote), _MOST_WITHOUT)]
    weights = np.zeros(len(has_vote), np.float32)
    for rows, most in strata:
        weights[random.choice(rows, min(most, len(rows)), False)] = max(len(rows) / most, 1)
    weights[labelled] = 1
    return (rows := np.flatnonzero(weights)), weights[rows].astype(float)


def _pointings(run: Run, rows: Integers) -> Integers:
    """By start or position. Where files give too few of those, by folder, and failing that each stands alone."""
    table = run.store.read(CANDIDATES, ["path", *FACTS], rows)
    folders = [os.path.dirname(path) for path in table["path"].to_pylist()]  # noqa: PTH120
    by_folder = np.unique(np.array(folders, object), return_inverse=True)[1]
    by_header = pointings(Signals.from_columns(table).plausible())
    choices = np.where(by_header < 0, -1 - by_folder, by_header), by_folder
    return next((each for each in choices if len(np.unique(each)) >= _FEWEST_POINTINGS), rows)
