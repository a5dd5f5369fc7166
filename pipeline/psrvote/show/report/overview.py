"""report.html: one file that tells what a run found."""

import os
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array
from psrvote.inputs.files import Fault
from psrvote.run import Run
from psrvote.show.report.cards import Values, as_base64, briefs, facts, fold_of
from psrvote.show.report.methods import methods
from psrvote.show.report.pages import render
from psrvote.sifting import plane
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.recovery import DOUBTFUL, KEPT, TURNED_DOWN
from psrvote.sifting.status import INTERFERENCE, KNOWN, NEW, PROBABLY_KNOWN, STATUSES, UNCHECKED
from psrvote.simulate.injection.completeness import AXES, SCOPE, Injections, completeness
from psrvote.sky import format_position
from psrvote.store.chunk import Chunk

_PLOTS, _FEWEST_OTHERS = 24, 6
_POINTS = 4000
_LISTED = 200
_DM_TICKS = (0, 3, 10, 30, 100, 300, 1000, 3000)
_PERIOD_TICKS = {-3: "1 ms", -2: "10 ms", -1: "0.1 s", 0: "1 s", 1: "10 s"}


def report_on(run: Run, sifting: Sifting, injections: Injections | None = None, unread: Sequence[Fault] = ()) -> bytes:
    """The report as HTML. Its size does not grow with the run's."""
    table = completeness(run, sifting, injections)
    outcomes = Counter(pulsar.outcome for pulsar in sifting.known_pulsars)
    leaders, is_open = sifting.array("group_best", False), sifting.has_status(NEW, UNCHECKED)
    seen_again = sifting.seen_again()
    listed = (sifting.array("votes") >= run.shortlist_votes) | seen_again
    is_new = leaders & is_open & listed
    new, others = _ranked(sifting, is_new, seen_again), _ranked(sifting, leaders & ~is_new, seen_again)
    return render(
        Path(__file__).parent / "static" / "report.html",
        run=run,
        sifting=sifting,
        table=table,
        shortlisted=table[run.nets - run.shortlist_votes].candidates,
        groups=sifting.group_counts(),
        new=len(new),
        fewer_votes=int(np.sum(leaders & is_open & ~listed)),
        injections=injections,
        scope=SCOPE,
        methods=methods(run, sifting, injections),
        kept=outcomes[KEPT],
        turned_down=outcomes[TURNED_DOWN],
        doubtful=outcomes[DOUBTFUL],
        rejected=list(islice(run.rejected(), _LISTED)),
        unread=(unread or run.inputs.faults)[:_LISTED],
        listed=_LISTED,
        most_points=_POINTS,
        data={
            "nets": run.nets,
            "votes": [(row.min_votes, row.candidates) for row in table],
            "plane": _plane(sifting),
            "new": _cards(run, sifting, new[:_PLOTS]),
            "others": _cards(run, sifting, others[: max(_PLOTS - len(new), _FEWEST_OTHERS)]),
            "axes": list(AXES.items()),
            "selection": [row._asdict() for row in injections.selection()] if injections else None,
        },
    )


def _ranked(sifting: Sifting, chosen: Flags, seen_again: Flags) -> Integers:
    """The chosen rows: first what has been seen on another day, and then what is least explained."""
    rows = np.flatnonzero(chosen)
    explained = as_array(pc.index_in(sifting.table["status"].take(rows), pa.array(STATUSES)))
    return rows[np.lexsort((explained, ~seen_again[rows]))]


def _cards(run: Run, sifting: Sifting, rows: Integers) -> list[Values]:
    cards = briefs(sifting, rows)
    for card, panels in zip(cards, Chunk(run.store, sifting.array("row")[rows], run.model).panels(), strict=True):
        place = card["ra_deg"], card["dec_deg"]
        card["fold"] = fold_of(card, panels)
        card["measured"] = [fact for fact in facts(card) if fact[0] in ("Period", "DM", "Acceleration")]
        card["position"] = None not in place and " ".join(format_position(*place))
    return cards


def _plane(sifting: Sifting) -> dict[str, Any]:
    """The density of all candidates, and the shortlist's best groups as points."""
    if not sifting.plane.any():
        return {}
    period_s, dm = sifting.array("period_s"), sifting.array("dm")
    rows = np.flatnonzero(sifting.shortlisted_groups() & (period_s > 0) & np.isfinite(dm))[:_POINTS]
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
