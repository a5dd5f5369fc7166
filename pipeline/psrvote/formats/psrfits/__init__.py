"""Fold-mode PSRFITS archives, as dspsr, PulsarX and PSRCHIVE write them."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Flags, Reals
from psrvote.candidate import DISPERSION, Candidate, check_panel_shape
from psrvote.cube import Cube
from psrvote.errors import BadCandidate
from psrvote.formats.psrfits import fits, pulsarx
from psrvote.formats.psrfits.dedispersion import dedispersed, groups_of
from psrvote.formats.psrfits.spin import Tables, dispersion_measure, folding_periods
from psrvote.sky import DAY_S, parse_position

SUFFIXES: tuple[str, ...] = (".ar", ".ar2", ".rf", ".sf", ".fits", ".psrfits")
MAX_BYTES = 256 << 20
MAX_PROFILES = 1 << 21
"""Sub-integrations × channels."""

_FOLD_FIRST = "fold it first, with dspsr or PulsarX's psrfold_fil"
_SHRINK = "shrink it with `pam -p -f FACTOR -e small.ar`"
IF_TOO_LARGE = f"; if it is search-mode data, {_FOLD_FIRST}; if it is a fold, {_SHRINK}"

_TOTAL_INTENSITY_FIRST = ("IQUV", "STOKE", "INTEN", "AA+BB")


def parse(data: bytes, origin: str) -> Candidate:
    primary = _primary_header(data)
    tables = fits.tables(data, primary)
    if "SUBINT" not in tables:
        raise BadCandidate("truncated: the archive has no sub-integrations")
    # Damaged numbers are found by what they lead to.
    with np.errstate(all="ignore"):
        return _candidate(primary, tables, origin)


def companion(origin: str) -> Path | None:
    return place[0] if (place := pulsarx.table_and_row(origin)) else None


def _primary_header(data: bytes) -> fits.Header:
    if not fits.MAGIC.startswith(data[: len(fits.MAGIC)]):
        raise BadCandidate(
            "unsupported: not a FITS file; if it is a Timer archive, convert it with `pam -a PSRFITS -e sf`"
        )
    primary = fits.Header(data)
    mode = primary.text("OBS_MODE").upper()
    if primary.text("FITSTYPE").upper() != "PSRFITS" and mode != "PSR":
        raise BadCandidate("unsupported: a FITS file, but not PSRFITS, so it holds no candidate")
    if mode in ("SEARCH", "SRCH"):
        raise BadCandidate(f"unsupported: search-mode PSRFITS; {_FOLD_FIRST}")
    if mode in ("CAL", "FON", "FOF", "PCM"):
        raise BadCandidate(f"unsupported: a calibrator (OBS_MODE is {mode}), not a candidate")
    return primary


def _candidate(primary: fits.Header, tables: Tables, origin: str) -> Candidate:
    subint = tables["SUBINT"]
    samples = _total_intensity_samples(subint)
    parts, _, channels, _ = samples.shape
    frequencies = _channel_frequencies(primary, subint, parts, channels)
    weights, gains, baseline = _calibration(subint, samples)
    # A zapped channel may have lost its frequency.
    known = np.isfinite(frequencies) & (frequencies > 0)
    if channels > 1 and (weights * ~known).any():
        raise BadCandidate("corrupt: a channel in use has no valid frequency")
    centres = _channel_centres(frequencies, known)
    # The band may rise, fall or have been joined out of order.
    bands = groups_of(channels)[slice(None) if centres is None else centres.argsort().argsort()]

    mjd = _start_mjd(primary)
    offsets = subint.scalars("OFFS_SUB")
    mjds = (mjd or 0) + (np.zeros(parts) if offsets is None else offsets / DAY_S)
    reference = _reference_mhz(primary, subint, centres)
    periods = folding_periods(tables, mjds, reference)
    dm = dispersion_measure(primary, tables)

    turns = np.zeros((parts, channels))
    if dm and not _is_dedispersed(tables):
        delays = DISPERSION * dm * (1 / frequencies**2 - 1 / np.square(reference))
        turns = np.where(known, delays, 0) / periods[:, None]
    profiles = dedispersed(samples, gains, turns, bands)
    cube = Cube.aligned(profiles, *map(np.zeros, profiles.shape[:2]))

    period, position, snr = float(periods[parts // 2]), _position(primary), None
    span_s = float(mjds[-1] - mjds[0]) * DAY_S
    p_dot = float(periods[-1] - periods[0]) / span_s if span_s > 0 else None
    epoch = (parts // 2 + 0.5) / parts
    if listing := pulsarx.listing_for(origin, period):
        period, dm, position, snr = listing.period_s, listing.dm, listing.position or position, listing.snr
        epoch = 0.5
    ra, dec = position or (None, None)
    lengths = subint.scalars("TSUBINT")
    duration = 0.0 if lengths is None else float(lengths.sum())
    return Candidate(
        subints=cube.subints,
        subbands=cube.subbands,
        profile=cube.profile + baseline,
        period_s=period,
        dm=dm,
        frequencies_mhz=None if centres is None else np.bincount(bands, centres) / np.bincount(bands),
        ra_deg=ra,
        dec_deg=dec,
        mjd=mjd,
        duration_s=duration if 0 < duration < np.inf else None,
        telescope=primary.text("TELESCOP").strip("*") or None,
        origin=origin,
        cube=cube,
        snr=snr,
        p_dot=p_dot,
        epoch=epoch,
    )


def _total_intensity_samples(subint: fits.Table) -> NDArray[Any]:
    """Sub-integrations × the one or two polarisations that add up to Stokes I × channels × bins."""
    header = subint.header
    parts, polarisations, channels, bins = map(header.count, ("NAXIS2", "NPOL", "NCHAN", "NBIN"))
    if bins == 1:
        raise BadCandidate(f"unsupported: search-mode PSRFITS; {_FOLD_FIRST}")
    check_panel_shape(1, bins)
    samples = subint.numbers("DATA")
    if samples is None or samples.shape[1] != polarisations * channels * bins:
        raise BadCandidate(f"corrupt: DATA does not hold {polarisations} × {channels} × {bins} samples a row")
    if parts * channels > MAX_PROFILES:
        raise BadCandidate(f"oversized: {parts * channels:,} profiles; the limit is {MAX_PROFILES:,}; {_SHRINK}")
    wanted = 1 if header.text("POL_TYPE").upper().startswith(_TOTAL_INTENSITY_FIRST) else 2
    return samples.reshape(parts, polarisations, channels, bins)[:, :wanted]


def _by_channel(subint: fits.Table, name: str, shape: tuple[int, ...], default: float) -> Reals:
    """A column as sub-integrations × polarisations × channels. One set may serve all polarisations."""
    if (column := subint.numbers(name)) is None:
        return np.full(shape, default, np.float64)
    parts, polarisations, channels = shape
    if column.shape[1] % channels:
        raise BadCandidate(f"corrupt: {name} has {column.shape[1]:,} values for {channels:,} channels")
    return np.broadcast_to(column.reshape(parts, -1, channels)[:, :polarisations].astype(np.float64), shape)


def _calibration(subint: fits.Table, samples: NDArray[Any]) -> tuple[Reals, Reals, float]:
    """Weights that add up to 1, the gains that make a weighted mean of the samples, and its baseline."""
    parts, _, channels = shape = samples.shape[:3]
    scales, offsets = _by_channel(subint, "DAT_SCL", shape, 1), _by_channel(subint, "DAT_OFFS", shape, 0)
    weights = _by_channel(subint, "DAT_WTS", (parts, 1, channels), 1)
    baselines = (offsets + scales * samples[..., 0]).sum(axis=1, keepdims=True)
    live = (weights > 0) & np.isfinite(weights * baselines)
    if not live.any():
        raise BadCandidate("empty: every channel is zapped")
    weights = np.where(live, weights, 0)
    weights /= weights.sum()
    return weights[:, 0], np.where(live, weights * scales, 0), float(np.sum(weights * baselines, where=live))


def _channel_frequencies(primary: fits.Header, subint: fits.Table, parts: int, channels: int) -> Reals:
    """Sub-integrations × channels. Adding weighted channels leaves each row with frequencies of its own."""
    if subint.numbers("DAT_FREQ") is not None:
        return _by_channel(subint, "DAT_FREQ", (parts, 1, channels), 0)[:, 0]
    centre, bandwidth = primary.number("OBSFREQ") or np.nan, primary.number("OBSBW") or np.nan
    return np.broadcast_to(centre + bandwidth * ((np.arange(channels) + 0.5) / channels - 0.5), (parts, channels))


def _channel_centres(frequencies: Reals, known: Flags) -> Reals | None:
    """Each channel's mean frequency. One that has none takes it from its neighbours."""
    centres = np.sum(frequencies, axis=0, where=known) / known.sum(axis=0)
    if not len(found := np.flatnonzero(np.isfinite(centres))):
        return None
    return np.interp(np.arange(len(centres)), found, centres[found])


def _reference_mhz(primary: fits.Header, subint: fits.Table, centres: Reals | None) -> float:
    """The frequency whose pulse stays where it is."""
    stated = primary.number("OBSFREQ") or subint.header.number("REFFREQ")
    return stated or (0.0 if centres is None else float(centres.mean()))


def _is_dedispersed(tables: Tables) -> bool:
    flags = tables["HISTORY"].scalars("DEDISP") if "HISTORY" in tables else None
    return flags is not None and flags[-1] == 1


def _start_mjd(primary: fits.Header) -> float | None:
    day, seconds, fraction = (primary.number(key) or 0 for key in ("STT_IMJD", "STT_SMJD", "STT_OFFS"))
    return day + (seconds + fraction) / DAY_S if day else None


def _position(primary: fits.Header) -> tuple[float, float] | None:
    position = parse_position(primary.text("RA"), primary.text("DEC"))
    # PSRCHIVE writes zeros for a position that it does not know.
    return None if position == (0, 0) else position
