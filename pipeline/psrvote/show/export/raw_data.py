"""Finding the raw data that a candidate was folded from.

A .cands names only an observation's first file, from wherever PulsarX ran, and folders move. The files' own headers
tell which of that name is the right one, which others continue it, and which part of them the fold was of.
"""

import glob
import math
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from psrvote.errors import BadCandidate
from psrvote.formats.psrchive import fits
from psrvote.inputs.files import absolute, archive_above
from psrvote.inputs.tables.cells import plain_name
from psrvote.scores.facts import extra_heading
from psrvote.show.export.topocentric import AtTelescope
from psrvote.show.report.cards import Values
from psrvote.sky import DAY_S

_BETWEEN_FILES = re.compile(r"(?:(?<=\.fil)|(?<=\.fits)|(?<=\.sf))[\s,;]+", re.IGNORECASE)
_NUMBER = re.compile(r"[_.-]?\d+")
_HEADER_BYTES = 1 << 18
_JOINED_S = 1  # Headers round their starts.
_SLACK_S = 10  # PulsarX starts a block or two late, and a barycentred start lacks the dispersion delay.


class RawFile(NamedTuple):
    """What the header of a filterbank or of search-mode PSRFITS says."""

    path: Path
    is_psrfits: bool
    start_mjd: float
    duration_s: float

    setup: tuple[object, ...]
    """The same for all the files of one beam's observation."""


class RawData(NamedTuple):
    """A beam's observation. Its start and its length are None unless its headers could be read."""

    paths: list[str]
    """Absolute, and earliest first."""

    is_found: bool
    is_psrfits: bool
    start_mjd: float | None = None
    duration_s: float | None = None


class RawFinder:
    """Reads each folder and each header once, since a beam has many candidates."""

    def __init__(self) -> None:
        self._header = cache(_header)
        self._files = cache(_files_in)
        self._observation = cache(self._observation_of)

    def find(self, values: Values, fold: AtTelescope) -> RawData | None:
        """The data that a run's row names as `filterbank_path`. None if it names none."""
        if not (names := _named_by(values)):
            return None
        folders = list(dict.fromkeys(_where_it_may_have_run(os.fsdecode(values["path"]))))
        for place in map(Path, filter(os.path.isfile, _places(names[0], folders))):
            if (file := self._header(place)) is None:  # Another format, of which we can only trust the name.
                return _by_name([str(place), *(str(place.parent / Path(name).name) for name in names[1:])], True)
            files = self._observation(file)
            start, length = files[0].start_mjd, sum(part.duration_s for part in files)
            if fold.start_mjd is None or -_SLACK_S < (fold.start_mjd - start) * DAY_S < length:
                return RawData([str(part.path) for part in files], True, file.is_psrfits, start, length)
        return _by_name([absolute(name, folders[0]) for name in names], False)

    def _observation_of(self, file: RawFile) -> list[RawFile]:
        """The files in its folder that run on from each other and from it, earliest first."""
        namesakes = self._files(file.path.parent).get(_without_numbers(file.path), ())
        headers = map(self._header, filter(os.path.isfile, namesakes))
        alike = [other for other in headers if other and other.setup == file.setup]
        files = [file]
        while later := _neighbour(files[-1], alike, +1):
            files.append(later)
        while earlier := _neighbour(files[0], alike, -1):
            files.insert(0, earlier)
        return files


def _named_by(values: Values) -> list[str]:
    """A table's cell may list several files."""
    cells = (cell for name, cell in values.items() if plain_name(extra_heading(name) or "") == "filterbank_path")
    cell = next((cell.strip() for cell in cells if isinstance(cell, str) and cell.isprintable()), "")
    return [*map(os.path.expanduser, filter(None, _BETWEEN_FILES.split(cell)))] if cell != "None" else []


def _by_name(paths: list[str], is_found: bool) -> RawData:
    return RawData(paths, is_found, paths[0].lower().endswith((".fits", ".sf")))


def _where_it_may_have_run(candidate: str) -> Iterator[Path]:
    """The candidate's folder and those above it; the same behind a link, such as Nextflow publishes; and our own."""
    file = archive_above(candidate) or candidate
    for path in absolute(file), os.path.realpath(file):
        yield from Path(path).parents
    yield Path.cwd()


