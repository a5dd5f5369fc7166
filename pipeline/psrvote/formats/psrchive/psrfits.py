"""Fold-mode PSRFITS."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from psrvote.arrays import Reals
from psrvote.errors import BadCandidate
from psrvote.formats.polycos import MAX_TERMS, Polycos
from psrvote.formats.psrchive import layout
from psrvote.formats.psrchive.chebyshev import predicted_periods
from psrvote.formats.psrchive.fits import BinaryTable, Header, Remembered, fortran_number, tables_in, value_in
from psrvote.formats.psrchive.fold import Observation, fields_of
from psrvote.formats.psrchive.layout import KIND_OF, Layout, Place, Shape, check_shape
from psrvote.sky import DAY_S, parse_position

FOLD_FIRST = "fold it first, with dspsr or PulsarX's psrfold_fil"

_TOTAL_INTENSITY_FIRST = ("IQUV", "STOKE", "INTEN", "AA+BB")

MAX_POLYCO_BLOCKS = 1 << 20
_MAX_TEXT_BYTES = 4 << 20

Tables = dict[str, BinaryTable]

_OBSERVATION_KEYS = ("OBSFREQ", "OBSBW", "STT_IMJD", "STT_SMJD", "STT_OFFS", "RA", "DEC", "TELESCOP", "IBEAM")


class _Structure(NamedTuple):
    """What the archives of a survey share, whatever their beam and their candidate."""

    layout: Layout
    is_dedispersed: bool
    by_pulsarx: bool

    observation_cards: Callable[[bytes], tuple[bytes, ...]]
    """Takes from a file the arguments of `_observation`."""

    dm_card: slice

    table_places: dict[str, tuple[int, int, int]]
    """Each table's first byte, its number of rows and their width."""

    def tables(self, data: bytes) -> Tables:
        places = self.table_places.items()
        return {name: BinaryTable(Header(data, at), data, rows, width) for name, (at, rows, width) in places}


def read_fields(data: bytes) -> dict[str, Any]:
    structure = _structure_of(data)
    observation = _observation(structure.observation_cards(data), structure.by_pulsarx)
    if (dm := fortran_number(value_in(data[structure.dm_card]))) is None:
        dm = _dm_elsewhere(data)
    return fields_of(data, structure.layout, observation, dm, structure.is_dedispersed, _periods_elsewhere)


@Remembered
def _structure_of(data: bytes, primary: Header) -> _Structure:
    _check_is_fold(primary)
    tables = tables_in(data, primary)
    if "SUBINT" not in tables:
        raise BadCandidate("truncated: the archive has no sub-integrations")
    subint = tables["SUBINT"]
    shape, samples = _total_intensity_samples(subint)
    channels = shape[2]
    places = {
        layout.SAMPLES: samples,
        layout.SCALES: _by_channel(subint, "DAT_SCL", channels),
        layout.OFFSETS: _by_channel(subint, "DAT_OFFS", channels),
        layout.WEIGHTS: _by_channel(subint, "DAT_WTS", channels),
        layout.FREQUENCIES: _by_channel(subint, "DAT_FREQ", channels),
        layout.PERIODS: _by_channel(subint, "PERIOD", 1),
        layout.SECONDS: _by_channel(subint, "OFFS_SUB", 1),
        layout.LENGTHS: _by_channel(subint, "TSUBINT", 1),
        layout.AUXILIARY_DMS: None if _is_corrected(tables, "AUX_DM_C") else _by_channel(subint, "AUX_DM", 1),
    }
    return _Structure(
        Layout.of(shape, places),
        is_dedispersed=_is_corrected(tables, "DEDISP"),
        by_pulsarx=_is_by_pulsarx(primary, tables),
        observation_cards=itemgetter(subint.header.value_at("REFFREQ"), *map(primary.value_at, _OBSERVATION_KEYS)),
        dm_card=subint.header.value_at("DM"),
        table_places={name: (table.header.start, table.rows, table.width) for name, table in tables.items()},
    )


@lru_cache(maxsize=256)
def _observation(cards: tuple[bytes, ...], by_pulsarx: bool) -> Observation:
    *numbers, ra, dec, telescope, beam = map(value_in, cards)
    reference, centre, bandwidth, day, seconds, fraction = (fortran_number(text) or 0.0 for text in numbers)
    return Observation(
        reference_mhz=centre or reference,
        position=parse_position(ra, dec),
        mjd=day + (seconds + fraction) / DAY_S if day else None,
        telescope=telescope,
        beam="" if by_pulsarx else beam.strip("*"),
        band_mhz=(centre, bandwidth or np.nan),
        by_pulsarx=by_pulsarx,
    )


def _is_by_pulsarx(primary: Header, tables: Tables) -> bool:
    """Whether PulsarX wrote the archive.

    It writes no predictor, history or TBIN. Once PSRCHIVE has added a history, beam 1 of no backend is left.
    """
    if "T2PREDICT" in tables or "POLYCO" in tables:
        return False
    if "HISTORY" not in tables:
        return tables["SUBINT"].header.number("TBIN") == 0
    return not primary.text("BACKEND") and not primary.text("FRONTEND") and primary.text("IBEAM").strip("*") == "1"


