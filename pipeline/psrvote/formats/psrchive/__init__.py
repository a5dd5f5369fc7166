"""Folds in PSRCHIVE's two formats, PSRFITS and Timer, as dspsr, PulsarX and PSRCHIVE write them."""

import numpy as np

from psrvote.candidate import Candidate
from psrvote.errors import BadCandidate
from psrvote.formats.ids import id_of
from psrvote.formats.psrchive import fits, psrfits, pulsarx, timer
from psrvote.formats.psrchive.fold import SHRINK

SUFFIXES: tuple[str, ...] = (".ar", ".ar2", ".rf", ".sf", ".fits", ".psrfits")

POSSIBLE_ENDINGS = r"zap\w*|calib\w*|clfd|pazi?|clean(ed)?|tm|timer|dd|\d*[ftpd]*scr\w*|(?!ptd?$)[ftpd]{1,4}"
"""What `pam -e` and its like leave in place of those."""

MAX_BYTES = 256 << 20
IF_TOO_LARGE = f"; if it is search-mode data, {psrfits.FOLD_FIRST}; if it is a fold, {SHRINK}"


def recognises(start: bytes) -> bool:
    return start.startswith(fits.MAGIC) or timer.recognises(start)


def parse(data: bytes, origin: str, cands: bytes | None = None) -> Candidate:
    is_fits = fits.MAGIC.startswith(data[: len(fits.MAGIC)])
    if not is_fits and not timer.recognises(data):
        raise BadCandidate("unsupported: neither a FITS file nor a Timer archive")
    # Damaged numbers are found by what they lead to.
    with np.errstate(all="ignore"):
        fold = psrfits.read_fold(data) if is_fits else timer.read_fold(data)
        listed = pulsarx.listed_values(cands, origin, fold) if cands else {}
        return fold.candidate(origin, id_of(data), listed)
