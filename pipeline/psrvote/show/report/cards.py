"""A candidate as pages and plots take it: plain values, its parameters in words, and the run's own panels."""

import base64
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Integers
from psrvote.candidate import LIGHT_M_S
from psrvote.images.panels import GREY_PER_SIGMA, GREY_ZERO, SIDE, Images, has_structure
from psrvote.run import Run
from psrvote.scores.facts import extra_heading
from psrvote.show.report.curves import dm_curve
from psrvote.sifting.galaxy import along_sight_lines
from psrvote.sifting.outcome import Sifting
from psrvote.sky import format_position

Values = dict[str, Any]
"""What is known of one candidate, by the names of an export's columns."""

_SHOWN_SIGMAS = (-1.8, 3.6)  # Faint pulsars need the contrast more than bright ones need the range.


_LINES = (
    ("Id", "id", "{id}"),
    ("Status", "status", "{status}"),
    ("Votes", "nets", "{votes} of {nets}"),
    ("Period", "period_s", "{period_text} ms"),
    ("Folded at", "multiple", "{multiple:.0f} × this period"),
    ("P-dot", "p_dot", "{p_dot_text}{if_not_fitted}"),
    ("Acceleration", "acceleration_m_s2", "{acceleration_text} m/s²{if_not_fitted}"),
    ("DM", "dm", "{dm_text} pc cm⁻³{if_unmeasured}"),
    ("Galaxy's DM", "max_galactic_dm", "about {max_galactic_dm:.0f} (YMW16)"),
    ("Distance", "distance_kpc", "{distance_kpc:.2g} kpc"),
    ("S/N", "snr", "{snr:.1f}"),
    ("Duty cycle", "duty_cycle", "{duty_cycle:.1%}"),
    ("RA", "ra", "{ra}"),
    ("Dec", "dec", "{dec}"),
    ("Position", "position_fault", "wrong: {position_fault}"),
    ("MJD", "mjd", "{mjd:.5f}"),
    ("Beam", "beam", "{beam}"),
    ("Telescope", "telescope", "{telescope}"),
    ("Matches", "known_pulsar", "{known_pulsar}, P × {harmonic}"),
    ("Chance", "chance", "{chance:.2g}"),
    ("Offset", "separation_deg", "{separation_deg:.2f}°"),
    ("Image nets", "image_probability", "{image_probability:.3f}"),
    ("Pulsar's RA", "pulsar_ra", "{pulsar_ra}"),
    ("Pulsar's Dec", "pulsar_dec", "{pulsar_dec}"),
)


def is_given(value: object) -> bool:
    """Whether it is neither None, empty text nor NaN."""
    return value not in (None, "") and value == value


def briefs(sifting: Sifting, rows: Sequence[int] | Integers) -> list[Values]:
    """These rows of the sifting's table, with their paths as text."""
    table = sifting.table.take(np.asarray(rows, np.int64))
    return [values | {"path": os.fsdecode(values["path"])} for values in table.to_pylist()]


def looking_up_in(run: Run) -> Callable[[Sequence[str]], list[Values]]:
    """A function from some ids to what the run says of each. It is given many, since it may search the whole run."""
    place_of = {id_: place for place, id_ in enumerate(run.sifting.array("id"))}

    def look_up(ids: Sequence[str]) -> list[Values]:
        sifted = briefs(run.sifting, [place_of[id_] for id_ in ids if id_ in place_of])
        found = {brief["id"]: brief | {"nets": run.nets} for brief in sifted}
        if others := set(ids) - found.keys():
            rows = dict(run.rows_of(others))
            votes = run.read(["votes"], list(rows.values()))[0].to_pylist()
            found |= {id_: {"votes": count, "nets": run.nets} for id_, count in zip(rows, votes, strict=True)}
        return [found.get(id_, {"status": "not in this run"}) for id_ in ids]

    return look_up


