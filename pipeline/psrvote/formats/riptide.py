"""The candidates that riptide's fast-folding search saves as JSON."""

import base64
import json
import math
from typing import Any

import numpy as np

from psrvote.candidate import Candidate, Frame, check_panel_shape
from psrvote.errors import BadCandidate

SUFFIXES: tuple[str, ...] = ()
POSSIBLE_ENDINGS = "json"
MAX_BYTES = 64 << 20

_LARGEST_VALUE = 1e18


def recognises(start: bytes) -> bool:
    start = start[:4096]
    return start.lstrip().startswith(b"{") and b'"params"' in start and b'"ducy"' in start


def parse(data: bytes, origin: str) -> Candidate:
    try:
        document = json.loads(data)
        values, observation, subints = document["params"], document["tsmeta"], _panel(document["subints"])
        position = observation.get("skycoord") or {}
        ra, dec, duration = _number(position, "rajd"), _number(position, "decjd"), _number(observation, "tobs")
        placed = ra is not None and dec is not None and abs(ra) <= 360 and abs(dec) <= 90
        is_barycentred = observation.get("barycentered") or observation.get("barycentric")  # PRESTO's, and SIGPROC's.
        profile = subints.sum(axis=0, dtype=np.float64)
        return Candidate(
            subints=subints,
            subbands=profile[None].astype(np.float32),
            profile=profile,
            period_s=_number(values, "period") or 0.0,
            dm=_number(values, "dm"),
            ra_deg=ra if placed else None,
            dec_deg=dec if placed else None,
            mjd=_number(observation, "mjd") or None,
            duration_s=duration if duration and duration > 0 else None,
            telescope=str(observation.get("telescope") or "")[:80] or None,
            origin=origin,
            frame=Frame.BARYCENTRED if is_barycentred else Frame.TOPOCENTRIC,
            snr=_number(values, "snr"),
        )
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = "corrupt" if data.rstrip().endswith(b"}") else "truncated"
        raise BadCandidate(
            f"{cause}: not as riptide writes a candidate ({type(error).__name__}: {error!s:.80})"
        ) from None


def _panel(array: dict[str, Any]) -> np.ndarray:
    """A fold of one sub-integration is saved with one axis."""
    rows, bins = [1, *array["shape"]][-2:]
    check_panel_shape(rows, bins)
    kind = {"float32": "<f4", "float64": "<f8"}[array["dtype"]]
    panel = np.frombuffer(base64.b64decode(array["data"]), kind).reshape(rows, bins)
    with np.errstate(invalid="ignore"):
        if not (sound := (np.abs(panel) < _LARGEST_VALUE).all(axis=1, keepdims=True)).any():
            raise BadCandidate("corrupt: the folded data are not numbers, or are far too large")
    return np.where(sound, panel, 0).astype(np.float32)


def _number(values: dict[str, Any], name: str) -> float | None:
    return float(value) if (value := values.get(name)) is not None and math.isfinite(value) else None
