"""The listed groups, best first, with their names, statuses and reasons; and the table of their members."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Integers
from psrvote.columns import as_array, with_columns
from psrvote.job import Workers
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.crowding import Crowds
from psrvote.sifting.detections import Records, first_of_each
from psrvote.sifting.listing import as_fractions
from psrvote.sifting.odds import Background, Terms, are_shown_false
from psrvote.sifting.orbits import motions
from psrvote.sifting.outcome import best_first
from psrvote.sifting.status import INTERFERENCE, speaking_matches, statuses
from psrvote.sifting.why import reasons

_OF_THE_BEST = ("id", "path", "votes", "period_s", "snr")


def ranked(
    groups: Records,
    members: Records,
    listed: pa.Table,
    background: Background,
    catalogue: Catalogue | None,
    earlier: pa.Table | None,
    workers: Workers,
) -> tuple[pa.Table, pa.Table]:
    """`Sifting.table` and `Sifting.groups`. `members` and `listed` are in order of row. The records are changed."""
    terms, crowds = background.weigh(groups)
    best = np.searchsorted(members["row"], groups["best"])
    merits = with_columns(listed.select(["snr", "path", "id"]).take(best), log_odds=terms.log_odds.astype(np.float32))
    order = best_first(merits)
    groups[:], best = groups.take(order), best[order]
    terms, crowds = Terms._make(term[order] for term in terms), Crowds._make(values[order] for values in crowds)
    members["group"] = own = np.argsort(order)[members["group"]]

    listed = with_columns(listed, group_harmonic=as_fractions(members["numerator"], members["denominator"]))
    match = speaking_matches(listed, own, len(groups))
    is_checked = np.isfinite(groups["source_ra_deg"] + groups["period_s"]) & (catalogue is not None)
    status = statuses(listed["weak_match"].take(match), terms.are_interference, is_checked)
    is_interference = as_array(pc.equal(status, INTERFERENCE))
    columns: dict[str, Any] = {
        "rank": np.arange(1, len(groups) + 1, dtype=np.int32),
        **_names(listed, own, groups["detections"], earlier),
        "status": status,
        "log_odds": terms.log_odds.astype(np.float32),
        **{name: listed[name].take(best) for name in _OF_THE_BEST},
        "dm": np.where(groups["repeats"] > 0, groups["dm"].astype(float).round(4), as_array(listed["dm"])[best]),
        **{name: listed[name].take(match) for name in ("known_pulsar", "harmonic")},
        **{name: groups[f"source_{name}"] for name in ("ra_deg", "dec_deg")},
        **{name: groups[name] for name in ("ra_error_deg", "dec_error_deg", "position_correlation")},
        **{name: groups[name] for name in ("detections", "beams")},
        "days": groups["repeats"] + 1,
        **{f"odds_{name}": term.astype(np.float32) for name, term in terms._asdict().items()},
        **_nearest(listed.select(["nearest", "nearest_deg"]).take(best), catalogue),
        **motions(members, listed, (groups["repeats"] > 0) & ~is_interference, workers),
        "is_shown_false": is_interference & are_shown_false(groups, terms, crowds),
    }
    table = pa.table({name: _as_column(values) for name, values in columns.items()})
    leaders = listed.select(["duty_cycle"]).take(best)
    table = with_columns(table, why=reasons(table, groups, leaders, crowds.places, catalogue))

    pa.default_memory_pool().release_unused()
    listed = with_columns(
        listed.drop(["nearest", "nearest_deg"]),
        group=table["group"].take(own),
        group_size=groups["detections"][own].astype(np.int64),
        group_best=best[own] == np.arange(len(own)),
        many_beams=is_interference[own],
        group_days=as_array(table["days"])[own],
        status=status.take(own),
        rank=(own + 1).astype(np.int32),
    )
    return _reordered(listed, best_first(listed)), table


def each_row_once(groups: Records, members: Records) -> tuple[Records, Records]:
    """The members in order of row. At the edge between two tasks' skies, both list a group: the fuller one counts."""
    fullest_first = np.argsort(np.lexsort((-groups["repeats_evidence"], -groups["detections"])))
    members = members.take(np.lexsort((fullest_first[members["group"]], members["row"])))
    is_again = np.diff(members["row"], prepend=-1) == 0
    if not is_again.any():
        return groups, members
    groups["detections"] -= np.bincount(members["group"][is_again], minlength=len(groups))
    members = members.compress(~is_again)
    left, members["group"] = np.unique(members["group"], return_inverse=True)
    groups, own = groups.take(left), members["group"]
    best = first_of_each(own, members["row"] != groups["best"][own])
    ratio = (
        members["numerator"] * members["denominator"][best[own]],
        members["denominator"] * members["numerator"][best[own]],
    )
    groups["best"], (members["numerator"], members["denominator"]) = members["row"][best], ratio // np.gcd(*ratio)
    return groups, members


def _names(listed: pa.Table, own: Integers, detections: Integers, earlier: pa.Table | None) -> dict[str, Any]:
    """A group has the name of the best earlier one that it holds, or else the id of its earliest detection."""
    now = pa.scalar(datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))
    if earlier is None:
        earlier = pa.table({name: pa.nulls(0, pa.string()) for name in ("group", "first_seen", "last_grown")})
        earlier = with_columns(earlier, detections=np.zeros(0, np.int32))
    place = as_array(pc.index_in(listed["id"], earlier["group"].combine_chunks()), len(earlier))
    founder = first_of_each(own, -as_array(listed["snr"], 0), as_array(listed["mjd"]), place)
    before = earlier.take(pa.array(place[founder], mask=place[founder] == len(earlier)))
    has_grown = detections > as_array(before["detections"], 0)
    return {
        "group": listed["id"].take(founder),
        "first_seen": before["first_seen"].fill_null(now),
        "last_grown": pc.if_else(has_grown, now, before["last_grown"]),
    }


def _nearest(best: pa.Table, catalogue: Catalogue | None) -> dict[str, Any]:
    names, period_s, dm = (catalogue.names, 1 / catalogue.frequency_hz, catalogue.dm) if catalogue else ([], [], [])
    return {
        "nearest_pulsar": pa.array(names, pa.string()).take(best["nearest"]),
        "nearest_deg": best["nearest_deg"],
        "nearest_period_s": pa.array(period_s, pa.float64()).take(best["nearest"]),
        "nearest_dm": pa.array(dm, pa.float64(), from_pandas=True).take(best["nearest"]),
    }


def _as_column(values: Any) -> pa.Array | pa.ChunkedArray:
    return pa.array(np.ascontiguousarray(values), from_pandas=True) if isinstance(values, np.ndarray) else values


def _reordered(table: pa.Table, order: Integers) -> pa.Table:
    return pa.table([column.take(order) for column in table.columns], schema=table.schema)
