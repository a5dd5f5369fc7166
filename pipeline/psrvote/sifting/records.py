"""The records of pulsars in psrcat.db, in TEMPO's par files, in the ATNF catalogue's exports and in plain tables."""

import csv
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from psrvote.errors import UsageError
from psrvote.sky import parse_position, position_in

NAME_KEYS = ("PSRJ", "JNAME", "NAME", "PSR", "PSRB")
"""The best first. In the ATNF catalogue's exports, PSR is a pulsar's type."""

NUMBER = re.compile(r"[+-]?(?:\d+(?:\.(\d*))?|\.(\d+))(?:[eEdD]([+-]?\d{1,2}))?")

_OLDER_KEYS = {"RA": "RAJ", "DEC": "DECJ", "LAMBDA": "ELONG", "BETA": "ELAT", "P": "P0", "F": "F0", "E": "ECC"}
_WITH_ERRORS = ("RAJ", "DECJ", "F0", "P0", "DM")

# The headings of a plain table, without their units.
_PLAIN = {
    "NAME": "name psr psrj jname pulsar source pulsar_name",
    "RA": "ra raj rajd right_ascension",
    "DEC": "dec decj decjd declination",
    "P0": "p p0 period spin_period",
    "F0": "f0",
    "DM": "dm dispersion_measure",
    "ASSOC": "assoc",
    "CLUSTER": "cluster globular_cluster",
}
_PLAIN_KEYS = {heading: key for key, headings in _PLAIN.items() for heading in headings.split()}
_HEADING = re.compile(r"#?\s*(.*?)(?:[\s_]*[(\[](.*)[)\]]|[\s_](m?s|deg|hz))?")
_UNKNOWN = ("", "nan", "na", "n/a", "#n/a", "null", "none")  # Not "?": the ATNF has that for an unsolved binary.
_DECIMAL = re.compile(r"[+-]?(?![1-9]\d?[.,]\d{3}$)\d+([.,])\d+")  # 1,778 may be either.
_IN_THOUSANDS = ("DM", "PEPOCH")
_LONGEST_PERIOD_S = 200
_UNTIMED_POSITION_DEG = 0.1


class Quantity(NamedTuple):
    """A value as the catalogue writes it."""

    text: str
    error: float
    """In the value's units; 0 if none is given."""


Record = dict[str, Quantity]


def records_in(text: str, origin: str) -> Iterator[tuple[int, Record]]:
    """The records in a catalogue of any form, each with the number of its line."""
    lines = re.sub("[\u2212\u2013]", "-", text).split("\n")  # Papers and web pages have other minus signs.
    for number, line in enumerate(lines[:50]):
        for separator in ";", ",", "\t", "|", None:
            names = [name.strip(' "').upper() for name in line.split(separator)]
            has_atnf_names = {*names} & {*NAME_KEYS} and {*names} & {"RAJ", "RAJD", "ELONG"} and {*names} & {"F0", "P0"}
            if separator and has_atnf_names:
                return _export_records(lines, number, separator, origin)
            if has_atnf_names and names[0] == "#" and any(re.match(r"\d+ ", row) for row in lines[number:][:4]):
                return _printed_records(lines, number)
            keys = {_plain_heading(cell)[0] for cell in _cells(line, separator)}
            if {"NAME", "RA", "DEC"} <= keys and keys & {"P0", "F0"}:
                return _plain_records(lines, number, separator, origin)
    return _keyed_records(lines, is_par=not any(line.startswith("@") for line in lines))


def _size_or_zero(text: str) -> float:
    """A number without its sign; 0 for anything else."""
    size = abs(float(text.upper().replace("D", "E"))) if NUMBER.fullmatch(text) else 0.0
    return size if size < 1e100 else 0.0


def last_digit(text: str) -> float:
    """The value of a 1 in the last place written."""
    if not (match := NUMBER.fullmatch(text.rpartition(":")[2])):
        return 0.0
    return 10.0 ** (int(match[3] or 0) - len(match[1] or match[2] or ""))


