"""The text of a candidate's par file."""

import math
import os

from psrvote.candidate import Candidate, Frame
from psrvote.formats.pfd import Orbit, polycos_of
from psrvote.observatories import barycentric_delay_s, site_of
from psrvote.scores.examining import refine
from psrvote.show.export.spin import Position, Series, SpinHistory
from psrvote.show.report.cards import Values
from psrvote.sky import DAY_S, format_position

_WORST_TURNS = 0.05

_SURE_SIGMAS, _LIKELY_SIGMAS = 3, 2
"""What an F1 needs: the second, if the pulse would stray by `_WORST_TURNS` without it."""

_REFINED = ("period_s", "period_sigma_s", "p_dot", "p_dot_dot", "p_dot_sigma", "dm", "dm_sigma", "duration_s", "frame")

Lines = list[tuple[str, str]]


class NoEphemeris(Exception):
    """No par file could predict this fold's pulse. The text says why, as in "3 groups got none: ..."."""


def par_file(values: Values, fold: Candidate | None) -> str:
    """A candidate's ephemeris: from its `fold`, or from what the run has stored if its file is gone."""
    if None in (values["ra_deg"], values["dec_deg"], values["mjd"]):
        raise NoEphemeris("no position or no date")
    if fold.lost_ephemeris if fold else polycos_of(os.fsdecode(values["path"])) and values["file_p_dot"] is None:
        raise NoEphemeris("folded with an ephemeris, whose .polycos are not beside the .pfd")
    site, position = site_of(values["telescope"]), pulsar_position(values)
    history, beam = None, (values["ra_deg"], values["dec_deg"])
    if fold:
        refined = refine(fold)
        values = values | {name: getattr(refined, name) for name in _REFINED}
        # A file's own barycentring is better than ours for a telescope that we do not know.
        history = SpinHistory.as_seen(fold, refined, values["mjd"]) if site or not fold.frame else None
        beam = beam if fold.ra_deg is None or fold.dec_deg is None else (fold.ra_deg, fold.dec_deg)
    history = history or _stated_history(values)
    middle_s = (values["duration_s"] or 0) / 2
    was_topocentric = history.frame == Frame.TOPOCENTRIC
    if history.frame != Frame.BARYCENTRED:
        middle_s += float(barycentric_delay_s(site, values["mjd"] + middle_s / DAY_S, *position))
    if history.frame != Frame.BARYCENTRED or beam != position:
        history = history.at_telescope(site, beam).at_barycentre(site, position)
    epoch_mjd = round(values["mjd"] + middle_s / DAY_S, 9)
    series = _series(history, (epoch_mjd - values["mjd"]) * DAY_S, values)
    orbit = getattr(fold and fold.native, "orbit", None)

    ra, dec = format_position(*position)
    ra_error, dec_error = _position_errors(values)
    centre_mhz = (values["low_mhz"] or 1400) / 2 + (values["high_mhz"] or 1400) / 2
    lines = [
        ("PSRJ", pulsar_name(values)),
        ("RAJ", ra + ra_error),
        ("DECJ", dec + dec_error),
        *_spin_lines(series, values),
        ("DM", _measured(values["dm"] or 0, values["dm_sigma"], 7)),
        *((key, f"{epoch_mjd:.9f}") for key in ("PEPOCH", "POSEPOCH", "DMEPOCH", "TZRMJD")),
        ("TZRFRQ", f"{centre_mhz:.3f}"),
        ("TZRSITE", "@"),
        *(_orbit_lines(orbit) if isinstance(orbit, Orbit) else ()),
        ("UNITS", "TDB"),
    ]
    notes = [f"Candidate {values['id']}: {values['status']}, {values['votes']} votes.", _position_note(values)]
    if values["frame"] is None:
        notes.append("Its table did not say whether the period is barycentric. It is taken to be.")
    if was_topocentric:
        moving = "the telescope" if site else "the Earth's centre, since the telescope is not known"
        notes.append(f"The period was topocentric, and has been corrected for the motion of {moving}.")
    if values["dm"] is not None and values["dm_sigma"] is None:
        notes.append("The DM is the search's: this fold does not measure it.")
    if (group := values.get("of_group", {})).get("orbit_days"):
        notes.append(
            "A first circular orbit, from its group's periods: "
            "PB {orbit_days:.7g}, A1 {orbit_light_s:.4g}, TASC {orbit_node_mjd:.4f}, P0 {orbit_spin_s:.9g}.".format(
                **group
            )
        )
    if len(series.terms) > 1:
        notes.append("F0's derivatives follow an acceleration, and hold only for this observation.")
    return "".join([*(f"{key:<9}{value}\n" for key, value in lines), *(f"# {note}\n" for note in notes)])


