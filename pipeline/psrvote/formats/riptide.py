"""The candidates that riptide's fast-folding search saves as JSON."""

import base64
import json
import math
from typing import Any

import numpy as np

from psrvote.candidate import Candidate, Frame, check_panel_shape, even_spans
from psrvote.errors import BadCandidate
from psrvote.formats.ids import id_of
from psrvote.sky import beam_in_path, on_the_sky

SUFFIXES: tuple[str, ...] = ()
POSSIBLE_ENDINGS = "json"
MAX_BYTES = 64 << 20

MAX_JSON_VALUES = 100_000
"""Once parsed, `{},` takes 25 times its size. riptide writes a few hundred values, with each array as one text."""

_LARGEST_VALUE = 1e18


def recognises(start: bytes) -> bool:
    start = start[:4096]
    return start.lstrip().startswith(b"{") and b'"params"' in start and b'"ducy"' in start


def parse(data: bytes, origin: str) -> Candidate:
    if sum(map(data.count, (b",", b"[", b"{"))) > MAX_JSON_VALUES:
        raise BadCandidate(f"oversized: more than {MAX_JSON_VALUES:,} JSON values")
    try:
        document = json.loads(data)
        values, observation, subints = document["params"], document["tsmeta"], _panel(document["subints"])
        position = observation.get("skycoord") or {}
        ra, dec = on_the_sky(_number(position, "rajd"), _number(position, "decjd"))
        duration = _number(observation, "tobs")
        is_barycentred = observation.get("barycentered") or observation.get("barycentric")  # PRESTO's, and SIGPROC's.
        profile = subints.sum(axis=0, dtype=np.float64)
        period, spans = _number(values, "period") or 0.0, None
        if duration and 0 < period <= duration:  # It folds only whole turns.
            spans = even_spans(len(subints)) * (duration // period * period / duration)
        return Candidate(
            subints=subints,
            subbands=profile[None].astype(np.float32),
            profile=profile,
            period_s=period,
            dm=_number(values, "dm"),
            ra_deg=ra,
            dec_deg=dec,
            mjd=_number(observation, "mjd") or None,
            duration_s=duration if duration and duration > 0 else None,
            telescope=str(observation.get("telescope") or "")[:80] or None,
            origin=origin,
            subint_spans=spans,
            frame=Frame.BARYCENTRED if is_barycentred else Frame.TOPOCENTRIC,
            snr=_number(values, "snr"),
            beam=beam_in_path(origin),
            id=id_of(data),
        )
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = "corrupt" if data.rstrip().endswith(b"}") else "truncated"
        raise BadCandidate(
            f"{cause}: not as riptide writes a candidate ({type(error).__name__}: {error!s:.80})"
        ) from None


def _panel(array: dict[str, Any]) -> np.ndarray:
    """The time–phase panel in a saved array, which has one axis for a fold of one sub-integration."""
    rows, bins = [1, *array["shape"][-2:]][-2:]
    check_panel_shape(rows, bins)
    kind = {"float32": "<f4", "float64": "<f8"}[array["dtype"]]
    panel = np.frombuffer(base64.b64decode(array["data"]), kind).reshape(rows, bins)
    with np.errstate(invalid="ignore"):
        sound = (np.abs(panel) < _LARGEST_VALUE).all(axis=1, keepdims=True)
    if not sound.any():
        raise BadCandidate("corrupt: the folded data are not numbers, or are far too large")
    return np.where(sound, panel, 0).astype(np.float32)


def _number(values: dict[str, Any], name: str) -> float | None:
    value = values.get(name)
    return float(value) if value is not None and math.isfinite(value) else None
