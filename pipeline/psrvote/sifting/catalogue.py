"""The ATNF pulsar catalogue, as `psrcat.db` or as the table that its web form exports."""

import csv
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Reals
from psrvote.errors import UsageError
from psrvote.sky import DAY_S, parse_position

MAX_BYTES = 64 << 20

_OBLIQUITY = math.radians(23.4392911)
_UNKNOWN_ORBIT = 1e-3  # v/c in all but the tightest orbits
_SPECTRAL_INDEX = -1.6
_FLUX_KEYS = {f"S{mhz}": mhz for mhz in (1400, 1600, 2000, 900, 800, 600, 400, 350, 300, 150)}
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.(\d*))?|\.(\d+))(?:[eEdD]([+-]?\d{1,2}))?")
_VERSION = re.compile(r"#\s*CATALOGUE\s+(\S+)", re.IGNORECASE)
_NAME_KEYS = ("PSRJ", "JNAME", "NAME", "PSRB")


class Entry(NamedTuple):
    """A value as the catalogue writes it."""

    text: str
    error: float
    """In the value's units; 0 if none is given."""


Record = dict[str, Entry]


@dataclass(frozen=True)
class Catalogue:
    """Known pulsars from south to north, with one entry for each in each array. NaN means unknown."""

    source: str
    """The file, with its version where it gives one."""

    problems: tuple[str, ...]
    """A line for each bad record, which was skipped."""

    names: tuple[str, ...]
    ra_deg: Reals
    dec_deg: Reals
    position_error_deg: Reals
    frequency_hz: Reals
    frequency_error_hz: Reals

    spin_down: Reals
    """The frequency's derivative, in Hz/s."""

    epoch_mjd: Reals
    dm: Reals
    dm_error: Reals

    orbital_doppler: Reals
    """The largest v/c along the line of sight; 0 for an isolated pulsar."""

    flux_mjy: Reals
    """At 1400 MHz, scaled from another frequency if need be."""

    def __len__(self) -> int:
        return len(self.names)


def load_catalogue(path: str | os.PathLike[str]) -> Catalogue:
    """Read either form. A pulsar with no period is left out, and a bad record is named in `problems`."""
    path = Path(path)
    if not path.is_file():
        raise UsageError(f"{path}: there is no such catalogue file")
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path}: a catalogue may have at most {MAX_BYTES >> 20} MiB")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = text.split("\n")

    pulsars, problems = [], []
    for line, record in _table_records(lines, path) if _header_of(lines) else _database_records(lines):
        name = next((record[key].text for key in _NAME_KEYS if key in record), "")
        try:
            if not name:
                raise ValueError("it has no name")
            if "F0" in record or "P0" in record:
                pulsars.append((name, _values(record)))
        except ValueError as error:
            problems.append(f"{path}, line {line}: skipped {name[:40] or 'a record'}: {error}")
    if len(pulsars) <= len(problems) and (len(problems) > 10 or not pulsars):
        cause = f"most records are bad; the first: {problems[0]}" if problems else "it lists no pulsar's period"
        raise UsageError(f"{path} is not psrcat.db or the ATNF catalogue's CSV export: {cause}")

    pulsars.sort(key=lambda pulsar: pulsar[1][1])
    names, values = zip(*pulsars, strict=True)
    version = _VERSION.search(text, 0, 1000)
    source = f"{path.resolve()} (version {version[1]})" if version else str(path.resolve())
    return Catalogue(source, tuple(problems), names, *np.array(values).T.copy())


def _database_records(lines: list[str]) -> Iterator[tuple[int, Record]]:
    """Runs of `KEY value [error] [reference]`. Of a repeated key, the first counts."""
    record: Record = {}
    start = 0
    for number, line in enumerate([*lines, "@"], 1):
        key, *fields = line.split() or ["#"]
        key = key.upper()
        # A second name means that the line between two records was lost.
        if key.startswith("@") or (key in _NAME_KEYS and key in record):
            if record.keys() & {*_NAME_KEYS, "F0", "P0"}:
                yield start, record
            record = {}
        if fields and key[0] not in "#@" and fields[0] != "*":
            start = start if record else number
            record.setdefault(key, Entry(fields[0], _database_error(*fields[:2])))


def _database_error(value: str, error: str = "") -> float:
    """A whole number counts in the value's last digit, and any other stands as it is."""
    return _number_or_zero(error) * (_last_digit(value) if error.isdecimal() else 1)


def _header_of(lines: list[str]) -> tuple[int, str] | None:
    """The export's line of names and its separator."""
    for number, line in enumerate(lines[:50]):
        for separator in ";,\t":
            names = {name.strip(' "').upper() for name in line.split(separator)}
            if names.intersection(_NAME_KEYS) and names & {"RAJ", "RAJD", "ELONG", "F0", "P0"}:
                return number, separator
    return None