def pulsar_position(values: Values) -> Position:
    """Its group's fit to the beams, or else its own beam's; unless a known pulsar has shown that to be wrong."""
    if values["position_fault"]:
        return values["pulsar_ra_deg"], values["pulsar_dec_deg"]
    located = _fitted_group(values) or values
    return located["ra_deg"], located["dec_deg"]


def _fitted_group(values: Values) -> Values | None:
    group = values.get("of_group")
    return group if group and group["ra_error_deg"] and not values["position_fault"] else None


def _position_errors(values: Values) -> tuple[str, str]:
    """What follows RAJ and DECJ: in seconds of time, and of arc."""
    if not (group := _fitted_group(values)):
        return "", ""
    ra_s = group["ra_error_deg"] * 240 / max(math.cos(math.radians(group["dec_deg"])), 1e-6)
    return f" 0 {ra_s:.2g}", f" 0 {group['dec_error_deg'] * 3600:.2g}"


def pulsar_name(values: Values) -> str:
    ra, dec = (angle.replace(":", "") for angle in format_position(*pulsar_position(values)))
    return f"J{ra[:4]}{dec[:5]}"


def _position_note(values: Values) -> str:
    if (group := _fitted_group(values)) and group["beams"] > 1:
        return f"The position is fitted to its S/N in {group['beams']} beams."
    if not values["position_fault"]:
        return "The position is its beam's."
    ra, dec = format_position(values["ra_deg"], values["dec_deg"])
    return (
        f"The position is {values['known_pulsar']!a}'s. The file's, {ra} {dec}, is wrong: {values['position_fault']}."
    )


def _stated_history(values: Values) -> SpinHistory:
    frame = Frame.BARYCENTRIC if values["frame"] is None else Frame(values["frame"])
    derivatives = values["p_dot"] or 0.0, values.get("p_dot_dot") or 0.0
    return SpinHistory.of(values["period_s"], *derivatives, values["mjd"], values["duration_s"] or 0.0, frame)


def _series(history: SpinHistory, middle_s: float, values: Values) -> Series:
    """The shortest that follows the pulse. What noise gives for F1 is left out: it would ruin a fold on another day."""
    series, steady = history.shortest_series(middle_s), history.series(0, middle_s)
    if series.error_turns > _WORST_TURNS:
        raise NoEphemeris("folded over more of an orbit than a series in F0 can follow")
    if len(series.terms) != 2:
        return series
    matters = steady.error_turns > _WORST_TURNS / 2
    if not values["p_dot_sigma"]:
        return series if matters and values["p_dot"] is not None else steady
    sigmas = abs(series.terms[1]) * values["period_s"] ** 2 / values["p_dot_sigma"]
    return series if sigmas > (_LIKELY_SIGMAS if matters else _SURE_SIGMAS) else steady


def _spin_lines(series: Series, values: Values) -> Lines:
    errors = [(values[name] or 0) / values["period_s"] ** 2 for name in ("period_sigma_s", "p_dot_sigma")]
    lines = [(f"F{n}", _measured(term, errors[n] if n < len(errors) else None)) for n, term in enumerate(series.terms)]
    return lines if len(lines) > 1 else [*lines, ("F1", "0")]


def _orbit_lines(orbit: Orbit) -> Lines:
    elements = {
        "PB": orbit.period_s / DAY_S,
        "A1": orbit.axis_light_s,
        "ECC": orbit.eccentricity,
        "OM": orbit.periastron_deg,
        "T0": orbit.periastron_mjd,
    }
    return [("BINARY", "BT"), *((key, _measured(value, None, 17)) for key, value in elements.items())]


def _measured(value: float, error: float | None, digits: int = 15) -> str:
    return f"{value:.{digits}g}" + (f" 0 {error:.2g}" if error and math.isfinite(error) else "")
