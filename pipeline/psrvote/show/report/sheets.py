"""Sheets to draw on: one of pixels, which is quick, and one of vectors for a PDF.

matplotlib takes 70 ms for a plot, nearly all of it in laying out ticks and text, and a survey wants thousands.
Places are in pixels from the top left, and `ink` runs from 0 for the paper to 1 for black.
"""

import math
import os
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from psrvote.arrays import Bytes, Reals
from psrvote.kernels.compiled import kernel

WIDTH, HEIGHT = 1100, 750

Target = str | os.PathLike[str] | BinaryIO
Box = tuple[int, int, int, int]
"""Left, top, right and bottom."""

Align = Literal["left", "center", "right"]


class Pixels:
    def __init__(self) -> None:
        self._inks = np.zeros((HEIGHT, WIDTH), np.uint8)

    def text(self, x: float, y: float, text: str, size: int, ink: float, align: Align, upright: bool = False) -> None:
        """Write a line of text, whose middle is at `y`."""
        letters = _lettered(text, size, upright)
        height, width = letters.shape
        left = x - width * (0.5 if upright else {"left": 0, "center": 0.5, "right": 1}[align])
        _stamp(self._inks, letters, round(left), round(y - height / 2), ink)

    def line(self, xs: Reals, ys: Reals, ink: float) -> None:
        """Join the points. NaN lifts the pen."""
        _draw_line(self._inks, np.asarray(xs, np.float64), np.asarray(ys, np.float64), 255.0 * ink)

    def image(self, box: Box, inks: Any) -> None:
        """Fill the box with a matrix, whose first row is the lowest."""
        left, top, right, bottom = box
        cells = Image.fromarray((255 * inks[::-1]).astype(np.uint8))
        # Cells stay sharp unless they outnumber the pixels, where a narrow pulse could fall between two.
        is_fine = cells.width > right - left or cells.height > bottom - top
        resized = cells.resize(
            (right - left, bottom - top), Image.Resampling.BOX if is_fine else Image.Resampling.NEAREST
        )
        self._inks[top:bottom, left:right] = np.asarray(resized)

    def save(self, target: Target) -> None:
        picture = Image.fromarray(self._inks)
        picture.putpalette(bytes(np.repeat(np.arange(255, -1, -1, dtype=np.uint8), 3)))
        picture.save(target, "png", compress_level=1)


class Vectors:
    def __init__(self) -> None:
        from matplotlib.figure import Figure

        self._figure = Figure(figsize=(WIDTH / 100, HEIGHT / 100))
        self._axes = self._figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(HEIGHT, 0), autoscale_on=False)
        self._axes.set_axis_off()

    def text(self, x: float, y: float, text: str, size: int, ink: float, align: Align, upright: bool = False) -> None:
        style = {"size": 0.72 * size, "color": str(1 - ink), "rotation": 90 if upright else 0, "parse_math": False}
        self._axes.text(x, y, text, ha="center" if upright else align, va="center", **style)  # type: ignore[arg-type]

    def line(self, xs: Reals, ys: Reals, ink: float) -> None:
        self._axes.plot(xs, ys, color=str(1 - ink), linewidth=0.7)

    def image(self, box: Box, inks: Any) -> None:
        left, top, right, bottom = box
        place = {"extent": (left, right, bottom, top), "origin": "lower", "aspect": "auto", "interpolation": "none"}
        self._axes.imshow(inks, cmap="gray_r", vmin=0, vmax=1, **place)  # type: ignore[arg-type]

    def save(self, target: Target) -> None:
        self._figure.savefig(target, format="pdf")


Sheet = Pixels | Vectors


@lru_cache(maxsize=2048)
def _lettered(text: str, size: int, upright: bool) -> Bytes:
    letters = np.hstack([_letter(character, size) for character in text or " "])
    return np.ascontiguousarray(np.rot90(letters) if upright else letters)


@lru_cache(maxsize=2048)
def _letter(character: str, size: int) -> Bytes:
    font = _font(size)
    picture = Image.new("L", (max(round(font.getlength(character)), 1), round(1.3 * size)))
    ImageDraw.Draw(picture).text((0, 0), character, 255, font)
    return np.asarray(picture)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's own font, found without importing it."""
    package = Path(str(find_spec("matplotlib").origin)).parent  # type: ignore[union-attr]
    return ImageFont.truetype(package / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf", size)


@kernel
def _stamp(inks: Bytes, letters: Bytes, left: int, top: int, ink: float) -> None:
    for y in range(max(top, 0), min(top + letters.shape[0], inks.shape[0])):
        for x in range(max(left, 0), min(left + letters.shape[1], inks.shape[1])):
            inks[y, x] = max(inks[y, x], int(ink * letters[y - top, x - left]))


@kernel
def _draw_line(inks: Bytes, xs: Reals, ys: Reals, ink: float) -> None:
    """Join the points. Each step on the way inks the four pixels around it, by how near they are."""
    for at in range(len(xs) - 1):
        across, down = xs[at + 1] - xs[at], ys[at + 1] - ys[at]
        if not abs(across) + abs(down) < 1e4:
            continue
        steps = math.ceil(2 * max(abs(across), abs(down), 0.5))
        for step in range(steps + 1):
            x, y = xs[at] + across * step / steps, ys[at] + down * step / steps
            if 0 <= x < inks.shape[1] - 1 and 0 <= y < inks.shape[0] - 1:
                for column in range(int(x), int(x) + 2):
                    for row in range(int(y), int(y) + 2):
                        nearness = min(1.3 * (1 - abs(x - column)) * (1 - abs(y - row)), 1)
                        inks[row, column] = max(inks[row, column], int(ink * nearness))
