"""Folds in PSRCHIVE's two formats, PSRFITS and Timer, as dspsr, PulsarX and PSRCHIVE write them."""

from psrvote.candidate import Candidate
from psrvote.formats.ids import id_of
from psrvote.formats.psrchive import fits, psrfits, pulsarx, timer
from psrvote.formats.psrchive.fold import ArchiveCandidate
from psrvote.formats.psrchive.layout import SHRINK
from psrvote.sky import beam_in_path

SUFFIXES: tuple[str, ...] = (".ar", ".ar2", ".rf", ".sf", ".fits", ".psrfits")

POSSIBLE_ENDINGS = r"zap\w*|calib\w*|clfd|pazi?|clean(ed)?|tm|timer|dd|\d*[ftpd]*scr\w*|(?!ptd?$)[ftpd]{1,4}"
"""What `pam -e` and its like leave in place of those."""

MAX_BYTES = 256 << 20
IF_TOO_LARGE = f"; if it is search-mode data, {psrfits.FOLD_FIRST}; if it is a fold, {SHRINK}"


def recognises(start: bytes) -> bool:
    return start.startswith(fits.MAGIC) or timer.recognises(start)


def parse(data: bytes, origin: str, cands: bytes | None = None) -> Candidate:
    reader = psrfits if fits.MAGIC.startswith(data[: len(fits.MAGIC)]) else timer
    fields = reader.read_fields(data)
    listed = pulsarx.listed_values(cands, origin, fields) if cands else {}
    fields.update(listed, origin=origin, id=id_of(data))
    if not listed.get("extras"):
        fields["beam"] = beam_in_path(origin) or fields["beam"]
    return ArchiveCandidate.of(fields)
