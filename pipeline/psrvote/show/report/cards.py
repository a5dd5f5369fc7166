"""A candidate as the pages' scripts take it: plain values, and plots made from the run's own panels."""

import base64
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Integers
from psrvote.images.panels import GREY_PER_SIGMA, GREY_ZERO, SIDE, Images, has_structure
from psrvote.run import Run
from psrvote.show.report.curves import dm_curve
from psrvote.sifting.outcome import Sifting

Values = dict[str, Any]
"""What is known of one candidate, by the names of an export's columns."""

Card = Values
"""Those that a page shows."""

_SHOWN_SIGMAS = (-1.8, 3.6)  # Faint pulsars need the contrast more than bright ones need the range.


def is_given(value: object) -> bool:
    """Whether it is neither None, empty text nor NaN."""
    return value not in (None, "") and value == value


def briefs(sifting: Sifting, rows: Sequence[int] | Integers) -> list[Values]:
    """These rows of the sifting's table, with their paths as text."""
    table = sifting.table.take(np.asarray(rows, np.int64))
    return [values | {"path": os.fsdecode(values["path"])} for values in table.to_pylist()]


def looking_up_in(run: Run) -> Callable[[str], Values]:
    """A function from an id to what the run says of it, which is nothing for a candidate that it has not sifted."""
    row_of = {id_: row for row, id_ in enumerate(run.sifting.array("id"))}

    def look_up(id_: str) -> Values:
        if id_ not in row_of:
            return {}
        return briefs(run.sifting, [row_of[id_]])[0] | {"nets": run.nets}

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
        "profile": ((profile - profile.min()) / (np.ptp(profile) or 1)).round(3).tolist(),
        "subints": as_base64(levels[0]),
        "subbands": as_base64(levels[1]),
        "dm_curve": curve and {"trials": curve.trials.round(5).tolist(), "snr": curve.snr.round(2).tolist()},
    }


def as_base64(levels: NDArray[np.floating]) -> str:
    """Encode levels from 0 to 255, a byte each."""
    return base64.b64encode(levels.astype(np.uint8).tobytes()).decode()