def _keyed_records(lines: list[str], is_par: bool) -> Iterator[tuple[int, Record]]:
    """Read `KEY value [error] [reference]`, or a par file's `KEY value [fit] [error]`. A key's first line counts."""
    record: Record = {}
    start = 0
    for number, line in enumerate([*lines, "@"], 1):
        key, *fields = line.split() or ["#"]
        key = _OLDER_KEYS.get(key.upper(), key.upper())
        # A second name means that the line between two records was lost, or that par files were joined.
        is_whole_par = is_par and record.keys() & {"F0", "P0"} and record.keys() & {*NAME_KEYS}
        if key.startswith("@") or (key in NAME_KEYS and (key in record or is_whole_par)):
            if record.keys() & {*NAME_KEYS, "F0", "P0"}:
                yield start, record
            record = {}
        if fields and key[0] not in "#@" and fields[0] != "*":
            if not record:
                start = number
            record.setdefault(key, Quantity(fields[0], _error(fields, is_par)))


def _error(fields: list[str], is_par: bool) -> float:
    """The error among the fields after a key. In psrcat.db a whole number counts in the value's last digit."""
    value, second, third = [*fields, "", ""][:3]
    if second in ("0", "1") and (NUMBER.fullmatch(third) or (is_par and not third)):
        return _size_or_zero(third)
    return _size_or_zero(second) * (last_digit(value) if second.isdecimal() else 1)


def _export_records(lines: list[str], first: int, separator: str, origin: str) -> Iterator[tuple[int, Record]]:
    """Read an export of the ATNF's. A value's error and reference are in columns beside it that have no heading."""
    try:
        header, *rows = csv.reader(lines[first:], delimiter=separator)
    except csv.Error as error:
        raise UsageError(f"{origin}: {error}") from None
    names = [re.sub(r"UNNAMED: \d+", "", name.strip().upper()) for name in header]
    for number, row in enumerate(rows, first + 2):
        _check_commas(row, len(names), separator, f"{origin}, line {number}")
    thousands = _thousands_mark(rows)
    rows = [
        [_as_meant(cell, key, thousands) for cell, key in zip_longest(row, [*names, ""], fillvalue="")] for row in rows
    ]
    step = _side_of_errors(names, rows, origin)
    columns = [(at, name, step if _is_unnamed(names, at + step) else 0) for at, name in enumerate(names) if name]
    for number, cells in enumerate(rows, first + 2):
        record = {
            name: Quantity(cells[at], _size_or_zero(cells[at + error]) if error else 0.0)
            for at, name, error in columns
            if cells[at]
        }
        if record.keys() >= {"RAJ", "DECJ"}:
            ra, dec = record["RAJ"].text, record["DECJ"].text
            if ":" not in ra or not parse_position(ra, dec):  # People put degrees under these headings too.
                del record["RAJ"], record["DECJ"]
                record |= _plain_position(ra, dec)
        if _is_a_pulsar(record) and not cells[0].startswith("#"):
            yield number, record


def _printed_records(lines: list[str], first: int) -> Iterator[tuple[int, Record]]:
    """Read the table that psrcat and its web page print. A value begins under its heading, and its error follows."""
    starts = {heading[0].upper(): heading.start() for heading in re.finditer(r"\S+", lines[first])}
    ends = [*list(starts.values())[1:], None]
    for number, line in enumerate(lines[first + 1 :], first + 2):
        fields = {key: line[start:end].split() for (key, start), end in zip(starts.items(), ends, strict=True)}
        record = {
            key: Quantity(cell[0], _error(cell, False)) for key, cell in fields.items() if cell and cell[0] != "*"
        }
        if line[:1].isdecimal():
            yield number, record


def _thousands_mark(rows: list[list[str]]) -> str:
    """The mark that a table's numbers show not to be their decimal one. Empty if they use both, or do not tell."""
    cells = (cell.strip() for row in rows[:200] for cell in row)
    marks = {match[1] for cell in cells if (match := _DECIMAL.fullmatch(cell))}
    return "".join({".", ","} - marks) if marks else ""


def _as_meant(cell: str, key: str, thousands: str) -> str:
    """A table's cell with a decimal point, and empty if it stands for unknown."""
    cell = cell.strip()
    if key in _IN_THOUSANDS:
        cell = re.sub(rf"^([1-9]\d?)[\s{thousands}](?=\d{{3}}\b)", r"\1", cell)
    return "" if cell.lower().strip("-*") in _UNKNOWN else cell.replace(",", ".")


def _check_commas(cells: list[str], width: int, separator: str | None, where: str) -> None:
    """Refuse a row whose decimal commas cannot be told from those between its cells."""
    if separator == "," and any(cells[width:]) and any(map(str.isdecimal, cells[1:])) and cells[0][:1] != "#":
        raise UsageError(f"{where}: more cells than headings; with decimal commas, put semicolons between the cells")


