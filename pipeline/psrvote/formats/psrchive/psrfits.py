"""Fold-mode PSRFITS."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from psrvote.arrays import Floats, Reals
from psrvote.errors import BadCandidate
from psrvote.formats.polycos import MAX_TERMS, Polycos, nearest
from psrvote.formats.psrchive.fits import BinaryTable, Header, fortran_number, tables_in
from psrvote.formats.psrchive.fold import StoredFold, check_shape
from psrvote.sky import DAY_S, parse_position

FOLD_FIRST = "fold it first, with dspsr or PulsarX's psrfold_fil"

_TOTAL_INTENSITY_FIRST = ("IQUV", "STOKE", "INTEN", "AA+BB")

MAX_SEGMENTS = 1024
MAX_POLYCO_BLOCKS = 1 << 20
_MAX_TEXT_BYTES = 4 << 20

Tables = dict[str, BinaryTable]


def read_fold(data: bytes) -> StoredFold:
    primary = _primary_header(data)
    tables = tables_in(data, primary)
    if "SUBINT" not in tables:
        raise BadCandidate("truncated: the archive has no sub-integrations")
    subint = tables["SUBINT"]
    samples = _total_intensity_samples(subint)
    parts, _, channels = shape = samples.shape[:3]
    frequencies = _channel_frequencies(primary, subint, parts, channels)
    reference = primary.number("OBSFREQ") or subint.header.number("REFFREQ")
    mjd, times, lengths = _start_mjd(primary), subint.scalars("OFFS_SUB"), subint.scalars("TSUBINT")
    times = np.zeros(parts) if times is None else times
    lengths = np.zeros(parts) if lengths is None else lengths
    beam = primary.text("IBEAM").strip("*")
    by_pulsarx = _is_by_pulsarx(primary, tables, beam)
    return StoredFold(
        samples=samples,
        scales=_by_channel(subint, "DAT_SCL", shape, 1),
        offsets=_by_channel(subint, "DAT_OFFS", shape, 0),
        weights=_by_channel(subint, "DAT_WTS", (parts, 1, channels), 1)[:, 0],
        frequencies_mhz=frequencies,
        periods_s=_folding_periods(
            tables, (mjd or 0) + times / DAY_S, reference or float(np.fmax.reduce(frequencies, axis=None))
        ),
        times_s=times,
        lengths_s=lengths,
        reference_mhz=reference,
        dm=_dispersion_measure(primary, tables),
        is_dedispersed=_is_corrected(tables, "DEDISP"),
        auxiliary_dms=None if _is_corrected(tables, "AUX_DM_C") else subint.scalars("AUX_DM"),
        position=parse_position(primary.text("RA"), primary.text("DEC")),
        mjd=mjd,
        telescope=primary.text("TELESCOP"),
        beam="" if by_pulsarx else beam,
        by_pulsarx=by_pulsarx,
    )


def _is_by_pulsarx(primary: Header, tables: Tables, beam: str) -> bool:
    """Whether PulsarX wrote the archive.

    It writes no predictor, history or TBIN. Once PSRCHIVE has added a history, beam 1 of no backend is left.
    """
    if "T2PREDICT" in tables or "POLYCO" in tables:
        return False
    if "HISTORY" not in tables:
        return tables["SUBINT"].header.number("TBIN") == 0
    return beam == "1" and not primary.text("BACKEND") and not primary.text("FRONTEND")


def _primary_header(data: bytes) -> Header:
    """The first header, if it is that of a fold."""
    primary = Header(data)
    mode = primary.text("OBS_MODE").upper()
    if mode != "PSR" and primary.text("FITSTYPE").upper() != "PSRFITS":
        raise BadCandidate("unsupported: a FITS file, but not PSRFITS, so it holds no candidate")
    if mode in ("SEARCH", "SRCH"):
        raise BadCandidate(f"unsupported: search-mode PSRFITS; {FOLD_FIRST}")
    if mode in ("CAL", "FON", "FOF", "PCM"):
        raise BadCandidate(f"unsupported: a calibrator (OBS_MODE is {mode}), not a candidate")
    return primary


def _total_intensity_samples(subint: BinaryTable) -> NDArray[Any]:
    header = subint.header
    polarisations, channels, bins = map(header.count, ("NPOL", "NCHAN", "NBIN"))
    if bins == 1:
        raise BadCandidate(f"unsupported: search-mode PSRFITS; {FOLD_FIRST}")
    check_shape(1, 1, bins)
    samples = subint.numbers("DATA")
    if samples is None or samples.shape[1] != polarisations * channels * bins:
        raise BadCandidate(f"corrupt: DATA does not hold {polarisations} × {channels} × {bins} samples a row")
    check_shape(len(samples), channels, bins)
    wanted = 1 if polarisations == 1 or header.text("POL_TYPE").upper().startswith(_TOTAL_INTENSITY_FIRST) else 2
    return samples.reshape(-1, polarisations, channels, bins)[:, :wanted]


def _by_channel(
    subint: BinaryTable, name: str, shape: tuple[int, ...], default: float, kind: Any = np.float32
) -> Floats:
    """A column as sub-integrations × polarisations × channels. One set may serve all polarisations."""
    parts, polarisations, channels = shape
    column, values = subint.numbers(name), np.empty(shape, kind)
    if column is not None and column.shape[1] % channels:
        raise BadCandidate(f"corrupt: {name} has {column.shape[1]:,} values for {channels:,} channels")
    values[...] = default if column is None else column.reshape(parts, -1, channels)[:, :polarisations]
    return values


def _channel_frequencies(primary: Header, subint: BinaryTable, parts: int, channels: int) -> Reals:
    if "DAT_FREQ" in subint.columns:
        return _by_channel(subint, "DAT_FREQ", (parts, 1, channels), 0, np.float64)[:, 0].view(np.float64)
    centre, bandwidth = primary.number("OBSFREQ") or 0, primary.number("OBSBW") or np.nan
    return np.tile(centre + bandwidth * ((np.arange(channels) + 0.5) / channels - 0.5), (parts, 1))


def _is_corrected(tables: Tables, flag: str) -> bool:
    flags = tables["HISTORY"].numbers(flag) if "HISTORY" in tables else None
    return flags is not None and flags[-1, 0] == 1


def _start_mjd(primary: Header) -> float | None:
    day, seconds, fraction = (primary.number(key) or 0 for key in ("STT_IMJD", "STT_SMJD", "STT_OFFS"))
    return day + (seconds + fraction) / DAY_S if day else None


def _folding_periods(tables: Tables, mjds: Reals, centre_mhz: float) -> Reals:
    """Topocentric periods in seconds at these times, from the first source that has them all."""
    for periods in _stated_periods(tables, mjds, centre_mhz):
        if isinstance(periods, float):
            periods = np.full(len(mjds), periods)
        if periods is not None and 0 < periods.min() <= periods.max() < np.inf:
            return periods
    raise BadCandidate("corrupt: no period, in the PERIOD column, a predictor, TBIN or an ephemeris")


def _dispersion_measure(primary: Header, tables: Tables) -> float | None:
    """The DM, which old archives keep in the ephemeris alone."""
    dm = tables["SUBINT"].header.number("DM")
    if dm is None:
        dm = _ephemeris_value(tables, "DM")
    return primary.number("CHAN_DM") if dm is None else dm


def _stated_periods(tables: Tables, mjds: Reals, centre_mhz: float) -> Iterator[Reals | float | None]:
    """What each source says, the best first."""
    subint = tables["SUBINT"].header
    yield tables["SUBINT"].scalars("PERIOD")
    if "T2PREDICT" in tables:
        yield _from_chebyshev(tables["T2PREDICT"], mjds, centre_mhz)
    if "POLYCO" in tables and tables["POLYCO"].rows <= MAX_POLYCO_BLOCKS:
        yield _from_polyco(tables["POLYCO"], mjds)
    yield (subint.number("TBIN") or 0.0) * (subint.number("NBIN_PRD") or subint.count("NBIN"))
    f0 = _ephemeris_value(tables, "F0")
    yield 1 / f0 if f0 else _ephemeris_value(tables, "P0")


def _ephemeris_value(tables: Tables, key: str) -> float | None:
    if "PSRPARAM" in tables:
        values = _numbers_after(tables["PSRPARAM"].words("PARAM", _MAX_TEXT_BYTES), key)
        return values[0] if values else None
    if "PSREPHEM" in tables and (column := tables["PSREPHEM"].numbers(key)) is not None:
        return fortran_number(str(column.item(-1, 0)))
    return None


def _numbers_after(words: list[str], key: str) -> list[float]:
    """The numbers that follow each occurrence of `key`, up to the next word that is none."""
    numbers, wanted = [], False
    for word in words:
        if wanted and (number := fortran_number(word)) is not None:
            numbers.append(number)
        else:
            wanted = word == key
    return numbers


def _from_polyco(table: BinaryTable, mjds: Reals) -> Reals | None:
    epochs, f0, terms = table.scalars("REF_MJD"), table.scalars("REF_F0"), table.numbers("COEFF")
    if epochs is None or f0 is None or terms is None or terms.shape[1] > MAX_TERMS:
        return None
    if (used := table.scalars("NCOEF")) is not None:
        # The column is as wide as the longest polynomial, and padded with anything.
        terms = np.where(np.arange(terms.shape[1]) < used[:, None], terms, 0)
    return 1 / Polycos(epochs, f0, terms).frequencies_hz(mjds)


def _from_chebyshev(table: BinaryTable, mjds: Reals, centre_mhz: float) -> Reals | None:
    """The periods by a TEMPO2 predictor, whose phase is a Chebyshev series in time and radio frequency, in segments."""
    words = table.words("PREDICT", _MAX_TEXT_BYTES)
    times, bands, terms, time_orders, band_orders = (
        np.array(_numbers_after(words, key))
        for key in ("TIME_RANGE", "FREQ_RANGE", "COEFFS", "NCOEFF_TIME", "NCOEFF_FREQ")
    )
    segments = len(time_orders)
    if not 0 < segments <= MAX_SEGMENTS or not len(times) == len(bands) == 2 * segments == 2 * len(band_orders):
        return None
    orders = np.concatenate((time_orders, band_orders))
    if orders.min() < 1 or orders.max() > MAX_TERMS or (orders % 1).any():
        return None
    ends = np.cumsum(time_orders * band_orders).astype(int)
    if ends[-1] != len(terms):
        return None

    (starts, stops), (lows, highs) = times.reshape(-1, 2).T, bands.reshape(-1, 2).T
    chosen = nearest((starts + stops) / 2, mjds)
    periods = np.empty(len(mjds))
    for at, series in enumerate(np.split(terms, ends[:-1])):
        if not (rows := chosen == at).any():
            continue
        # The first term along each axis is stored doubled. That in time drops out of the derivative.
        series = series.reshape(int(time_orders[at]), -1)
        series[:, 0] /= 2
        place_in_band = 2 * (centre_mhz - lows[at]) / (highs[at] - lows[at]) - 1 if highs[at] != lows[at] else 0
        half_span = (stops[at] - starts[at]) / 2
        slope = chebyshev.chebder(chebyshev.chebval(place_in_band, series.T))
        periods[rows] = half_span * DAY_S / chebyshev.chebval((mjds[rows] - starts[at]) / half_span - 1, slope)
    return periods
