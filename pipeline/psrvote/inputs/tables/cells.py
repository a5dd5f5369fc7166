"""What a cell of a table means."""

import re

from psrvote.formats.names import may_be_candidate
from psrvote.scores.facts import FROM_REFINING

PATH_COLUMNS = ("path", "filename", "file_name", "filepath", "file_path", "file", "fname", "arfile")
PLOT_COLUMNS = ("png", "png_path")
LABEL_COLUMNS = ("label", "class", "classification", "target_class", "target", "is_pulsar", "labels", "verdict")
RESULT_COLUMNS = (
    *("path", "votes", "probability", "period_s", "dm", "snr", "image_probability"),
    *("known_pulsar", "harmonic", "chance", "weak_match"),
    *("group", "group_size", "group_best", "group_harmonic", "many_beams"),
    *FROM_REFINING,
    *("duty_cycle", "id", "ra_deg", "dec_deg", "mjd", "beam", "gl_deg", "gb_deg", "max_galactic_dm", "distance_kpc"),
    *("status", "group_days", "verdict", "position_fault", "rank"),
)
"""Of a shortlist or an export. Some look like labels, and none is."""

# The last few of each are CandyJar's.
_PULSAR = "yes y true t pulsar pulsars psr positive positives pos known known_pulsar t1_cand known_psr nb_psr"
_OTHER = """no n false f non_pulsar non_pulsars nonpulsar nonpulsars not_pulsar not_a_pulsar no_pulsar non_psr
negative negatives neg interference rfi noise"""
_UNDECIDED = "? na n/a nan none null unknown unsure maybe unlabelled unlabeled t2_cand uncat disputed"
_LABELS: dict[str, bool | None] = {
    **dict.fromkeys(_PULSAR.split(), True),
    **dict.fromkeys(_OTHER.split(), False),
    **dict.fromkeys(["", *_UNDECIDED.split()], None),
}

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?|[+-]?(nan|inf|infinity)", re.IGNORECASE)
SUMMARY = (
    r"(?i)\s*((grand|sub|column|overall)[ -]?)?"
    r"(totals?|sums?|averages?|avg|means?|medians?|min(imum)?|max(imum)?|std[ _]?(dev)?|stdev|count|\d\d%)"
    r"([\s(]+(s/?nr?|values?|scores?|rows?|candidates?|all|of [\w /]*)\)?)*[\s:.]*"
)
_SUMMARY = re.compile(SUMMARY)


def plain_name(name: str) -> str:
    """A column's name or a label, whatever its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def is_summary(cell: str) -> bool:
    """Whether this heads a row that a spreadsheet or pandas worked out from the others."""
    return _SUMMARY.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_file_name(cell: str) -> bool:
    # Most cells are numbers, which are much quicker to tell.
    return not is_number(cell) and (may_be_candidate(cell) or cell.lower().endswith(".png"))


def read_label(cell: str) -> bool | None:
    """True for a pulsar, False for anything else, and None for a candidate that has no verdict."""
    if (word := plain_name(cell)) in _LABELS:
        return _LABELS[word]
    if is_number(cell) and (value := float(cell.replace(",", "."))) in (1, 0, -1):
        return value == 1
    raise ValueError(f"{cell[:40]!r} is not a label; use 1 or 0, yes or no, or pulsar or RFI")


def is_label(cell: str) -> bool:
    try:
        read_label(cell)
    except ValueError:
        return False
    return True
