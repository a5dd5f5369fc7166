"""A group as pages take it: why it ranks where it does, and its members across days, on the sky and added up."""

import math
from typing import Any

import numpy as np

from psrvote.arrays import Integers, Reals
from psrvote.columns import as_array
from psrvote.images.panels import Images
from psrvote.run import Run
from psrvote.show.report.cards import Values, from_0_to_1, is_given
from psrvote.sifting.odds import Terms
from psrvote.sifting.outcome import Sifting
from psrvote.sky import format_position
from psrvote.store.chunk import Chunk

_MOST_POINTS, _MOST_ADDED = 400, 32


def group_rows(sifting: Sifting, ranks: Integers) -> list[Values]:
    """These groups' columns, with the position in words. `is_first_seen` holds for one that has not grown since."""
    rows = sifting.groups.drop(["path"]).take(ranks - 1).to_pylist()
    for group in rows:
        group["is_first_seen"] = group["first_seen"] == group["last_grown"]
        group["is_latest"] = group["last_grown"] == sifting.times_of_growth[0]
        group["position"] = group["position_error"] = ""
        if is_given(group["ra_deg"]) and is_given(group["dec_deg"]):
            group["position"] = " ".join(format_position(group["ra_deg"], group["dec_deg"]))
        if is_given(group["ra_error_deg"]):
            group["position_error"] = f"± {_angle(group['ra_error_deg'])} × {_angle(group['dec_error_deg'])}"
    return rows


def evidence_of(run: Run, sifting: Sifting, rank: int) -> Values:
    """What a card shows of its group. A chart with nothing to compare is None."""
    (group,) = group_rows(sifting, np.array([rank]))
    places = np.flatnonzero(sifting.group_numbers == rank)
    table = sifting.table.select(["row", "mjd", "snr", "ra_deg", "dec_deg", "group_harmonic"]).take(places)
    table = table.sort_by([("snr", "descending")])
    members = {name: as_array(table[name]) for name in table.column_names}
    return {
        **{name: group[name] for name in ("rank", "log_odds", "why", "is_first_seen", "is_latest")},
        "terms": [(name, group[f"odds_{name}"]) for name in Terms._fields],
        "facts": _facts(group),
        "days": _days(members),
        "sky": _sky(members, group),
        "combined": _combined(run, members),
    }


def _facts(group: Values) -> list[tuple[str, str]]:
    facts = []
    if group["position_error"]:
        facts.append(("Source at", f"{group['position']} {group['position_error']}"))
    if is_given(group["orbit_days"]):
        facts.append(("First orbit", f"{group['orbit_days']:.5g} days, {group['orbit_light_s']:.3g} light seconds"))
    if group["nearest_pulsar"] and not group["known_pulsar"]:
        parts = [f"{group['nearest_pulsar']}, {_angle(group['nearest_deg'])} away"]
        if is_given(group["nearest_period_s"]):
            parts.append(f"{1000 * group['nearest_period_s']:.6g} ms")
        if is_given(group["nearest_dm"]):
            parts.append(f"DM {group['nearest_dm']:.1f}")
        facts.append(("Nearest known", ", ".join(parts)))
    return facts


def _angle(degrees: float) -> str:
    value, unit = next(
        ((degrees * per, unit) for per, unit in ((1, "°"), (60, "′")) if degrees * per >= 1), (3600 * degrees, "″")
    )
    return f"{value:.0f}{unit}" if value >= 10 else f"{value:.2g}{unit}"


def _days(members: dict[str, Any]) -> list[tuple[float, float, bool]] | None:
    """The MJD and S/N of the brightest detections, and whether each is at the group's own period."""
    rows = np.flatnonzero(np.isfinite(members["mjd"] + members["snr"]))
    is_own = members["group_harmonic"] == "1"
    rows = rows[_brightest_of_each_first(members["mjd"][rows].round(1))][:_MOST_POINTS]
    points = [(members["mjd"][row].round(4), members["snr"][row].round(1), bool(is_own[row])) for row in rows]
    return points if len(points) > 1 else None


def _brightest_of_each_first(keys: Reals) -> Integers:
    """An order for rows that are brightest first, so that cutting it short leaves out no day."""
    is_first = np.zeros(len(keys), bool)
    is_first[np.unique(keys, return_index=True)[1]] = True
    return np.argsort(~is_first, kind="stable")


def _sky(members: dict[str, Any], group: Values) -> dict[str, Any] | None:
    """Each beam's arcminutes east and north of the group's position, with its best S/N; and the 1σ ellipse."""
    beams = np.column_stack([members["ra_deg"], members["dec_deg"], members["snr"]])
    beams = beams[np.isfinite(beams).all(axis=1)]
    beams = beams[np.sort(np.unique(beams[:, :2], axis=0, return_index=True)[1])][:_MOST_POINTS]
    if len(beams) < 2 or not group["position"]:
        return None
    east = ((beams[:, 0] - group["ra_deg"] + 180) % 360 - 180) * math.cos(math.radians(group["dec_deg"]))
    offsets = np.column_stack([60 * east, 60 * (beams[:, 1] - group["dec_deg"]), beams[:, 2]])
    ellipse = None
    if group["position_error"]:
        turn, lag = np.linspace(0, 2 * np.pi, 41), np.arccos(np.clip(group["position_correlation"] or 0, -1, 1))
        outline = [group["ra_error_deg"] * np.cos(turn), group["dec_error_deg"] * np.cos(turn - lag)]
        ellipse = (60 * np.column_stack(outline)).round(5).tolist()
    return {"beams": offsets.round(4).tolist(), "ellipse": ellipse}


def _combined(run: Run, members: dict[str, Any]) -> dict[str, Any] | None:
    """The sum of the brightest folds at the group's period. Of several folds of one beam's data, one counts."""
    rows = np.flatnonzero((members["group_harmonic"] == "1") & (members["snr"] > 0))
    data = np.nan_to_num(np.column_stack([members[name][rows] for name in ("mjd", "ra_deg", "dec_deg")]))
    rows = rows[np.sort(np.unique(data.round(4), axis=0, return_index=True)[1])][:_MOST_ADDED]
    if len(rows) < 2:
        return None
    kept = zip(Chunk(run.store, members["row"][rows], run.model).panels(), members["snr"][rows], strict=True)
    folds = [(panels, snr) for panels, snr in kept if panels is not None]
    if len(folds) < 2:
        return None
    return {"profile": from_0_to_1(combined_profile(folds)), "folds": len(folds)}


def combined_profile(folds: list[tuple[Images, float]]) -> Reals:
    """The profiles, weighted by their S/N. Each is first turned to where it best fits the sum of those before it."""
    total = np.zeros(folds[0][0].shape[-1])
    for panels, snr in folds:
        profile = panels[0].mean(axis=0) - panels[0].mean()
        fit = np.fft.irfft(np.fft.rfft(total) * np.fft.rfft(profile).conj(), len(total))
        total += snr * np.roll(profile, fit.argmax())
    return total