def _places(name: str, folders: list[Path]) -> Iterator[str]:
    """The paths that a name or a pattern may mean. If the data have moved, only the last part of it still holds."""
    yield from dict.fromkeys(absolute(tail, folder) for tail in (name, Path(name).name) for folder in folders)
    for folder in folders if "*" in name or "?" in name else ():
        yield from sorted(absolute(match, folder) for match in glob.glob(name, root_dir=folder))  # noqa: PTH207


def _without_numbers(path: Path) -> str:
    return _NUMBER.sub("", path.name)


def _files_in(folder: Path) -> dict[str, list[Path]]:
    """A folder's files, by their names without numbers."""
    files: dict[str, list[Path]] = {}
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            files.setdefault(_without_numbers(path), []).append(path)
    return files


def _neighbour(file: RawFile, alike: list[RawFile], way: int) -> RawFile | None:
    """The file just after (+1) or before (−1). Beams may differ only in name, so each must be the other's likeliest."""
    other = _likeliest(file, alike, way)
    return other if other and _likeliest(other, alike, -way) == file else None


def _likeliest(file: RawFile, alike: list[RawFile], way: int) -> RawFile | None:
    def adjoins(other: RawFile) -> bool:
        first, second = (file, other)[::way]
        gap_s = (second.start_mjd - first.start_mjd) * DAY_S - first.duration_s
        return abs(gap_s) < min(_JOINED_S, first.duration_s / 2)

    def numbers(named: RawFile) -> set[tuple[int, str]]:
        return set(enumerate(_NUMBER.findall(named.path.name)))

    return min(filter(adjoins, alike), key=lambda other: len(numbers(file) ^ numbers(other)), default=None)


def _header(path: Path) -> RawFile | None:
    """None unless it is a filterbank or search-mode PSRFITS, with some data."""
    with suppress(OSError, BadCandidate, ValueError, TypeError, ArithmeticError, struct.error):
        with path.open("rb") as opened:
            start = opened.read(_HEADER_BYTES)
        file = _psrfits(path, start) if start.startswith(fits.MAGIC) else _filterbank(path, start)
        return file if 0 < file.duration_s < math.inf else None
    return None


def _filterbank(path: Path, start: bytes) -> RawFile:
    """SIGPROC's header is a run of words, each after its length and before its value."""
    header = start[: start.index(b"HEADER_END") + len(b"HEADER_END")]

    def value(word: str, layout: str) -> float:
        _, found, rest = header.partition(struct.pack("<i", len(word)) + word.encode())
        return struct.unpack_from(layout, rest)[0] if found else 0

    sample_s, *band_and_position = (value(word, "<d") for word in ("tsamp", "fch1", "foff", "src_raj", "src_dej"))
    channels, bits, streams, beam = (value(word, "<i") for word in ("nchans", "nbits", "nifs", "ibeam"))
    samples = (path.stat().st_size - len(header)) * 8 // (channels * bits * (streams or 1))
    setup = sample_s, *band_and_position, channels, bits, beam
    return RawFile(path, False, value("tstart", "<d"), samples * sample_s, setup)


def _psrfits(path: Path, start: bytes) -> RawFile:
    """The files of an observation may share one start, and then their first rows say how long after it they are."""
    primary = fits.Header(start)
    header = fits.Header(start, start.rindex(b"XTENSION=", 0, start.index(b"EXTNAME = 'SUBINT")))
    row_s = header.count("NSBLK") * (header.number("TBIN") or 0)
    late_s = (header.number("NSUBOFFS") or 0) * row_s
    first_row = fits.BinaryTable(header, start, 1, header.count("NAXIS1"))
    if not late_s and (middles_s := first_row.scalars("OFFS_SUB")) is not None:
        late_s = max(round(middles_s.item() / row_s - 0.5), 0) * row_s
    seconds = sum(primary.number(key) or 0 for key in ("STT_SMJD", "STT_OFFS")) + late_s
    setup = *map(primary.text, ("SRC_NAME", "OBSFREQ", "IBEAM")), *map(header.text, ("TBIN", "NCHAN", "NBITS"))
    return RawFile(path, True, primary.count("STT_IMJD") + seconds / DAY_S, header.count("NAXIS2") * row_s, setup)