def fold_of(brief: Values, panels: Images | None) -> dict[str, Any] | None:
    """The profile, the two panels and the DM curve."""
    if panels is None:
        return None
    profile = panels[0].mean(axis=0)
    curve = None
    if None not in map(brief.get, ("low_mhz", "high_mhz", "period_s", "dm")) and has_structure(panels[1]):
        frequencies = np.linspace(brief["low_mhz"], brief["high_mhz"], SIDE)
        curve = dm_curve(panels[1], frequencies, brief["period_s"], brief["dm"], brief["snr"] or 1.0)
    levels = np.interp((panels.astype(float) - GREY_ZERO) / GREY_PER_SIGMA, _SHOWN_SIGMAS, (0, 255))
    return {
        "profile": from_0_to_1(profile),
        "subints": as_base64(levels[0]),
        "subbands": as_base64(levels[1]),
        "dm_curve": curve and {"trials": curve.trials.round(5).tolist(), "snr": curve.snr.round(2).tolist()},
    }


def from_0_to_1(profile: NDArray[np.floating]) -> list[float]:
    return ((profile - profile.min()) / (np.ptp(profile) or 1)).round(3).tolist()


def as_base64(levels: NDArray[np.floating]) -> str:
    """Encode levels from 0 to 255, a byte each."""
    return base64.b64encode(levels.astype(np.uint8).tobytes()).decode()


def facts(values: Values) -> list[tuple[str, str]]:
    """A name and a text for each value that is there. The keys are those of an export or of `Signals`."""
    known = {name: value for name, value in values.items() if is_given(value)}
    if "ra_deg" in known and "dec_deg" in known:
        sight = along_sight_lines(known["ra_deg"], known["dec_deg"], known.get("dm", math.nan))
        known |= {name: column.item() for name, column in sight.items() if is_given(column.item())}
        known["ra"], known["dec"] = format_position(known["ra_deg"], known["dec_deg"])
    if "position_fault" in known and "pulsar_ra_deg" in known:
        known["pulsar_ra"], known["pulsar_dec"] = format_position(known["pulsar_ra_deg"], known["pulsar_dec_deg"])
    known["if_unmeasured"] = ", unmeasured" if "file_dm" in known and "dm_sigma" not in known else ""
    known["if_not_fitted"] = "" if "p_dot_sigma" in known else ", as folded"
    known |= _measurements(known)
    if known.get("file_pulses", 1) > 1:
        known["multiple"] = known["file_pulses"]
    return [(name, form.format_map(known)) for name, key, form in _LINES if key in known]


def period_and_dm(values: Values) -> tuple[str, str]:
    """In ms and pc cm⁻³, with their errors. One that is absent is empty."""
    known = {name: value for name, value in values.items() if is_given(value)}
    texts = _measurements(known)
    return texts["period_text"] if "period_s" in known else "", texts["dm_text"] if "dm" in known else ""


def _measurements(known: Values) -> dict[str, str]:
    """The texts of the four values that refining fits. Those of a value that is absent are not used."""
    period_s, period_sigma_s, p_dot, p_dot_sigma, acceleration, dm, dm_sigma = (
        known.get(name, math.nan)
        for name in ("period_s", "period_sigma_s", "p_dot", "p_dot_sigma", "acceleration_m_s2", "dm", "dm_sigma")
    )
    return {
        "period_text": with_error(1000 * period_s, 1000 * period_sigma_s, ".10g"),
        "p_dot_text": with_error(p_dot, p_dot_sigma, ".3g"),
        "acceleration_text": with_error(acceleration, LIGHT_M_S * p_dot_sigma / (period_s or math.nan), ".3g"),
        "dm_text": with_error(dm, dm_sigma, ".2f"),
    }


def with_error(value: float, sigma: float, otherwise: str) -> str:
    """As in "60 ± 58": the error has two digits, and the value ends where it does. With none, in the given format."""
    if not (math.isfinite(value) and 0 < sigma < math.inf):
        return format(value, otherwise)
    decade = math.floor(math.log10(max(abs(value), sigma)))
    if decade < -4:
        return f"({with_error(value / 10.0**decade, sigma / 10.0**decade, otherwise)})e{decade}"
    decimals = max(1 - math.floor(math.log10(sigma)), 0)
    return f"{value:z.{decimals}f} ± " + format(sigma, f".{decimals}f" if decimals <= 6 else ".1e")


def extra_facts(values: Values) -> list[tuple[str, str]]:
    """The same for the columns that came with a candidate, by their stored names."""
    return [
        (heading, value if isinstance(value, str) else f"{value:.10g}")
        for name, value in values.items()
        if (heading := extra_heading(name)) and is_given(value)
    ]
