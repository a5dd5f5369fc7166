"""report.html: one file that tells what a run found."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from psrvote.arrays import Integers
from psrvote.columns import as_array
from psrvote.inputs.files import Fault
from psrvote.labelled.labels import VERDICTS
from psrvote.labelled.reviewed import RunLabels
from psrvote.run import Run
from psrvote.show.export.groups import verdicts_of_groups
from psrvote.show.report.cards import Values, as_base64, briefs, facts, fold_of, period_and_dm
from psrvote.show.report.evidence import evidence_of, group_rows
from psrvote.show.report.methods import methods
from psrvote.show.report.pages import render
from psrvote.sifting import plane
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.status import INTERFERENCE, KNOWN, NEW, PROBABLY_KNOWN, UNCHECKED
from psrvote.simulate.injection.completeness import AXES, SCOPE, Injections, completeness
from psrvote.simulate.injection.ranks import BEST, Held
from psrvote.sky import format_position
from psrvote.store.chunk import Chunk

_PLOTS, _FEWEST_OTHERS = 24, 6
_POINTS = 4000
_LISTED = 200
_NO_DISCOVERY = ["known", *(verdict for verdict, is_pulsar in VERDICTS.items() if is_pulsar is False)]
_DM_TICKS = (0, 3, 10, 30, 100, 300, 1000, 3000)
_PERIOD_TICKS = {-3: "1 ms", -2: "10 ms", -1: "0.1 s", 0: "1 s", 1: "10 s"}


def report_on(
    run: Run,
    sifting: Sifting,
    injections: Injections | None = None,
    unread: Sequence[Fault] = (),
    verdicts: pa.Table | None = None,
) -> bytes:
    """The report as HTML. Its size does not grow with the run's. `verdicts` are by default those of its labels.csv."""
    table = completeness(run, sifting, injections)
    said = verdicts_of_groups(sifting, RunLabels.if_readable(run).verdicts() if verdicts is None else verdicts)
    is_news, is_known = sifting.news(), sifting.groups_with_status(KNOWN)
    news = np.flatnonzero(is_news) + 1
    # Known pulsars take only the room that is left.
    others = np.flatnonzero(sifting.worth_a_look & ~is_news)
    others = np.sort(others[np.argsort(is_known[others], kind="stable")][: max(_PLOTS - len(news), _FEWEST_OTHERS)]) + 1
    is_open = sifting.worth_a_look & sifting.groups_with_status(NEW, UNCHECKED)
    is_dismissed = np.isin(as_array(said, ""), _NO_DISCOVERY)
    discoveries = np.flatnonzero(is_open & ~is_dismissed) + 1
    return render(
        Path(__file__).parent / "static" / "report.html",
        run=run,
        sifting=sifting,
        table=table,
        shortlisted=table[run.nets - run.shortlist_votes].candidates,
        groups=sifting.group_counts(),
        written=f"{datetime.now(UTC):%FT%TZ}",
        news=len(news),
        first_seen=int(
            np.sum(is_news & (as_array(sifting.groups["first_seen"]) == as_array(sifting.groups["last_grown"])))
        ),
        discoveries=_discoveries(sifting, discoveries[:_LISTED], said),
        all_discoveries=len(discoveries),
        dismissed=int(np.sum(is_open & is_dismissed)),
        injections=injections,
        held=_held(injections, sifting) if injections else None,
        scope=SCOPE,
        methods=methods(run, sifting, injections),
        rejected=list(islice(run.rejected(), _LISTED)),
        unread=(unread or run.inputs.faults)[:_LISTED],
        listed=_LISTED,
        most_points=_POINTS,
        data={
            "nets": run.nets,
            "votes": [(row.min_votes, row.candidates) for row in table],
            "plane": _plane(sifting),
            "new": _cards(run, sifting, news[:_PLOTS], said),
            "others": _cards(run, sifting, others, said),
            "axes": list(AXES.items()),
            "selection": [row._asdict() for row in injections.selection()] if injections else None,
        },
    )


