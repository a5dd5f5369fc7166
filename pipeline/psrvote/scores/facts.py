"""What is kept of every candidate, whatever the score set."""

from operator import attrgetter
from urllib.parse import quote, unquote

from psrvote.refining import Refined

_ATTRIBUTES = ("period_s", "dm", "snr", "duty_cycle", "ra_deg", "dec_deg", "mjd", "duration_s", "frame")

FROM_REFINING = (
    *("file_period_s", "file_dm", "file_snr", "file_pulses"),
    *("period_sigma_s", "dm_sigma", "p_dot", "p_dot_sigma", "acceleration_m_s2", "file_p_dot"),
)

FACTS = (*_ATTRIBUTES, "low_mhz", "high_mhz", *FROM_REFINING)

TEXTS = ("beam", "telescope")

_EXTRA = "extra_"

_attributes, _from_refining = attrgetter(*_ATTRIBUTES), attrgetter(*FROM_REFINING)


def facts_of(candidate: Refined) -> tuple[float | None, ...]:
    """A refined candidate's values, in the order of `FACTS`."""
    band = candidate.frequencies_mhz
    edges = (None, None) if band is None else (band.item(0), band.item(-1))
    return _attributes(candidate) + edges + _from_refining(candidate)


def extra_column(heading: str) -> str:
    """The name under which a run stores a column that came with its candidates. It is safe as a folder's."""
    return _EXTRA + quote(heading.encode(errors="replace")[:72].decode(errors="ignore"), safe="")


def extra_heading(column: str) -> str | None:
    """The heading that `extra_column` made this name from, or None for a column of our own."""
    return unquote(column.removeprefix(_EXTRA)) if column.startswith(_EXTRA) else None
