"""A candidate's diagnostic plot, and many of them on every core."""

import hashlib
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from loky import cpu_count

from psrvote.arrays import Reals
from psrvote.candidate import Candidate, Panel
from psrvote.cores import on_cores
from psrvote.nets.loading import load_model
from psrvote.refining import Refined
from psrvote.scores import score
from psrvote.scores.examining import refine
from psrvote.scores.facts import FACTS, TEXTS, facts_of
from psrvote.show.report.cards import Values, facts
from psrvote.show.report.curves import Curve, along_time, dm_curve, growth_curve, spin_plane, standardised
from psrvote.show.report.sheets import Box, Pixels, Sheet, Target, Vectors

_MAX_WORKERS = 16  # Login nodes are shared.
_MAX_STEM = 150
_AT_ONCE = 16

_INK, _FAINT, _GUIDE = 0.92, 0.6, 0.3
_MAX_TITLE, _MAX_VALUE, _MAX_LINES = 112, 30, 19
_SHOWN_SIGMAS = -2.0, 3.5

Range = tuple[float, float]

Plot = tuple[Candidate, Path, str, Values | None]
"""The arguments of `save_plot`."""

_shipped = cache(load_model)


def draw_all(plots: Iterable[Plot]) -> int:
    """Draw the plots on every core, holding only a few in memory. Returns their number."""
    refined = ((refine(candidate), *rest) for candidate, *rest in plots)
    batches = iter(lambda: list(islice(refined, _AT_ONCE)), [])
    return sum(on_cores(_draw_some, batches, polite_workers()))


def polite_workers() -> int:
    """How many processes draw, unless the user says."""
    return min(cpu_count(), _MAX_WORKERS)


def _draw_some(plots: list[Any]) -> int:
    for plot in plots:
        save_plot(*plot)
    return len(plots)


def unique_stem(path: str) -> str:
    """A plain file name that stands for this path alone, since base names repeat across beams."""
    name = re.sub(r"[^A-Za-z0-9._+-]", "_", path.rpartition("/")[2])[-_MAX_STEM:]
    return f"{name}_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"


def save_plot(candidate: Candidate, target: Target, kind: str, from_run: Values | None) -> None:
    """Write a `png` or a `pdf`, refined, with what a run knows of it or else with the shipped committee's votes."""
    refined = refine(candidate)
    if from_run is None:
        from_run = {"votes": _shipped().vote(score([refined])).votes[0], "nets": _shipped().size}
    known: Values = dict(zip(FACTS, facts_of(refined), strict=True))
    known |= {name: getattr(refined, name) for name in ("id", *TEXTS)} | from_run
    sheet: Sheet = Pixels() if kind == "png" else Vectors()
    name = _printable(refined.origin)
    sheet.text(70, 24, name if len(name) <= _MAX_TITLE else "…" + name[-_MAX_TITLE:], 15, 1, "left")
    for line, (heading, value) in enumerate(facts(known)[:_MAX_LINES]):
        sheet.text(740, 58 + 17 * line, heading, 13, _FAINT, "left")
        sheet.text(840, 58 + 17 * line, _printable(value)[:_MAX_VALUE], 13, _INK, "left")
    _draw_fold(sheet, refined)
    _draw_trials(sheet, refined, known["snr"] or refined.snr)
    _draw_cleaning(sheet, refined)
    sheet.save(target)


def _draw_fold(sheet: Sheet, candidate: Refined) -> None:
    """Draw two turns of the profile and of both panels, with the pulse in the middle of each turn."""
    bins = len(candidate.profile)
    centring = bins // 2 - int(np.argmax(np.convolve(candidate.profile, np.ones(1 + bins // 32), "same")))
    profile = np.tile(np.roll(candidate.profile - np.median(candidate.profile), centring), 2)
    steps = Curve(np.repeat(np.arange(2 * bins + 1), 2)[1:-1] / bins, np.repeat(profile, 2))
    _Axes.of_curve(sheet, (70, 48, 350, 190), steps).framed("", "").curve(steps)
    panels = (
        (along_time(_inks(candidate.subints), candidate.spans, 0), (70, 220, 350, 700), _times(candidate)),
        (_inks(candidate.subbands), (425, 220, 705, 700), _band(candidate)),
    )
    for inks, box, (span, label) in panels:
        sheet.image(box, np.tile(np.roll(inks, centring, axis=1), 2))
        _Axes(sheet, box, (0, 2), span).framed("Phase", label)


def _draw_trials(sheet: Sheet, candidate: Refined, snr: float) -> None:
    """Draw the S/N against DM, against time, and against the period and its derivative."""
    band, dm = candidate.frequencies_mhz, candidate.dm
    times, time_label = _times(candidate)
    if (
        band is not None
        and dm is not None
        and (curve := dm_curve(candidate.subbands, band, candidate.period_s, dm, snr))
    ):
        axes = _Axes.of_curve(sheet, (425, 48, 705, 170), curve).framed("DM (pc cm⁻³)", "S/N")
        axes.upright(0).upright(dm).curve(curve)
    if curve := growth_curve(candidate.subints, candidate.spans, candidate.duty_cycle, snr):
        grown = Curve(curve.trials * times[1], curve.snr)
        axes = _Axes.of_curve(sheet, (770, 390, 1080, 490), grown).framed(time_label, "S/N so far")
        observed = np.repeat(np.append(0, np.ptp(candidate.spans, axis=1).cumsum()), 2)[1:-1]
        axes.curve(Curve(grown.trials, snr * np.sqrt(observed / (observed[-1] or 1))), _GUIDE).curve(grown)
    if (plane := spin_plane(candidate.subints, candidate.spans, snr)) is None:
        return
    box = (770, 545, 910, 700)
    sheet.image(box, ((plane - plane.min()) / (np.ptp(plane) or 1)) ** 1.5)
    if not (duration := candidate.duration_s):
        _Axes(sheet, box, (-1, 1), (-1, 1)).framed("Drift (turns)", "Bend (turns)")
        return
    turn_s = candidate.period_s**2 / duration
    unit, size = next(((unit, size) for unit, size in (("ms", 1e-3), ("µs", 1e-6)) if turn_s >= size), ("ns", 1e-9))
    p_dot = 8 * turn_s / duration
    decade = math.floor(math.log10(p_dot))
    reaches = ((-reach, reach) for reach in (turn_s / size, p_dot / 10.0**decade))
    _Axes(sheet, box, *reaches).framed(f"P offset ({unit})", f"P-dot offset (1e{decade})")


