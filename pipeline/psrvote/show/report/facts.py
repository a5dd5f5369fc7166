"""A candidate's parameters in words, for plots and pages alike."""

import math
from collections.abc import Mapping
from typing import Any

from psrvote.scores.facts import extra_heading
from psrvote.show.report.cards import is_given
from psrvote.sifting.galaxy import along_sight_lines
from psrvote.sky import format_position

_LINES = (
    ("Id", "id", "{id}"),
    ("Status", "status", "{status}"),
    ("Votes", "nets", "{votes} of {nets}"),
    ("Period", "period_ms", "{period_ms:.10g} ms"),
    ("Folded at", "multiple", "{multiple:.0f} × this period"),
    ("P-dot", "p_dot", "{p_dot:.3g}"),
    ("Acceleration", "acceleration_m_s2", "{acceleration_m_s2:.3g} m/s²"),
    ("DM", "dm", "{dm:.2f} pc cm⁻³"),
    ("Galaxy's DM", "max_galactic_dm", "{max_galactic_dm:.0f} at most"),
    ("Distance", "distance_kpc", "{distance_kpc:.2g} kpc"),
    ("S/N", "snr", "{snr:.1f}"),
    ("Duty cycle", "duty_cycle", "{duty_cycle:.1%}"),
    ("RA", "ra", "{ra}"),
    ("Dec", "dec", "{dec}"),
    ("MJD", "mjd", "{mjd:.5f}"),
    ("Beam", "beam", "{beam}"),
    ("Telescope", "telescope", "{telescope}"),
    ("Matches", "known_pulsar", "{known_pulsar}, P × {harmonic}"),
    ("Chance", "chance", "{chance:.2g}"),
    ("Offset", "separation_deg", "{separation_deg:.2f}°"),
    ("Image nets", "image_probability", "{image_probability:.3f}"),
)


def facts(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A name and a text for each value that is there. The keys are those of an export or of `Signals`."""
    known = {name: value for name, value in values.items() if is_given(value)}
    if "ra_deg" in known and "dec_deg" in known:
        sight = along_sight_lines(known["ra_deg"], known["dec_deg"], known.get("dm", math.nan))
        known |= {name: column.item() for name, column in sight.items() if is_given(column.item())}
        known["ra"], known["dec"] = format_position(known["ra_deg"], known["dec_deg"])
    if "period_s" in known:
        known["period_ms"] = 1000 * known["period_s"]
    if known.get("file_pulses", 1) > 1:
        known["multiple"] = known["file_pulses"]
    return [(name, form.format_map(known)) for name, key, form in _LINES if key in known]


def extra_facts(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The same for the columns that came with a candidate, by their stored names."""
    return [
        (heading, value if isinstance(value, str) else f"{value:.10g}")
        for name, value in values.items()
        if (heading := extra_heading(name)) and is_given(value)
    ]
