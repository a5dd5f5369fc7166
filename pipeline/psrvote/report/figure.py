"""One candidate's diagnostic plot. The only module of the report that imports matplotlib."""

import os
from collections.abc import Mapping
from itertools import chain, repeat
from typing import Any, BinaryIO

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from psrvote.candidate import Candidate, Panel
from psrvote.refining import refine
from psrvote.report.curves import Curve, dm_curve, drift_curve, standardised
from psrvote.report.facts import facts
from psrvote.scores.facts import FACTS, facts_of

_INK, _ACCENT, _FAINT = "#1c2430", "#1d5fd1", "#667085"
_MAX_TITLE, _MAX_LINES, _MAX_VALUE = 104, 15, 28
_STYLE: Any = {"text.hinting": "none"}  # Hinting the glyphs would take a fifth of the time.


class Plotter:
    """Draws candidates one after another on the same figure, since building the axes is most of the cost."""

    @rc_context(_STYLE)
    def __init__(self) -> None:
        self._figure = figure = Figure(figsize=(11, 7.5), dpi=100)
        self._canvas = FigureCanvasAgg(figure)  # It remembers the size of each text.
        self._title = figure.text(0.065, 0.96, "", size=11, weight="bold", color=_INK, parse_math=False)
        self._lines = [
            (
                figure.text(0.69, height, "", size=10, color=_FAINT),
                figure.text(0.78, height, "", size=10, color=_INK, parse_math=False),
            )
            for height in np.linspace(0.915, 0.565, _MAX_LINES)
        ]
        self._profile = _Line(self._axes((0.065, 0.70, 0.585, 0.23), "Phase", ""), steps=True)
        self._profile.axes.set_yticks([])
        self._subints = _Image(self._axes((0.065, 0.07, 0.255, 0.55), "Phase", "Time (s)"))
        self._subbands = _Image(self._axes((0.395, 0.07, 0.255, 0.55), "Phase", "Frequency (MHz)"))
        self._dm = _Line(self._axes((0.72, 0.335, 0.26, 0.19), "DM (pc cm⁻³)", "S/N"))
        self._period = _Line(self._axes((0.72, 0.07, 0.26, 0.19), "", "S/N"))
        self._backdrop = self._draw_backdrop()

    @rc_context(_STYLE)
    def save(
        self,
        candidate: Candidate,
        target: str | os.PathLike[str] | BinaryIO,
        kind: str = "png",
        from_run: Mapping[str, Any] | None = None,
    ) -> None:
        """Write a `png` or a `pdf`, refined. `from_run` has what a run knows of it, by the export's names."""
        candidate = refine(candidate)
        known: dict[str, Any] = dict(zip(FACTS, facts_of(candidate), strict=True))
        known |= {"id": candidate.id, "telescope": candidate.telescope, **(from_run or {})}
        snr = known["snr"]
        name = _printable(candidate.origin)
        self._title.set_text(name if len(name) <= _MAX_TITLE else "…" + name[-_MAX_TITLE:])
        for (left, right), line in zip(self._lines, chain(facts(known), repeat(("", ""))), strict=False):
            left.set_text(line[0])
            right.set_text(_printable(line[1])[:_MAX_VALUE])
        self._draw_fold(candidate)
        self._draw_curves(candidate, snr)
        if kind == "png":
            self._canvas.restore_region(self._backdrop)
            self._figure.draw(self._canvas.get_renderer())
            Image.fromarray(np.asarray(self._canvas.buffer_rgba())).convert("RGB").save(target, kind, compress_level=1)
        else:
            self._figure.savefig(target, format=kind)

    def _draw_backdrop(self) -> Any:
        """The pixels of the paper and of the phase axes, which every PNG starts from and does not draw again."""
        self._figure.draw_artist(self._figure.patch)
        self._figure.set_frameon(False)
        for part in (self._profile, self._subints, self._subbands):
            part.axes.set_xlim(0, 2)
            self._figure.draw_artist(part.axes.xaxis)
            part.axes.xaxis.set_animated(True)
        return self._canvas.copy_from_bbox(self._figure.bbox)

    def _axes(self, box: tuple[float, float, float, float], x_label: str, y_label: str) -> Axes:
        axes = self._figure.add_axes(box, xlabel=x_label, ylabel=y_label)
        axes.tick_params(labelsize=9)
        # Fixed places spare matplotlib from measuring every tick label twice.
        axes.xaxis.set_label_coords(0.5, -0.035 / box[3])
        axes.yaxis.set_label_coords(-0.042 / box[2], 0.5)
        axes.set_title("", y=1)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5 if box[3] > 0.2 else 4, steps=[1, 2, 5, 10]))
        return axes

    def _draw_fold(self, candidate: Candidate) -> None:
        bins = len(candidate.profile)
        centring = bins // 2 - int(np.argmax(np.convolve(candidate.profile, np.ones(1 + bins // 32), "same")))
        profile = np.tile(np.roll(candidate.profile - np.median(candidate.profile), centring), 2)
        self._profile.show(Curve((np.arange(2 * bins) + 0.5) / bins, profile))
        self._profile.axes.set_xlim(0, 2)

        duration = candidate.duration_s
        self._subints.show(candidate.subints, centring, 0, duration or len(candidate.subints))
        self._subints.axes.set_ylabel("Time (s)" if duration else "Sub-integration")
        centres = candidate.frequencies_mhz
        if centres is None or centres[0] == centres[-1]:
            self._subbands.show(candidate.subbands, centring, 0, len(candidate.subbands))
            self._subbands.axes.set_ylabel("Sub-band")
        else:
            half = (centres[-1] - centres[0]) / (len(centres) - 1) / 2
            self._subbands.show(candidate.subbands, centring, centres[0] - half, centres[-1] + half)
            self._subbands.axes.set_ylabel("Frequency (MHz)")

    def _draw_curves(self, candidate: Candidate, snr: float) -> None:
        if candidate.frequencies_mhz is None or candidate.dm is None:
            self._dm.show(None)
        else:
            curve = dm_curve(candidate.subbands, candidate.frequencies_mhz, candidate.period_s, candidate.dm, snr)
            self._dm.show(curve, mark=candidate.dm)

        curve, label = drift_curve(candidate.subints, snr), "Drift over the observation (turns)"
        if curve and candidate.duration_s:
            turn_s = candidate.period_s**2 / candidate.duration_s
            unit, size = next(((u, s) for u, s in (("ms", 1e-3), ("µs", 1e-6)) if turn_s >= s), ("ns", 1e-9))
            curve, label = Curve(curve.trials * turn_s / size, curve.snr), f"Period offset ({unit})"
        self._period.show(curve, mark=0)
        self._period.axes.set_xlabel(label)


