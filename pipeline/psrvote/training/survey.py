"""What a run has to teach a committee: its own candidates, and what is injected into them."""

from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import numpy as np
import pyarrow as pa

from psrvote.arrays import Flags, Floats, Integers, Reals
from psrvote.columns import as_array, with_columns
from psrvote.job import Workers
from psrvote.labelled.reviewed import labels_in
from psrvote.nets import Committee
from psrvote.run import Run
from psrvote.scores.facts import FACTS
from psrvote.sifting.many_beams import pointings
from psrvote.sifting.signals import Signals
from psrvote.sifting.status import INTERFERENCE, KNOWN, PROBABLY_KNOWN
from psrvote.simulate.injection.population import Population
from psrvote.simulate.injection.trials import Injector, NoHosts, draw_hosts, in_injection_tasks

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
        scores = as_array(run.read(["scores"], rows)[0])[:, : len(start.columns)]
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
    injector, cores = Injector(_POPULATION, _FIRST_SEED + seed, _DECOY_SHARE), Workers(workers)
    tasks = in_injection_tasks(run.store, hosts, cores.capacity)
    tables, faults = zip(*cores.map("inject", partial(injector, run.store), tasks), strict=True)
    table = pa.concat_tables(tables)
    if 2 * len(table) < count:
        path, why = next(fault for of_task in faults for fault in of_task)
        raise NoHosts(f"tuning injects pulsars into the run's files, and most cannot be read: {path} ({why})")
    table = with_columns(table, row=hosts["row"].take(table["number"]))
    return table.sort_by([("host", "ascending"), ("number", "ascending")])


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
    """Some rows in path order, and how many each stands for. Those with a vote have the most to teach, and are few."""
    rows = run.rows_in_path_order()
    has_vote = np.concatenate([block.votes() > 0 for block in run.blocks])
    weights = np.zeros(len(rows), np.float32)
    for stratum, most in (has_vote, _MOST_WITH_A_VOTE), (~has_vote, _MOST_WITHOUT):
        places = np.flatnonzero(stratum)
        weights[random.choice(places, min(most, len(places)), False)] = max(len(places) / most, 1)
    weights[np.isin(rows, labelled)] = 1
    return rows[weights > 0], weights[weights > 0].astype(float)


def _pointings(run: Run, rows: Integers) -> Integers:
    """A number for each row's pointing: by start or position, or else by folder, and failing that each stands alone."""
    table = run.read(["path", *FACTS], rows)
    paths = np.array(table["path"].to_pylist(), object)
    folders = np.array([path.rpartition(b"/")[0] for path in paths], object)
    by_folder = np.unique(folders, return_inverse=True)[1]
    by_header = pointings(Signals.from_columns(table).plausible())
    for numbers in np.where(by_header < 0, -1 - by_folder, by_header), by_folder:
        if len(np.unique(numbers)) >= _FEWEST_POINTINGS:
            return numbers
    return np.unique(paths, return_inverse=True)[1]
