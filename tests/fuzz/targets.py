"""What is fuzzed. To add a parser, give `TARGETS` a maker of sound files and a function that uses one."""

import gzip
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from formats import builders
from psrvote import BadCandidate
from psrvote.formats import parse
from psrvote.formats.psrfits import pulsarx
from psrvote.scores import SCORE_SETS, score


@dataclass(frozen=True)
class Target:
    sample: Callable[[np.random.Generator], bytes]

    use: Callable[[bytes], None]
    """Passes by returning or by raising a `PsrvoteError`."""


def _cube(rng):
    """Noise, a bare pulse or both, in a shape that is often at the edge of what is allowed."""
    shape = rng.choice([1, 2, 5]), rng.choice([1, 2, 7]), rng.choice([4, 5, 9, 32, 75])
    pulse = builders.pulse(shape[2], rng.random(), rng.choice([0.02, 0.3]))
    return rng.choice([0.01, 1, 1000]) * pulse + rng.choice([0, 1, 1]) * rng.normal(size=shape)


def _phcx(rng):
    cube, plane = _cube(rng), rng.integers(0, 256, (rng.choice([1, 2, 9]), 3), np.uint8)
    rows = (builders.stretched(cube.sum(axis)) for axis in (1, 0, (0, 1)))
    if rng.random() < 0.3:
        return builders.phcx(*rows)
    best = "<Snr>12.5</Snr><Width>0.1</Width>"
    return builders.phcx(*rows, plane=plane, dms=45 + np.arange(len(plane)), search=plane, best=best)


def _pfd(rng):
    position = {"position": None} if rng.random() < 0.2 else {}
    return builders.pfd(_cube(rng), order=rng.choice(["<", ">"]), **position)


def _psrfits(rng):
    cube = _cube(rng)[:, None].repeat(rng.choice([1, 2, 4]), axis=1)
    spins = (
        b"",
        builders.polyco([60000.4, 60000.5], [100.0, 100.1], [[0, 1, 2]] * 2),
        builders.chebyshev_predictor((60000.45, 60000.55, [[2e9, 5], [864_000, 77], [2_160, 1]])),
        builders.ephemeris("F0 100", "DM 30"),
    )
    spin = spins[rng.integers(len(spins))]
    band = np.linspace(1200, 1600, cube.shape[2])[:: rng.choice([1, -1])]
    floats = {"DATA": cube.astype(np.float32)} if rng.random() < 0.2 else {}
    periods = np.full(len(cube), 0.0 if spin else 0.01)
    return builders.psrfits(
        cube, band, periods, tables=builders.history(rng.integers(2)) + spin, columns=floats
    )


def _gzipped_phcx(rng):
    data = _phcx(rng)
    cut = rng.integers(len(data))
    return gzip.compress(data[:cut], mtime=0) + gzip.compress(data[cut:], mtime=0)


def _read_and_score(name, data):
    candidate = parse(data, name)
    for field in ("subints", "subbands", "profile", "frequencies_mhz", "period_s", "dm", "mjd", "duration_s"):
        value = getattr(candidate, field)
        assert value is None or np.isfinite(value).all(), f"{field} is not finite"
    assert candidate.ra_deg is None or (abs(candidate.ra_deg) <= 360 and abs(candidate.dec_deg) <= 90)
    for scores in SCORE_SETS:
        with suppress(BadCandidate):
            assert np.isfinite(score([candidate], scores)).all(), f"{scores} is not finite"


def _read_cands(data):
    for listing in pulsarx.parse(data).values():
        assert np.isfinite(listing.dm)


TARGETS = {
    "phcx": Target(_phcx, partial(_read_and_score, "a.phcx")),
    "gzip": Target(_gzipped_phcx, partial(_read_and_score, "a.phcx.gz")),
    "pfd": Target(_pfd, partial(_read_and_score, "a.pfd")),
    "psrfits": Target(_psrfits, partial(_read_and_score, "a.ar")),
    "cands": Target(lambda rng: builders.CANDS.encode(), _read_cands),
}