class _Line:
    def __init__(self, axes: Axes, steps: bool = False) -> None:
        self.axes = axes
        (self._line,) = axes.plot([], [], color=_INK, linewidth=1, drawstyle="steps-mid" if steps else "default")
        self._mark = axes.axvline(np.nan, color=_ACCENT, linewidth=0.8, linestyle="--")

    def show(self, curve: Curve | None, mark: float = np.nan) -> None:
        self.axes.set_visible(curve is not None)
        if curve is not None:
            self._line.set_data(curve.trials, curve.snr)
            self._mark.set_xdata([mark, mark])
            low, high = min(curve.snr.min(), 0), curve.snr.max()
            self.axes.set(xlim=curve.trials[[0, -1]], ylim=(1.1 * low, high + (0.08 * (high - low) or 1)))


class _Image:
    def __init__(self, axes: Axes) -> None:
        self.axes = axes
        self._image = axes.imshow([[0]], cmap="gray_r", origin="lower", aspect="auto", interpolation_stage="rgba")

    def show(self, panel: Panel, roll: int, bottom: float, top: float) -> None:
        rows = standardised(panel)
        low, high = np.percentile(rows, (2, 99.8))
        self._image.set(data=np.tile(np.roll(rows, roll, axis=1), 2), extent=(0, 2, bottom, top))
        # Cells stay sharp unless they outnumber the pixels, where a narrow pulse could fall between two.
        self._image.set_interpolation("nearest" if rows.shape[1] <= 128 and len(rows) <= 400 else "auto")
        self._image.set_clim(low, max(high, low + 1))


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
