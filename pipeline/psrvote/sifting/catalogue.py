"""Known pulsars, from any number of catalogues and ephemerides."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_hexdigest

from psrvote.arrays import Reals
from psrvote.errors import UsageError
from psrvote.inputs.catalogues import CatalogueFile, catalogue_files, name_of_par
from psrvote.sifting.records import NAME_KEYS, NUMBER, Quantity, Record, last_digit, records_in
from psrvote.sky import DAY_S, parse_position

_OBLIQUITY = math.radians(23.4392911)
_UNKNOWN_ORBIT = 1e-3  # v/c in all but the tightest orbits
_FEWEST_DIGITS = 3  # Of a published period, whose last may be zeros.
_SPECTRAL_INDEX = -1.6
_FLUX_KEYS = {f"S{mhz}": mhz for mhz in (1400, 1600, 2000, 900, 800, 600, 400, 350, 300, 150)}
_VERSION = re.compile(r"#\s*CATALOGUE\s+(\S+)", re.IGNORECASE)
_CLUSTER = re.compile(r"\bGC:([\w -]+)(?:\(([\w -]+)\))?")


@dataclass(frozen=True)
class Catalogue:
    """Known pulsars from south to north, with one entry for each in each array. NaN means unknown."""

    source: str
    """The files, with their versions where they give them."""

    problems: tuple[str, ...]
    """A line for each bad record or par file, which was skipped."""

    names: tuple[str, ...]

    other_names: dict[str, str]
    """By name, the B names."""

    clusters: dict[str, str]
    """By name, the globular cluster of each pulsar that is in one: `Terzan 5`, `47 Tuc`, `M28`, `NGC 6440`."""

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

    @property
    def fingerprint(self) -> str:
        """Of all that decides a match, and so the same wherever the files lie."""
        numbers = [values.tobytes() for values in vars(self).values() if isinstance(values, np.ndarray)]
        return xxh3_128_hexdigest(b"".join([repr((self.names, self.clusters)).encode(), *numbers]))


class _Catalogued(NamedTuple):
    """One pulsar. Its numbers are in the order of `Catalogue`'s arrays."""

    name: str
    other_name: str
    cluster: str
    ra_deg: float
    dec_deg: float
    position_error_deg: float
    frequency_hz: float
    frequency_error_hz: float
    spin_down: float
    epoch_mjd: float
    dm: float
    dm_error: float
    orbital_doppler: float
    flux_mjy: float


def load_catalogue(*paths: str | os.PathLike[str]) -> Catalogue:
    """Read files of any form, or folders or archives with psrcat.db or par files. A pulsar's last record counts.

    A pulsar with no period is left out, and a bad record or an unusable par file among several is named in `problems`.
    """
    pulsars: dict[str, list[_Catalogued]] = defaultdict(list)
    j_names: dict[str, str] = {}
    clusters: dict[str, str] = {}
    sources, problems = [], list[str]()
    for path in map(Path, paths):
        source = str(path.resolve())
        for found, text in _usable_files(path, problems):
            # A par file may have the B name alone. Discoveries in one beam have one name, but not one period.
            for pulsar in found:
                name, frequency = j_names.get(pulsar.name, pulsar.name), pulsar.frequency_hz
                pulsars[name] = [
                    earlier
                    for earlier in pulsars[name]
                    if not math.isclose(earlier.frequency_hz, frequency, rel_tol=0.01)
                ]
            for pulsar in found:
                name = j_names.get(pulsar.name, pulsar.name)
                pulsars[name].append(pulsar)
                # A par file names no cluster, and its pulsar has not left it.
                clusters[name] = clusters[pulsar.name] = pulsar.cluster or clusters.get(name, "")
                j_names[pulsar.other_name] = pulsar.name
            if version := _VERSION.search(text, 0, 1000):
                source += f" (version {version[1]})"
        sources.append(source)
    names, others, _, *numbers = zip(*sorted(chain(*pulsars.values()), key=lambda pulsar: pulsar.dec_deg), strict=True)
    other_names = {name: other for name, other in zip(names, others, strict=True) if other}
    clusters = {name: clusters[name] for name in names if clusters[name]}
    return Catalogue(", ".join(sources), tuple(problems), names, other_names, clusters, *np.array(numbers))


def _with_letter(name: str) -> str:
    """The name with its J or B, which TEMPO leaves out."""
    if re.match(r"\d{4}[+-]\d\d", name):
        return ("J" if re.match(r".{7}\d\d", name) else "B") + name
    return name


def _usable_files(path: Path, problems: list[str]) -> Iterator[tuple[list[_Catalogued], str]]:
    """The pulsars and the text of each file of one catalogue. What is skipped is added to `problems`."""
    files, faults = catalogue_files(path), []
    for file in files:
        try:
            yield _pulsars_in(file, problems), file.text
        except UsageError as error:
            # Without the ATNF's file, thousands of known pulsars would be called new.
            if len(files) == 1 or not name_of_par(file.path):
                raise
            faults.append(str(error))
    if len(faults) == len(files):
        raise UsageError(f"{path}: none of its {len(files):,} par files can be used; the first: {faults[0]}")
    problems += [f"Skipped {fault}" for fault in faults]


