"""Fold-mode PSRFITS."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Floats, Reals
from psrvote.errors import BadCandidate
from psrvote.formats.psrchive import fits
from psrvote.formats.psrchive.fold import StoredFold, check_shape
from psrvote.formats.psrchive.spin import Tables, dispersion_measure, folding_periods
from psrvote.sky import DAY_S, parse_position

FOLD_FIRST = "fold it first, with dspsr or PulsarX's psrfold_fil"

_TOTAL_INTENSITY_FIRST = ("IQUV", "STOKE", "INTEN", "AA+BB")


def read_fold(data: bytes) -> StoredFold:
    primary = _primary_header(data)
    tables = fits.tables(data, primary)
    if "SUBINT" not in tables:
        raise BadCandidate("truncated: the archive has no sub-integrations")
    subint = tables["SUBINT"]
    samples = _total_intensity_samples(subint)
    parts, _, channels = shape = samples.shape[:3]
    frequencies = _channel_frequencies(primary, subint, parts, channels)
    reference = primary.number("OBSFREQ") or subint.header.number("REFFREQ")
    mjd, times, lengths = _start_mjd(primary), subint.scalars("OFFS_SUB"), subint.scalars("TSUBINT")
    times = np.zeros(parts) if times is None else times
    beam = primary.text("IBEAM").strip("*")
    by_pulsarx = _is_by_pulsarx(primary, tables, beam)
    return StoredFold(
        samples=samples,
        scales=_by_channel(subint, "DAT_SCL", shape, 1),
        offsets=_by_channel(subint, "DAT_OFFS", shape, 0),
        weights=_by_channel(subint, "DAT_WTS", (parts, 1, channels), 1)[:, 0],
        frequencies_mhz=frequencies,
        periods_s=folding_periods(
            tables, (mjd or 0) + times / DAY_S, reference or float(np.fmax.reduce(frequencies, axis=None))
        ),
        span_s=times.item(-1) - times.item(0),
        reference_mhz=reference,
        dm=dispersion_measure(primary, tables),
        is_dedispersed=_is_dedispersed(tables),
        position=parse_position(primary.text("RA"), primary.text("DEC")),
        mjd=mjd,
        duration_s=0.0 if lengths is None else sum(lengths.tolist()),
        telescope=primary.text("TELESCOP"),
        beam="" if by_pulsarx else beam,
        by_pulsarx=by_pulsarx,
    )


def _is_by_pulsarx(primary: fits.Header, tables: Tables, beam: str) -> bool:
    """Whether PulsarX wrote the archive.

    It writes no predictor, history or TBIN. Once PSRCHIVE has added a history, beam 1 of no backend is left.
    """
    if "T2PREDICT" in tables or "POLYCO" in tables:
        return False
    if "HISTORY" not in tables:
        return tables["SUBINT"].header.number("TBIN") == 0
    return beam == "1" and not primary.text("BACKEND") and not primary.text("FRONTEND")


def _primary_header(data: bytes) -> fits.Header:
    primary = fits.Header(data)
    mode = primary.text("OBS_MODE").upper()
    if mode != "PSR" and primary.text("FITSTYPE").upper() != "PSRFITS":
        raise BadCandidate("unsupported: a FITS file, but not PSRFITS, so it holds no candidate")
    if mode in ("SEARCH", "SRCH"):
        raise BadCandidate(f"unsupported: search-mode PSRFITS; {FOLD_FIRST}")
    if mode in ("CAL", "FON", "FOF", "PCM"):
        raise BadCandidate(f"unsupported: a calibrator (OBS_MODE is {mode}), not a candidate")
    return primary


def _total_intensity_samples(subint: fits.BinaryTable) -> NDArray[Any]:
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
    subint: fits.BinaryTable, name: str, shape: tuple[int, ...], default: float, kind: Any = np.float32
) -> Floats:
    """A column as sub-integrations × polarisations × channels. One set may serve all polarisations."""
    parts, polarisations, channels = shape
    column, values = subint.numbers(name), np.empty(shape, kind)
    if column is not None and column.shape[1] % channels:
        raise BadCandidate(f"corrupt: {name} has {column.shape[1]:,} values for {channels:,} channels")
    values[...] = default if column is None else column.reshape(parts, -1, channels)[:, :polarisations]
    return values


def _channel_frequencies(primary: fits.Header, subint: fits.BinaryTable, parts: int, channels: int) -> Reals:
    if "DAT_FREQ" in subint.columns:
        return _by_channel(subint, "DAT_FREQ", (parts, 1, channels), 0, np.float64)[:, 0].view(np.float64)
    centre, bandwidth = primary.number("OBSFREQ") or 0, primary.number("OBSBW") or np.nan
    return np.tile(centre + bandwidth * ((np.arange(channels) + 0.5) / channels - 0.5), (parts, 1))


def _is_dedispersed(tables: Tables) -> bool:
    flags = tables["HISTORY"].numbers("DEDISP") if "HISTORY" in tables else None
    return flags is not None and flags[-1, 0] == 1


def _start_mjd(primary: fits.Header) -> float | None:
    day, seconds, fraction = (primary.number(key) or 0 for key in ("STT_IMJD", "STT_SMJD", "STT_OFFS"))
    return day + (seconds + fraction) / DAY_S if day else None
