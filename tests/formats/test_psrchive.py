"""The PSRFITS and Timer readers against PSRCHIVE, as a reader and as a writer."""

import csv
import shutil

import numpy as np
import pytest

from formats import builders
from psrvote import read, score
from psrvote.formats.psrchive import fits
from psrvote.nets.loading import load_model
from psrvote.sky import parse_position


@pytest.fixture(scope="module")
def converted(psrchive, data, tmp_path_factory):
    """Each real .pfd candidate, and the archive that pam makes of it."""
    folder, folds = tmp_path_factory.mktemp("converted"), sorted(data.glob("candidates/*/*.pfd"))
    psrchive("pam", "-a", "PSRFITS", "-e", "sf", "-u", folder, *folds)
    return {fold: folder / f"{fold.stem}.sf" for fold in folds}


@pytest.fixture
def assert_agrees(psrchive):
    def check(path):
        found = read(path)
        lines = psrchive("pdv", "-tRK", "-j", "pscrunch,dedisperse,fscrunch,tscrunch", path).splitlines()
        profile = np.loadtxt([line for line in lines if line.startswith("0 0 ")], usecols=3)
        # PSRCHIVE adds in single precision and prints six digits, baseline and all.
        assert found.profile == pytest.approx(profile, rel=1e-5, abs=1e-5 * np.ptp(profile)), path.name
        period, dm = map(float, psrchive("vap", "-n", "-c", "period,dm", path).split()[-2:])
        assert (found.native.periods_s[0], found.dm) == pytest.approx((period, dm), rel=1e-6), path.name

    return check


def test_real_archives_give_psrchives_profile(assert_agrees, data):
    archives = list((data / "formats/psrfits").iterdir())
    assert len(archives) == 2
    for path in archives:
        assert_agrees(path)


def test_converted_folds_give_psrchives_profile(assert_agrees, converted):
    assert len(converted) == 28
    for path in converted.values():
        assert_agrees(path)


def test_converted_pulsars_are_still_found(converted, data):
    with (data / "candidates/labels.csv").open() as file:
        pulsars = [row["path"] for row in csv.DictReader(file) if row["label"] == "1" and row["note"] != "faint"]
    archives = [archive for fold, archive in converted.items() if fold.as_posix().endswith(tuple(pulsars))]
    votes = load_model(None).vote(score(map(read, archives))).votes
    assert len(votes) > 15
    assert np.mean(votes == 10) >= 0.9, votes
    assert votes.all()


@pytest.mark.parametrize("options", ["-D", "--reverse_freqs", "-f 4", "-F", "-T", "-b 2", "-D -f 2 -t 3"])
def test_archives_that_pam_has_changed_give_psrchives_profile(assert_agrees, psrchive, converted, options, tmp_path):
    path = shutil.copy(next(path for path in converted.values() if "DM62.40" in path.name), tmp_path / "a.ar")
    psrchive("paz", "-m", "-z", "3 4 9", "-w", "2", "-I", "17 5", path)
    psrchive("pam", "-m", *options.split(), path)
    assert_agrees(path)


@pytest.mark.parametrize("kind", ["AABB", "AABBCRCI", "IQUV"])
def test_polarised_weighted_archives_give_psrchives_profile(assert_agrees, kind, tmp_path):
    rng = np.random.default_rng(0)
    cube = builders.dispersed(builders.BAND, builders.PERIODS) + rng.normal(size=(3, 2 if kind == "AABB" else 4, 8, 64))
    options = {"cards": {"POL_TYPE": kind}, "columns": {"DAT_WTS": rng.integers(0, 5, (3, 8)).astype(np.float32)}}
    (tmp_path / "a.ar").write_bytes(builders.psrfits(cube, builders.BAND, builders.PERIODS, **options))
    assert_agrees(tmp_path / "a.ar")


def test_a_polyco_gives_psrchives_period(assert_agrees, tmp_path):
    table = builders.polyco([60000.46, 60000.5], [7.0, 100.0], [[3, 6, 30]] * 2)
    cube = builders.dispersed(builders.BAND, builders.PERIODS[:1])
    (tmp_path / "a.ar").write_bytes(builders.psrfits(cube, builders.BAND, None, tables=table))
    assert_agrees(tmp_path / "a.ar")


@pytest.mark.parametrize("steps", [["--period 0.2705"], ["-d 390"], ["-D", "-d 390"], ["-D", "--DD"]], ids=" ".join)
def test_a_real_archive_with_new_values_gives_psrchives_profile(assert_agrees, psrchive, data, steps, tmp_path):
    path = shutil.copyfile(next(data.glob("formats/psrfits/J1827*")), tmp_path / "a.ar")
    for step in steps:
        psrchive("pam", "-m", *step.split(), path)
    assert_agrees(path)