def _pulsars_in(file: CatalogueFile, problems: list[str]) -> list[_Catalogued]:
    """A file's pulsars. A line for each of its bad records is added to `problems`, unless the file is refused."""
    pulsars, bad = [], []
    for line, record in records_in(file.text, str(file.path)):
        names = [re.sub(r"(?i)^PSR[\s_]*", "", record[key].text) for key in NAME_KEYS if key in record]
        name = _with_letter(names[0] if names else name_of_par(file.path))
        b_names = (other for other in map(_with_letter, names) if other != name and re.match(r"B\d{4}", other))
        try:
            if not name:
                raise ValueError("it has no name")
            if "F0" in record or "P0" in record:
                pulsars.append(_Catalogued(name, next(b_names, ""), _cluster(record), *_values(record)))
        except ValueError as error:
            bad.append(f"line {line}: skipped {name[:40] or 'a record'}: {error}")
    if len(pulsars) <= len(bad) and (len(bad) > 10 or not pulsars):
        cause = bad[0].replace("skipped ", "", 1) if bad else file.fault or "it lists no pulsar's period"
        if len(bad) > 1:
            cause = f"most records are bad; the first: {cause}"
        if name_of_par(file.path):
            raise UsageError(f"{file.path}: {cause}")
        raise UsageError(
            f"{file.path} is not psrcat.db, a par file or a table of name, ra, dec, period and dm: {cause}"
        )
    problems += [f"{file.path}, {fault}" for fault in bad]
    return pulsars


def _cluster(record: Record) -> str:
    """The name of a pulsar's globular cluster as people write it, or nothing."""
    texts = [mark + record[key].text for key, mark in (("CLUSTER", "GC:"), ("ASSOC", "")) if key in record]
    if not (found := _CLUSTER.search(",".join(texts))):
        return ""
    # Of two names, as in NGC6121(M4), people use the one that is not the NGC's.
    name = min(filter(None, found.groups()), key=lambda name: name.startswith("NGC"))
    name = re.sub(r"[ _]+|(?<=[a-z])(?=[A-Z\d])|(?<=^NGC)(?=\d)|(?<=\d)(?=[A-Z][a-z])", " ", name[:40].strip())
    return re.sub(r"^M (?=\d)", "M", re.sub(r"^Ter ", "Terzan ", name))


def _values(record: Record) -> tuple[float, ...]:
    """A pulsar's entries in the order of `Catalogue`'s arrays."""
    key = "F0" if "F0" in record else "P0"
    spin, spin_error = _measured(record, key)
    if not 1e-6 < spin < 1e6:
        raise ValueError(f"{key} is {spin}")
    if not record[key].error and not record.keys() & {"F1", "P1", "PDOT"}:
        spin_error = max(spin_error, _inherited_rounding(spin, spin_error))
    frequency = spin if key == "F0" else 1 / spin
    p_dot = _number(record, "PDOT" if "PDOT" in record else "P1")
    if abs(p_dot) > 1e-7:
        p_dot *= 1e-15  # TEMPO's unit.
    spin_down = _number(record, "F1") if "F1" in record else -p_dot * frequency**2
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


def _inherited_rounding(spin: float, rounding: float) -> float:
    """The error of a frequency that is the inverse of a rounded period, or the reverse: 364.963504 is 1 / 0.00274."""
    for digits in range(_FEWEST_DIGITS, 12):
        inverse = f"{1 / spin:.{digits - 1}e}"
        if abs(1 / float(inverse) - spin) <= rounding * 1.001:
            return last_digit(inverse) / 2 * spin**2
    return 0.0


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


def _sexagesimal_error(entry: Quantity) -> float:
    """An angle's error in hours or degrees. The catalogue gives it in the units of the last field that is written."""
    return float((entry.error or last_digit(entry.text) / 2) / 60 ** entry.text.count(":"))


def _equatorial(longitude_deg: float, latitude_deg: float) -> tuple[float, float]:
    longitude, latitude = math.radians(longitude_deg), math.radians(latitude_deg)
    x, y, z = (math.cos(latitude) * math.cos(longitude), math.cos(latitude) * math.sin(longitude), math.sin(latitude))
    cos, sin = math.cos(_OBLIQUITY), math.sin(_OBLIQUITY)
    y, z = y * cos - z * sin, y * sin + z * cos
    return math.degrees(math.atan2(y, x)) % 360, math.degrees(math.atan2(z, math.hypot(x, y)))


def _orbital_doppler(record: Record) -> float:
    """The largest v/c along the line of sight."""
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
    return _number(record, key), record[key].error or last_digit(record[key].text) / 2


def _number(record: Record, key: str) -> float:
    if key not in record:
        return math.nan
    if len(text := record[key].text) > 60 or not NUMBER.fullmatch(text):
        raise ValueError(f"{key} is {text[:40]!r}, which is not a number")
    return float(text.upper().replace("D", "E"))