def _check_is_fold(primary: Header) -> None:
    mode = primary.text("OBS_MODE").upper()
    if mode != "PSR" and primary.text("FITSTYPE").upper() != "PSRFITS":
        raise BadCandidate("unsupported: a FITS file, but not PSRFITS, so it holds no candidate")
    if mode in ("SEARCH", "SRCH"):
        raise BadCandidate(f"unsupported: search-mode PSRFITS; {FOLD_FIRST}")
    if mode in ("CAL", "FON", "FOF", "PCM"):
        raise BadCandidate(f"unsupported: a calibrator (OBS_MODE is {mode}), not a candidate")


def _total_intensity_samples(subint: BinaryTable) -> tuple[Shape, Place]:
    header = subint.header
    polarisations, channels, bins = map(header.count, ("NPOL", "NCHAN", "NBIN"))
    if bins == 1:
        raise BadCandidate(f"unsupported: search-mode PSRFITS; {FOLD_FIRST}")
    check_shape(1, 1, bins)
    column = subint.locate("DATA")
    if column is None or column[1] != polarisations * channels * bins:
        raise BadCandidate(f"corrupt: DATA does not hold {polarisations} × {channels} × {bins} samples a row")
    check_shape(subint.rows, channels, bins)
    start, _, kind = column
    wanted = 1 if polarisations == 1 or header.text("POL_TYPE").upper().startswith(_TOTAL_INTENSITY_FIRST) else 2
    size = bins * kind.itemsize
    return (subint.rows, wanted, channels, bins), Place(KIND_OF[kind], start, subint.width, channels * size, size)


def _by_channel(subint: BinaryTable, name: str, channels: int) -> Place | None:
    """A column with a number for each channel. One set may serve all polarisations."""
    if (column := subint.locate(name)) is None:
        return None
    start, count, kind = column
    if count % channels:
        raise BadCandidate(f"corrupt: {name} has {count:,} values for {channels:,} channels")
    return Place(KIND_OF[kind], start, subint.width, channels * kind.itemsize if count > channels else 0, kind.itemsize)


def _is_corrected(tables: Tables, flag: str) -> bool:
    return "HISTORY" in tables and tables["HISTORY"].last(flag) == 1


@np.errstate(all="ignore")  # Damaged numbers are found by what they lead to.
def _periods_elsewhere(data: bytes, observation: Observation) -> Reals:
    """Each row's topocentric period in seconds, from the first source besides PERIOD that has them all."""
    tables = _structure_of(data).tables(data)
    subint = tables["SUBINT"]
    times, frequencies = subint.scalars("OFFS_SUB"), subint.numbers("DAT_FREQ")
    mjds = (observation.mjd or 0) + (np.zeros(subint.rows) if times is None else times) / DAY_S
    centre_mhz = observation.reference_mhz
    if not centre_mhz:
        centre_mhz = np.nan if frequencies is None else float(np.fmax.reduce(frequencies, axis=None))
    for periods in _stated_periods(tables, mjds, centre_mhz):
        if isinstance(periods, float):
            periods = np.full(len(mjds), periods)
        if periods is not None and 0 < periods.min() <= periods.max() < np.inf:
            return periods
    raise BadCandidate("corrupt: no period, in the PERIOD column, a predictor, TBIN or an ephemeris")


def _dm_elsewhere(data: bytes) -> float | None:
    """Old archives keep the DM in the ephemeris alone."""
    dm = _ephemeris_value(_structure_of(data).tables(data), "DM")
    return Header(data).number("CHAN_DM") if dm is None else dm


def _stated_periods(tables: Tables, mjds: Reals, centre_mhz: float) -> Iterator[Reals | float | None]:
    """What each source says, the best first."""
    subint = tables["SUBINT"].header
    if "T2PREDICT" in tables:
        yield predicted_periods(_numbers_by_key(tables["T2PREDICT"], "PREDICT"), mjds, centre_mhz)
    if "POLYCO" in tables and tables["POLYCO"].rows <= MAX_POLYCO_BLOCKS:
        yield _from_polyco(tables["POLYCO"], mjds)
    yield (subint.number("TBIN") or 0.0) * (subint.number("NBIN_PRD") or subint.count("NBIN"))
    f0 = _ephemeris_value(tables, "F0")
    yield 1 / f0 if f0 else _ephemeris_value(tables, "P0")


def _ephemeris_value(tables: Tables, key: str) -> float | None:
    if "PSRPARAM" in tables:
        values = _numbers_by_key(tables["PSRPARAM"], "PARAM").get(key)
        return values[0] if values else None
    if "PSREPHEM" in tables and (column := tables["PSREPHEM"].numbers(key)) is not None:
        return fortran_number(str(column.item(-1, 0)))
    return None


def _numbers_by_key(table: BinaryTable, column: str) -> dict[str, list[float]]:
    """For each word of a column of text, the numbers that follow it wherever it stands."""
    numbers: dict[str, list[float]] = {}
    following: list[float] = []
    for word in table.words(column, _MAX_TEXT_BYTES):
        if word[0].isalpha() or (number := fortran_number(word)) is None:
            following = numbers.setdefault(word, [])
        else:
            following.append(number)
    return numbers


def _from_polyco(table: BinaryTable, mjds: Reals) -> Reals | None:
    epochs, f0, terms = table.scalars("REF_MJD"), table.scalars("REF_F0"), table.numbers("COEFF")
    if epochs is None or f0 is None or terms is None or terms.shape[1] > MAX_TERMS:
        return None
    if (used := table.scalars("NCOEF")) is not None:
        # The column is as wide as the longest polynomial, and padded with anything.
        terms = np.where(np.arange(terms.shape[1]) < used[:, None], terms, 0)
    return 1 / Polycos(epochs, f0, terms).frequencies_hz(mjds)