def _draw_cleaning(sheet: Sheet, candidate: Refined) -> None:
    """Draw what cleaning removed. Without a cube, only whole rows can have been zapped."""
    weights = candidate.weights
    if weights is None:
        weights = np.outer(*(np.ptp(panel, axis=1) > 0 for panel in (candidate.subints, candidate.subbands)))
    removed = 1 - np.clip(weights.T.astype(float), 0, 1)
    box = (965, 545, 1080, 700)
    sheet.image(box, along_time(0.04 + 0.9 * removed.T, candidate.spans, 0).T)
    (times, time_label), (band, _) = _times(candidate), _band(candidate)
    _Axes(sheet, box, times, band).framed(time_label, " ")
    sheet.text(1080, 535, f"Cleaned away: {removed.mean():.1%}", 12, _INK, "right")


def _times(candidate: Candidate) -> tuple[Range, str]:
    if candidate.duration_s:
        return (0, candidate.duration_s), "Time (s)"
    return (0, len(candidate.subints)), "Sub-integration"


def _band(candidate: Candidate) -> tuple[Range, str]:
    if (centres := candidate.frequencies_mhz) is None or centres[0] == centres[-1]:
        return (0, len(candidate.subbands)), "Sub-band"
    half = (centres[-1] - centres[0]) / (len(centres) - 1) / 2
    return (centres[0] - half, centres[-1] + half), "Frequency (MHz)"


def _inks(panel: Panel) -> Reals:
    rows = standardised(panel)
    low, high = _SHOWN_SIGMAS[0], max(_SHOWN_SIGMAS[1], float(np.median(rows.max(axis=1))))
    return np.clip((rows - low) / (high - low), 0, 1)


@dataclass(frozen=True)
class _Axes:
    sheet: Sheet
    box: Box
    across: Range
    up: Range

    @classmethod
    def of_curve(cls, sheet: Sheet, box: Box, curve: Curve) -> "_Axes":
        low, high = min(curve.snr.min(), 0), curve.snr.max()
        return cls(sheet, box, (curve.trials[0], curve.trials[-1]), (1.1 * low, high + (0.08 * (high - low) or 1)))

    def framed(self, x_label: str, y_label: str) -> "_Axes":
        """Draw the frame, ticks and labels. An axis with no label has no numbers either."""
        (left, top, right, bottom), sheet = self.box, self.sheet
        pen: list[tuple[float, float]] = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
        for value in _ticks(self.across, (right - left) / 55):
            x = round(self._x(value))
            pen += [(math.nan, 0), (x, bottom), (x, bottom + 4)]
            sheet.text(x, bottom + 14, f"{value:.10g}" if x_label else "", 12, _INK, "center")
        for value in _ticks(self.up, min((bottom - top) / 30, 6)) if y_label else ():
            y = round(self._y(value))
            pen += [(math.nan, 0), (left - 4, y), (left, y)]
            sheet.text(left - 7, y, f"{value:.10g}", 12, _INK, "right")
        xs, ys = np.array(pen).T.copy()
        sheet.line(xs, ys, _FAINT)
        sheet.text((left + right) / 2, bottom + 31, x_label, 13, _INK, "center")
        sheet.text(left - 48, (top + bottom) / 2, y_label, 13, _INK, "center", upright=True)
        return self

    def curve(self, curve: Curve, ink: float = _INK) -> "_Axes":
        self.sheet.line(self._x(curve.trials), self._y(curve.snr).clip(self.box[1], self.box[3]), ink)
        return self

    def upright(self, value: float) -> "_Axes":
        """Draw a guide line at this value, if it is on the axis."""
        if self.across[0] <= value <= self.across[1]:
            self.curve(Curve(np.full(2, value), np.array(self.up)), _GUIDE)
        return self

    def _x(self, values: Any) -> Any:
        return self.box[0] + _share(values, self.across) * (self.box[2] - self.box[0])

    def _y(self, values: Any) -> Any:
        return self.box[3] - _share(values, self.up) * (self.box[3] - self.box[1])


def _share(values: Any, span: Range) -> Any:
    return (values - span[0]) / (span[1] - span[0] or 1)


def _ticks(span: Range, most: float) -> list[float]:
    """Round values in the span: about `most` of them, and at least two."""
    rough = (span[1] - span[0]) / most
    if not 1e-12 * abs(span[1]) < rough < math.inf:
        return []
    decade = 10.0 ** math.floor(math.log10(rough))
    step = decade * next(factor for factor in (1, 2, 5, 10, 20) if factor * decade >= rough)
    ticks = [step * number for number in range(math.ceil(span[0] / step), math.floor(span[1] / step + 1e-9) + 1)]
    return ticks if len(ticks) > 1 else _ticks(span, 1.5 * most)


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(character if character.isprintable() else "?" for character in text)
