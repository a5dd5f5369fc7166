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

Card = dict[str, Any]

_SHOWN_SIGMAS = (-1.8, 3.6)  # Faint pulsars need the contrast more than bright ones need the range.


def briefs(sifting: Sifting, rows: Sequence[int] | Integers) -> list[Card]:
    """These rows of the sifting's table."""
    return [
        each | {"path": os.fsdecode(each["path"])}
        for each in sifting.table.take(np.asarray(rows, np.int64)).to_pylist()
    ]


def looking_up_in(run: Run) -> Callable[[str], Card]:
    """By id, what a run says of a candidate. It says nothing of one that it has not sifted, and so has no vote for."""
    row_of = {id_: row for row, id_ in enumerate(run.sifting.array("id"))}
    return lambda id_: briefs(run.sifting, [row_of[id_]])[0] | {"nets": run.nets} if id_ in row_of else {}


def fold_of(brief: Card, panels: Images | None) -> Card | None:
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
    """Values from 0 to 255, a byte each."""
    return base64.b64encode(levels.astype(np.uint8).tobytes()).decode()
