"""Many candidates' plots, drawn on every core."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from loky import cpu_count

from psrvote.candidate import Candidate
from psrvote.cores import on_cores
from psrvote.nets.loading import load_model
from psrvote.refining import refine
from psrvote.scores import score
from psrvote.show.report.figure import save_plot

_MAX_WORKERS = 16  # Login nodes are shared.
_MAX_STEM = 150
_AT_ONCE = 16


@dataclass(frozen=True)
class Plot:
    candidate: Candidate

    target: Path
    """Its ending, `.png` or `.pdf`, names the format."""

    from_run: Mapping[str, Any] | None = None


def draw_all(plots: Iterable[Plot], workers: int | None = 1) -> int:
    """Draw the plots, holding only a few in memory. Returns their number. None takes a worker for each core."""
    refined = (replace(plot, candidate=refine(plot.candidate)) for plot in plots)
    batches = iter(lambda: list(islice(refined, _AT_ONCE)), [])
    return sum(on_cores(_draw_some, batches, workers or polite_workers()))


def polite_workers() -> int:
    """How many processes draw, unless the user says."""
    return min(cpu_count(), _MAX_WORKERS)


def _draw_some(plots: list[Plot]) -> int:
    for plot in plots:
        draw(plot)
    return len(plots)


def unique_stem(path: str) -> str:
    """A plain file name that stands for this path alone, since base names repeat across beams."""
    name = re.sub(r"[^A-Za-z0-9._+-]", "_", path.rpartition("/")[2])[-_MAX_STEM:]
    return f"{name}_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"


def draw(plot: Plot) -> None:
    """Write one plot, with the shipped committee's votes, unless a run's are given."""
    candidate, known = refine(plot.candidate), plot.from_run
    if known is None:
        model = _shipped()
        known = {"votes": model.vote(score([candidate])).votes[0], "nets": model.size}
    save_plot(candidate, plot.target, plot.target.suffix[1:], known)


_shipped = cache(load_model)