def _table_records(lines: list[str], path: Path) -> Iterator[tuple[int, Record]]:
    """A quantity has up to three fields, of which only the first is named: value, error and reference."""
    first, separator = _header_of(lines) or (0, ";")
    try:
        header, *rows = csv.reader(lines[first:], delimiter=separator)
    except csv.Error as error:
        raise UsageError(f"{path}: {error}") from None
    names = [name.strip().upper() for name in header]
    while not names[-1]:
        names.pop()
    columns = [(at, name, not any(names[at + 1 : at + 2])) for at, name in enumerate(names) if name]
    for number, row in enumerate(rows, first + 2):
        cells = [cell.strip() for cell in row] + [""] * (len(names) + 1 - len(row))
        record = {
            name: Entry(cells[at], _number_or_zero(cells[at + 1]) if has_error else 0.0)
            for at, name, has_error in columns
            if cells[at] not in ("", "*")
        }
        # Blank lines, the line of units and a repeated header have no name with a digit in it.
        if any(re.search(r"\d", record[key].text) for key in _NAME_KEYS if key in record):
            yield number, record


def _values(record: Record) -> tuple[float, ...]:
    """A pulsar's entries in the order of `Catalogue`'s arrays."""
    key = "F0" if "F0" in record else "P0"
    spin, spin_error = _measured(record, key)
    if not 1e-6 < spin < 1e6:
        raise ValueError(f"{key} is {spin}")
    frequency = spin if key == "F0" else 1 / spin
    spin_down = _number(record, "F1") if "F1" in record else -_number(record, "P1") * frequency**2
    fluxes = (_number(record, key) * (1400 / mhz) ** _SPECTRAL_INDEX for key, mhz in _FLUX_KEYS.items())
    return (
        *_position(record),
        frequency,
        frequency * spin_error / spin,
        spin_down,
        _number(record, "PEPOCH"),
        *_measured(record, "DM"),
        _orbital_doppler(record),
        next((flux for flux in fluxes if flux > 0), math.nan),
    )


def _position(record: Record) -> tuple[float, float, float]:
    """Right ascension, declination and their error, in degrees."""
    if "RAJ" in record and "DECJ" in record:
        ra, dec = record["RAJ"], record["DECJ"]
        if (position := parse_position(ra.text, dec.text)) is None:
            raise ValueError(f"{ra.text[:40]} {dec.text[:40]} is not a position")
        ra_error = 15 * _sexagesimal_error(ra) * math.cos(math.radians(position[1]))
        return *position, math.hypot(ra_error, _sexagesimal_error(dec))
    for keys in (("RAJD", "DECJD"), ("ELONG", "ELAT")):
        if record.keys() >= set(keys):
            (longitude, error), (latitude, other_error) = (_measured(record, key) for key in keys)
            if abs(latitude) > 90:
                raise ValueError(f"{keys[1]} is {latitude}")
            position = _equatorial(longitude, latitude) if keys[0] == "ELONG" else (longitude, latitude)
            return *position, math.hypot(error, other_error)
    raise ValueError("it has no position")


def _sexagesimal_error(entry: Entry) -> float:
    """In hours or degrees. The catalogue gives it in the units of the last field that is written."""
    return float((entry.error or _last_digit(entry.text) / 2) / 60 ** entry.text.count(":"))


def _equatorial(longitude_deg: float, latitude_deg: float) -> tuple[float, float]:
    longitude, latitude = math.radians(longitude_deg), math.radians(latitude_deg)
    x, y, z = (math.cos(latitude) * math.cos(longitude), math.cos(latitude) * math.sin(longitude), math.sin(latitude))
    cos, sin = math.cos(_OBLIQUITY), math.sin(_OBLIQUITY)
    y, z = y * cos - z * sin, y * sin + z * cos
    return math.degrees(math.atan2(y, x)) % 360, math.degrees(math.atan2(z, math.hypot(x, y)))


def _orbital_doppler(record: Record) -> float:
    orbit_hz = _number(record, "FB0")
    if (days := _number(record, "PB")) > 0:
        orbit_hz = 1 / (days * DAY_S)
    eccentricity = _number(record, "ECC")
    eccentricity = eccentricity if 0 <= eccentricity < 1 else 0.0
    doppler = 2 * math.pi * _number(record, "A1") * orbit_hz * math.sqrt((1 + eccentricity) / (1 - eccentricity))
    if doppler > 0:
        return doppler
    return _UNKNOWN_ORBIT if "BINARY" in record or orbit_hz > 0 else 0.0


def _measured(record: Record, key: str) -> tuple[float, float]:
    """A value and its error, which is that of rounding if none is given."""
    if key not in record:
        return math.nan, math.nan
    return _number(record, key), record[key].error or _last_digit(record[key].text) / 2


def _number(record: Record, key: str) -> float:
    if key not in record:
        return math.nan
    if len(text := record[key].text) > 60 or not _NUMBER.fullmatch(text):
        raise ValueError(f"{key} is {text[:40]!r}, which is not a number")
    return float(text.upper().replace("D", "E"))


def _number_or_zero(text: str) -> float:
    size = abs(float(text.upper().replace("D", "E"))) if _NUMBER.fullmatch(text) else 0.0
    return size if size < 1e100 else 0.0


def _last_digit(text: str) -> float:
    """The value of a 1 in the last place written."""
    if not (match := _NUMBER.fullmatch(text.rpartition(":")[2])):
        return 0.0
    return 10.0 ** (int(match[3] or 0) - len(match[1] or match[2] or ""))