def test_real_timer_archives_give_psrchives_profile_and_observation(assert_agrees, psrchive, data):
    for path in (data / "formats/timer").iterdir():
        assert_agrees(path)
        found, (_, mjd, length, ra, dec) = read(path), psrchive("vap", "-n", "-c", "mjd,length,ra,dec", path).split()
        assert (found.mjd, found.ra_deg, found.dec_deg) == pytest.approx(
            (float(mjd), *parse_position(ra, dec)), abs=1e-5
        )
        assert found.duration_s == pytest.approx(float(length), rel=1e-3)


@pytest.mark.parametrize("kind", ["AABB", "AABBCRCI", "IQUV", "polyco", "J1644", "J1827", "dedispersed"])
def test_zapped_conversions_to_timer_give_psrchives_profile(assert_agrees, psrchive, data, kind, tmp_path):
    cube = builders.dispersed(builders.BAND, builders.PERIODS) + np.random.default_rng(0).normal(size=(3, 4, 8, 64))
    if kind == "polyco":
        table = builders.polyco([60000.46, 60000.5], [7.0, 100.0], [[3, 6, 30]] * 2)
        content = builders.psrfits(cube[:1], builders.BAND, None, tables=table)
    elif kind.isupper() and kind[0] != "J":
        cube = cube[:, : 2 if kind == "AABB" else 4]
        content = builders.psrfits(cube, builders.BAND, builders.PERIODS, cards={"POL_TYPE": kind})
    else:
        content = next(data.glob(f"formats/psrfits/{kind if kind[0] == 'J' else 'J1827'}*")).read_bytes()
    (tmp_path / "a.sf").write_bytes(content)
    psrchive("paz", "-m", "-z", "3 4", tmp_path / "a.sf")
    psrchive("pam", "-a", "Timer", "-e", "ar", *["-D"] * (kind == "dedispersed"), tmp_path / "a.sf")
    assert not (tmp_path / "a.ar").read_bytes().startswith(b"SIMPLE")
    assert_agrees(tmp_path / "a.ar")


def test_pulsarx_archives_are_still_undone_exactly_once_psrchive_has_zapped_them(psrchive, data, tmp_path):
    path = shutil.copyfile(next(data.glob("formats/pulsarx/accelerated*")), tmp_path / "a.ar")
    psrchive("paz", "-z", "3", "-e", "zap", path)
    before, after = (read(tmp_path / name).subbands for name in ("a.ar", "a.zap"))
    np.testing.assert_allclose(after[:20] * 31, before[:20] * 32, atol=1e-3)


@pytest.mark.parametrize("steps", [[], ["-D"], ["-a Timer"], ["-D", "-a Timer"]], ids=" ".join)
def test_a_falling_band_gives_psrchives_profile(assert_agrees, psrchive, steps, tmp_path):
    band = builders.BAND[::-1]
    cube = builders.dispersed(band, builders.PERIODS) + np.random.default_rng(0).normal(0, 0.1, (3, 1, 8, 64))
    options = {"primary": {"OBSBW": -400.0}, "cards": {"CHAN_BW": -50.0}}
    (path := tmp_path / "a.ar").write_bytes(builders.psrfits(cube, band, builders.PERIODS, **options))
    for step in steps:
        psrchive("pam", "-m", *step.split(), path)
    assert_agrees(path)
    assert set(read(path).subbands.argmax(axis=1)) <= {15, 16, 17}


@pytest.mark.parametrize("steps", [[], ["-D"], ["-D", "-f 2"]], ids=" ".join)
def test_each_rows_auxiliary_dm_is_removed_as_psrchive_removes_it(assert_agrees, psrchive, steps, tmp_path):
    extra = np.array([0.0, 1.0, 2.0])
    delays = builders.DELAY_S * (30 * (builders.BAND**-2 - 1400**-2) + extra[:, None] * builders.BAND**-2)
    cube = builders.pulse(64, 0.25 + delays / 0.01, 0.04)[:, None]
    (path := tmp_path / "a.ar").write_bytes(builders.psrfits(cube, builders.BAND, builders.PERIODS))
    psrchive("pam", "-m", "-r", "0", path)
    # PSRCHIVE takes the column only where its own history names a model.
    content = bytearray(path.read_bytes())
    tables = fits.tables_in(bytes(content), fits.Header(bytes(content)))
    tables["SUBINT"].data = content
    tables["SUBINT"].numbers("AUX_DM")[:, 0] = extra
    at = tables["HISTORY"].header.end + tables["HISTORY"].columns["DM_MODEL"][0]
    content[at : at + 4] = b"mine"
    path.write_bytes(content)
    for step in steps:
        psrchive("pam", "-m", *step.split(), path)
    assert_agrees(path)
    assert set(read(path).cube.profiles.argmax(axis=2).ravel()) <= {15, 16, 17}