def _held(injections: Injections, sifting: Sifting) -> list[list[Held]]:
    """A row for each length of list that the run can fill, with a cell for each bin of S/N."""
    return [injections.in_best([best]) for best in BEST if best == BEST[0] or len(sifting.best_groups(best)) == best]


def _leaders(sifting: Sifting, ranks: Integers) -> Integers:
    """For each of these groups, its best member's row of the sifting's table."""
    leaders = np.flatnonzero(sifting.array("group_best", False))
    return leaders[np.argsort(sifting.group_numbers[leaders])][ranks - 1]


def _discoveries(sifting: Sifting, ranks: Integers, verdicts: pa.ChunkedArray) -> list[Values]:
    groups = group_rows(sifting, ranks)
    for group, leader in zip(groups, briefs(sifting, _leaders(sifting, ranks)), strict=True):
        group["verdict"] = verdicts[group["rank"] - 1].as_py() or ""
        group["period_text"], group["dm_text"] = period_and_dm(leader)
    return groups


def _cards(run: Run, sifting: Sifting, ranks: Integers, verdicts: pa.ChunkedArray) -> list[Values]:
    rows = _leaders(sifting, ranks)
    cards = briefs(sifting, rows)
    for card, panels in zip(cards, Chunk(run.store, sifting.array("row")[rows], run.model).panels(), strict=True):
        place = card["ra_deg"], card["dec_deg"]
        card["fold"] = fold_of(card, panels)
        card["evidence"] = evidence_of(run, sifting, card["rank"])
        card["verdict"] = verdicts[card["rank"] - 1].as_py()
        card["measured"] = [fact for fact in facts(card) if fact[0] in ("Period", "DM", "Acceleration")]
        card["position"] = None not in place and " ".join(format_position(*place))
    return cards


def _plane(sifting: Sifting) -> dict[str, Any]:
    """The density of all candidates, and the best of the groups that are worth a look as points."""
    if not sifting.plane.any():
        return {}
    period_s, dm = sifting.array("period_s"), sifting.array("dm")
    rows = _leaders(sifting, np.flatnonzero(sifting.worth_a_look) + 1)
    rows = rows[(period_s[rows] > 0) & np.isfinite(dm[rows])][:_POINTS]
    across = np.log10(period_s[rows]).clip(*plane.LOG_PERIOD_RANGE).round(3).tolist()
    up = plane.dm_height(dm[rows]).clip(*plane.DM_HEIGHT_RANGE).round(3).tolist()
    is_known, is_interference = sifting.has_status(KNOWN, PROBABLY_KNOWN)[rows], sifting.has_status(INTERFERENCE)[rows]
    inks = np.select([is_known, is_interference], ["known", "interference"], "accent").tolist()
    names = sifting.table.select(["known_pulsar", "path"]).take(rows).to_pydict().values()
    points = [
        (x, y, ink, f"{pulsar or ''} {os.fsdecode(path)}".strip())
        for x, y, ink, pulsar, path in zip(across, up, inks, *names, strict=True)
    ]
    shade = np.log1p(sifting.plane) / np.log1p(sifting.plane.max())
    dm_ticks = zip(plane.dm_height(np.array(_DM_TICKS)).tolist(), map(str, _DM_TICKS), strict=True)
    return {
        "periods": _axis("Period", plane.LOG_PERIOD_RANGE, list(_PERIOD_TICKS.items())),
        "dms": _axis("DM (pc cm⁻³)", plane.DM_HEIGHT_RANGE, list(dm_ticks)),
        "density": as_base64(np.where(shade > 0, 40 + 180 * shade, 0)),
        "width": plane.SHAPE[1],
        "points": points,
    }


def _axis(label: str, limits: tuple[float, float], ticks: list[Any]) -> dict[str, Any]:
    return {"label": label, "from": limits[0], "to": limits[1], "ticks": ticks}
