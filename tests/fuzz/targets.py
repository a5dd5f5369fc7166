"""What is fuzzed. To add a parser, give `TARGETS` a maker of sound files and a function that uses one."""

import gzip
import io
import os
import tarfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from formats import builders
from psrvote import BadCandidate, refine
from psrvote.formats import parse
from psrvote.images.panels import panel_images
from psrvote.inputs.discovery import Discovery
from psrvote.inputs.lists import listed_paths
from psrvote.inputs.reading import entries_of
from psrvote.inputs.tables import open_table
from psrvote.inputs.tables.scores import ScoreTable
from psrvote.nets import LARGEST_SCORE
from psrvote.scores import score, score_sets
from psrvote.sifting import load_catalogue
from psrvote.store.descriptions import describe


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
    return builders.psrfits(cube, band, periods, tables=builders.history(rng.integers(2)) + spin, columns=floats)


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
    panel_images(candidate)
    for scores in score_sets():
        with suppress(BadCandidate):
            assert np.abs(score([candidate], scores)).max() < LARGEST_SCORE, f"no net could take its {scores}"


def _tar(rng):
    dialect = (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)[rng.integers(3)]
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=dialect) as archive:
        for name in ("a.pfd", "deep/" * 25 + "é.phcx", "notes.txt"):
            member = tarfile.TarInfo(name)
            member.size, member.mtime = rng.integers(1200), 1.5e9 + rng.random()
            archive.addfile(member, io.BytesIO(bytes(member.size)))
    return packed.getvalue()[:8192]


def _zip(rng):
    method = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)[rng.integers(4)]
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in ("a.pfd", rng.bytes(99)), ("é.txt", b""), ("in.tgz", gzip.compress(_tar(rng), mtime=0)):
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return packed.getvalue()


def _read_archive(path):
    for entry in entries_of(enumerate(Discovery([path]))):
        assert not getattr(entry.content, "errno", None), "damage was taken for a fault of the disk"


def _read_cands(data):
    found = parse(_SMALL_ARCHIVE, "beam_00002.ar", data)
    assert np.isfinite([found.dm, found.period_s, found.epoch, refine(found).snr]).all()


def _timer(rng):
    cube = _cube(rng)[:, None].repeat(rng.choice([1, 2, 4]), axis=1)
    return builders.timer(cube, np.linspace(1200, 1600, cube.shape[2]), np.full(len(cube), 0.01))


def _read_list(path):
    describe(str(path), path.parent / "work")
    assert all(map(os.path.isabs, listed_paths(str(path))))


_SMALL_ARCHIVE = builders.small_psrfits()
_LISTS = (
    "path,ra,dec,mjd,beam,pics\n"
    + "".join(f"{n}.pfd,17:40:4{n},-53:40:40,59158.{n},cfbf0000{n},0.{n}\n" for n in range(6)),
    "ra,dec,png_path,candidate_tarball_path\n" + "".join(f"1{n}.5,-{n},plots/{n}.png,{n}.tar\n" for n in range(6)),
)


_PSRCAT = """\
#CATALOGUE 2.0
PSRJ     J0100-0030
RAJ      01:00:08.2     2    ref
DECJ     -00:30:59      6    ref
DM       11.41          2    ref
P0       0.693748       4.0E-6
P1       2.097E-15      3
PEPOCH   53734.0
S400     5.5
@------
PSRJ     J0200+4700
ELONG    11.9           1
ELAT     -44.7          3
F0       173.687        3
F1       -1.7D-15
BINARY   DD
PB       5.74           3
A1       3.36           8
ECC      0.2
@------
"""
_CATALOGUE_EXPORT = """\
#;NAME;;RAJ;;;DECJ;;;F0;;;DM;;;PB;;;A1;;;
;;;(hms);;;(dms);;;(Hz);;;(cm^-3 pc);;;(days);;;(lt sec);;;
1;J0100-0030;ref;01:00:08.2;2.0e-01;ref;-00:30;1.0e+00;ref;1.44;1e-9;ref;11.41;0.02;ref;*;0;*;*;0;*;
2;B0200+47;ref;02:00;1.0e+00;ref;+47;1.0e+00;ref;173.687;3e-3;ref;2.6;0.1;ref;5.74;0.1;ref;3.36;0.1;ref;
"""
_ARFF = """\
% A comment
@RELATION candidates
@attribute 'profile mean' numeric
@attribute dm_mean real
@attribute class {0,1}
@data
""" + "".join(f"{row}.5,-{row}e-1,{'01?'[row % 3]},%/beam/{row}.pfd\n" for row in range(9))


def _through_a_file(name, use, data):
    with TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(data)
        use(path)


def _read_catalogue(path):
    catalogue = load_catalogue(path)
    assert np.isfinite([catalogue.ra_deg, catalogue.dec_deg, catalogue.frequency_hz]).all()
    assert not any(np.isinf(values).any() for values in vars(catalogue).values() if isinstance(values, np.ndarray))


def _read_table(path):
    table = open_table(path)
    for _, scores, _, _ in ScoreTable(table, range(min(len(table.columns), 2))).batches():
        assert np.isfinite(scores).all()
    for _, row in table.rows():
        assert all(isinstance(cell, str) for cell in row.values())


TARGETS = {
    "phcx": Target(_phcx, partial(_read_and_score, "a.phcx")),
    "gzip": Target(_gzipped_phcx, partial(_read_and_score, "a.phcx.gz")),
    "pfd": Target(_pfd, partial(_read_and_score, "a.pfd")),
    "psrfits": Target(_psrfits, partial(_read_and_score, "a.ar")),
    "pulsarx": Target(lambda rng: builders.pulsarx(_cube(rng), 0.002, 240, 50), partial(_read_and_score, "a.ar")),
    "timer": Target(_timer, partial(_read_and_score, "a.ar")),
    "riptide": Target(lambda rng: builders.riptide_json(_cube(rng)[:, 0]), partial(_read_and_score, "a.json")),
    "list": Target(lambda rng: _LISTS[rng.integers(2)].encode(), partial(_through_a_file, "a.csv", _read_list)),
    "tar": Target(_tar, partial(_through_a_file, "a.tar", _read_archive)),
    "zip": Target(_zip, partial(_through_a_file, "a.zip", _read_archive)),
    "cands": Target(lambda rng: builders.CANDS.encode(), _read_cands),
    "catalogue": Target(
        lambda rng: (_PSRCAT, _CATALOGUE_EXPORT)[rng.integers(2)].encode(),
        partial(_through_a_file, "psrcat.db", _read_catalogue),
    ),
    "arff": Target(lambda rng: _ARFF.encode(), partial(_through_a_file, "a.arff", _read_table)),
}