def _is_unnamed(names: list[str], at: int) -> bool:
    return at >= 0 and not any(names[at : at + 1])


def _side_of_errors(names: list[str], rows: list[list[str]], origin: str) -> int:
    """1 if errors follow their values, and -1 if the columns have been reversed. Shuffled, they belong to nobody."""
    numeric = {at for at in range(len(names)) if any(NUMBER.fullmatch(cells[at]) for cells in rows[:200])}
    if not (unnamed := {at for at in numeric if not names[at] and at}):
        return 1
    for step in 1, -1:
        places = [at + step for at, name in enumerate(names) if name in _WITH_ERRORS]
        if all(at in unnamed and (at + step not in unnamed) for at in places):
            return step
    if all(names[at - 1] for at in unnamed):  # Only some quantities were exported with their errors.
        return 1
    raise UsageError(
        f"{origin}: the errors' columns have no headings, and no longer follow their values; export it again"
    )


def _plain_records(lines: list[str], first: int, separator: str | None, origin: str) -> Iterator[tuple[int, Record]]:
    """Read a plain table. Periods are in seconds, unless it says ms or is the Pulsar Survey Scraper's."""
    cells = _cells(lines[first], separator)
    headings = list(map(_plain_heading, cells))
    at = {key: place for place, (key, _) in reversed(list(enumerate(headings))) if key}
    units = headings[at["P0"]][1] if "P0" in at else "s"
    is_scrapers = {"psr", "p", "survey"} <= {cell.lower() for cell in cells}
    next_line = _cells("".join(lines[first + 1 : first + 2]), separator)  # It may be one of units.
    in_ms = units == "ms" if units else is_scrapers or "ms" in next_line
    thousands = _thousands_mark([_cells(line, separator) for line in lines[first:][:200]])
    for number, line in enumerate(lines[first + 1 :], first + 2):
        row = _cells(line, separator)
        _check_commas(row, len(cells), separator, f"{origin}, line {number}")
        row += [""] * len(cells)
        texts = {key: text for key, place in at.items() if (text := _as_meant(row[place], key, thousands))}
        record = {key: Quantity(text, 0) for key, text in texts.items() if key not in ("RA", "DEC")}
        if line.startswith("#") or not _is_a_pulsar(record):
            continue
        if (period := _size_or_zero(texts.get("P0", ""))) > _LONGEST_PERIOD_S and not (units or in_ms):
            raise UsageError(
                f"{origin}, line {number}: is the period {period:g} in ms? Head its column period_ms or period_s"
            )
        if in_ms and period:
            record["P0"] = Quantity(f"{period / 1000:.15f}", last_digit(texts["P0"]) / 2000)
        yield number, record | _plain_position(texts.get("RA", ""), texts.get("DEC", ""))


def _plain_position(ra: str, dec: str) -> Record:
    """A position with the error of a beam's, since such tables list discoveries."""
    try:
        position = position_in(ra, dec)
    except ValueError:  # The mark makes sure that it is reported as a bad record.
        return {"RAJ": Quantity(ra, 0), "DECJ": Quantity(f"{dec}?", 0)}
    if not position:
        return {}
    ra_deg, dec_deg = (Quantity(f"{angle:.6f}", _UNTIMED_POSITION_DEG) for angle in position)
    return {"RAJD": ra_deg, "DECJD": dec_deg}


def _cells(line: str, separator: str | None) -> list[str]:
    """A line's cells. Between spaces, a unit in brackets stays with its heading."""
    if separator is None:
        return re.findall(r'"[^"]*"|[^\s(]+(?:\s*\([^)]*\))?', line.removeprefix("#"))
    return [cell.strip() for cell in next(csv.reader([line[:10_000].rstrip("\r")], delimiter=separator), [])]


def _plain_heading(cell: str) -> tuple[str | None, str]:
    """The key that a heading stands for, and its unit."""
    name, bracketed, appended = _HEADING.fullmatch(cell.lower()[:100]).groups("")  # type: ignore[union-attr]
    return _PLAIN_KEYS.get(name.replace(" ", "_")), (bracketed or appended).strip()


def _is_a_pulsar(record: Record) -> bool:
    """Whether it has a name with a digit, or a name and a period, as no line of units or repeated header has."""
    names = [record[key].text for key in NAME_KEYS if key in record]
    has_period = any(NUMBER.fullmatch(record[key].text) for key in ("P0", "F0") if key in record)
    return any(has_period or re.search(r"\d", name) for name in names)
