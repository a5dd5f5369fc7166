"""report.html: one file that tells what a run found."""

from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from psrvote.report.cards import Card, as_base64, briefs, fold_of
from psrvote.report.pages import render
from psrvote.run import Run
from psrvote.sifting import plane
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.recovery import DOUBTFUL, KEPT, TURNED_DOWN

_PLOTS = 24
_POINTS = 4000
_LISTED = 200
_DM_TICKS = (0, 3, 10, 30, 100, 300, 1000, 3000)
_PERIOD_TICKS = {-3: "1 ms", -2: "10 ms", -1: "0.1 s", 0: "1 s", 1: "10 s"}


def report_on(run: Run, sifting: Sifting) -> bytes:
    """The page. Its size does not grow with the run's."""
    votes, groups = run.table(), sifting.shortlisted_groups()
    outcomes = Counter(pulsar.outcome for pulsar in sifting.known_pulsars)
    return render(
        Path(__file__).parent / "static" / "report.html",
        run=run,
        sifting=sifting,
        votes=votes,
        scored=votes[-1][1],
        shortlisted=votes[run.nets - run.shortlist_votes][1],
        groups=int(groups.sum()),
        unexplained=int(np.sum(groups & ~_explained(sifting))),
        kept=outcomes[KEPT],
        turned_down=outcomes[TURNED_DOWN],
        doubtful=outcomes[DOUBTFUL],
        rejected=list(islice(run.rejected(), _LISTED)),
        listed=_LISTED,
        most_points=_POINTS,
        data={
            "nets": run.nets,
            "votes": [(int(at_least), int(count)) for at_least, count, _ in votes],
            "plane": _plane(sifting),
            "best": _best(run, sifting),
        },
    )


def _explained(sifting: Sifting) -> np.ndarray:
    return sifting.securely_known() | sifting.array("many_beams", False)


def _best(run: Run, sifting: Sifting) -> list[Card]:
    """One member of each group. Among equal votes, what might be new comes first."""
    rows = np.flatnonzero(sifting.array("group_best", False))
    rows = rows[np.lexsort((_explained(sifting)[rows], -sifting.array("votes")[rows].astype(int)))]
    cards = briefs(sifting, rows[:_PLOTS])
    return [card | {"fold": fold_of(card, run.panels(card["row"]))} for card in cards]


def _plane(sifting: Sifting) -> dict[str, Any]:
    """The density of all candidates, and the shortlist's best groups as points."""
    if not sifting.plane.any():
        return {}
    period_s, dm = sifting.array("period_s"), sifting.array("dm")
    rows = np.flatnonzero(sifting.shortlisted_groups() & (period_s > 0) & np.isfinite(dm))[:_POINTS]
    across = np.log10(period_s[rows]).clip(*plane.LOG_PERIOD_RANGE).round(3).tolist()
    up = plane.dm_height(dm[rows]).clip(*plane.DM_HEIGHT_RANGE).round(3).tolist()
    inks = np.where(sifting.securely_known(), 2, sifting.array("many_beams", False))[rows]
    points = [
        (x, y, ("accent", "interference", "known")[ink], f"{brief['known_pulsar'] or ''} {brief['path']}".strip())
        for x, y, ink, brief in zip(across, up, inks, briefs(sifting, rows), strict=True)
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
