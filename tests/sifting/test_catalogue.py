import contextlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psrvote.errors import UsageError
from psrvote.sifting import load_catalogue

DATABASE = """\
# CATALOGUE 9.9
PSRB     B0100-00                      abc
PSRJ     J0102-0030
RAJ      01:02:00.0               5    abc
DECJ     -00:30                   2    abc
P0       0.5000                   3    abc
P1       1.0E-15
PEPOCH   55000
DM       30.5                     0.25
DM       99
S400
@-----------
WARNING  a stray line
PSRJ     J0600+2326
ELONG    90.000
ELAT     0.000
F0       200.0
DM       10
BINARY   BT
PB       1.0
A1       2.0
ECC      0.6
@-----------
"""

EXPORT = """\
#;NAME;;PSRJ;;RAJ;;;DECJ;;;F0;;;F1;;;PEPOCH;;DM;;;BINARY;;
;;;;;(hms);;;(dms);;;(Hz);;;(s^-2);;;(MJD);;(cm^-3pc);;;(type);;
1;B0100-00;abc;J0102-0030;abc;01:02:00.0;5.0e-01;abc;-00:30;2;abc;2.0;1.2e-03;abc;-4e-15;0;*;55000;*;30.5;0.25;abc;*;*;
2;J0900+10;abc;J0900+10;abc;09:00;0;abc;+10;0;abc;*;0;*;*;0;*;*;*;12;0;abc;*;*;
"""


def load(tmp_path, text):
    (tmp_path / "catalogue").write_bytes(text.encode())
    return load_catalogue(tmp_path / "catalogue")


@pytest.mark.parametrize(
    "text",
    [
        DATABASE,
        "\ufeff" + DATABASE.replace("\n", "\r\n"),
        DATABASE.replace("@-----------\n", ""),
        EXPORT,
        EXPORT.replace(";", ","),
        "Pulsars near my field\n\n" + EXPORT.replace(";", "\t").replace("PSRJ", "psrj").replace("\n", "\r"),
    ],
)
def test_both_forms_give_the_same_pulsar_however_they_were_saved(tmp_path, text):
    catalogue = load(tmp_path, text)
    assert (catalogue.names[0], catalogue.problems) == ("J0102-0030", ())
    assert (catalogue.ra_deg[0], catalogue.dec_deg[0]) == pytest.approx((15.5, -0.5))
    assert catalogue.position_error_deg[0] == pytest.approx(2 / 60, rel=0.01)
    assert (catalogue.frequency_hz[0], catalogue.frequency_error_hz[0]) == pytest.approx((2, 1.2e-3))
    assert 1e15 * catalogue.spin_down[0] == pytest.approx(-4)
    assert (catalogue.dm[0], catalogue.dm_error[0], catalogue.orbital_doppler[0]) == (30.5, 0.25, 0)


def test_ecliptic_positions_and_eccentric_orbits_are_understood(tmp_path):
    catalogue = load(tmp_path, DATABASE)
    assert (catalogue.ra_deg[1], catalogue.dec_deg[1]) == pytest.approx((90, 23.43929))
    assert catalogue.orbital_doppler[1] == pytest.approx(2 * math.pi * 2 / 86_400 * 2)
    assert catalogue.source.endswith("(version 9.9)")


@pytest.mark.parametrize(
    ("good", "bad", "cause"),
    [
        ("-00:30 ", "-00:3x ", "is not a position"),
        ("0.5000", "slow", "P0 is 'slow'"),
        ("0.5000", "0", "P0 is 0"),
        ("30.5", "nan", "DM is 'nan'"),
        ("RAJ", "RAX", "no position"),
    ],
)
def test_a_bad_record_is_reported_and_skipped(tmp_path, good, bad, cause):
    catalogue = load(tmp_path, DATABASE.replace(good, bad))
    (problem,) = catalogue.problems
    assert catalogue.names == ("J0600+2326",)
    assert "line 2: skipped J0102-0030" in problem
    assert cause in problem


@pytest.mark.parametrize("text", ["", "path,label\na.pfd,1\n", "\0\1\2" * 100])
def test_a_file_that_is_no_catalogue_is_refused(tmp_path, text):
    with pytest.raises(UsageError, match=r"is not psrcat\.db"):
        load(tmp_path, text)


@given(st.sampled_from([DATABASE, EXPORT]), st.data())
def test_damage_gives_a_usable_catalogue_or_a_clear_error(tmp_path_factory, text, data):
    at = data.draw(st.integers(0, len(text)))
    damaged = text[:at] + data.draw(st.text('0123456789.:;eE-+*@#" \n²', max_size=6)) + text[at + 2 :]
    with contextlib.suppress(UsageError):
        catalogue = load(tmp_path_factory.getbasetemp(), damaged)
        assert np.isfinite([catalogue.ra_deg, catalogue.dec_deg, catalogue.frequency_hz]).all()


def test_the_two_real_catalogues_agree(data):
    old, new = (load_catalogue(data / "catalogues" / name) for name in ("psrcat.db", "psr_catalog.txt"))
    assert (len(old), len(old.problems), len(new), new.problems) == (2527, 0, 4303 - 65, ())
    _, in_old, in_new = np.intersect1d(old.names, new.names, return_indices=True)
    assert np.mean(np.abs(old.frequency_hz[in_old] / new.frequency_hz[in_new] - 1) < 1e-3) > 0.99
    assert np.mean(np.abs(old.dec_deg[in_old] - new.dec_deg[in_new]) < 0.2) > 0.99
    assert np.mean(np.abs(old.ra_deg[in_old] - new.ra_deg[in_new]) < 0.3) > 0.99


@pytest.mark.parametrize(
    "text",
    [
        "PSR 0102-0030\nRAJ 01:02:00.0 1 0.01\nDECJ -00:30:00 1 0.1\nF0 2.0D0 1 1.2D-10\nC a remark\nDM 30.5 0\n",
        "PSRJ J0102-0030\nLAMBDA 14.08218\nBETA -6.56316\nP 0.5 1\nDM 30.5\n",
        "name,ra,dec,period,dm\nJ0102-0030,01:02:00,-00:30:00,0.5,30.5\n",
        "Our finds\n\nDM;Period (ms);Pulsar;RA;Dec\n30,5;500;PSR J0102-0030;15,5;-0,5\n;;;;\n",
        "# Name  RA (deg)  Dec (deg)  F0  DM\nJ0102-0030  15.5  -0.5  2  30.5\n",
        "PSR,RA,Dec,P,DM,survey,retrieval date\nJ0102-0030,15.5,-0.5,500.0,30.5,GBNCC,2024-01-01\n",
    ],
    ids=["par", "ecliptic par", "plain", "as typed", "spaces", "Pulsar Survey Scraper"],
)
def test_par_files_and_plain_tables_give_the_same_pulsar(tmp_path, text):
    catalogue = load(tmp_path, text)
    assert (catalogue.names, catalogue.problems) == (("J0102-0030",), ())
    found = catalogue.ra_deg[0], catalogue.dec_deg[0], catalogue.frequency_hz[0], catalogue.dm[0]
    assert found == pytest.approx((15.5, -0.5, 2, 30.5), abs=2e-3)
    assert catalogue.dm_error[0] < 0.1 and catalogue.position_error_deg[0] < 0.2


def test_a_period_that_may_be_in_milliseconds_is_asked_about(tmp_path):
    with pytest.raises(UsageError, match="line 2: is the period 500 in ms"):
        load(tmp_path, "name,ra,dec,period,dm\nJ0102-0030,15.5,-0.5,500,30.5\n")


def test_catalogues_add_up_and_a_later_ephemeris_replaces_a_record_by_either_name(tmp_path):
    (tmp_path / "psrcat.db").write_text(DATABASE)
    (tmp_path / "pars").mkdir()
    for name in "0100-00", "J2000+10":
        (tmp_path / "pars" / f"{name}.par").write_text(f"PSR {name}\nRAJ 01:02\nDECJ -00:30\nF0 2.01\nDM 1\n")
    catalogue = load_catalogue(tmp_path / "psrcat.db", tmp_path / "pars")
    assert dict(zip(catalogue.names, catalogue.frequency_hz, strict=True)) == {
        "B0100-00": 2.01,
        "J2000+10": 2.01,
        "J0600+2326": 200,
    }


def test_a_real_export_with_its_columns_reversed_has_the_same_errors(data, tmp_path):
    lines = (data / "catalogues" / "psr_catalog.txt").read_text().splitlines()[:300]
    usual, mirrored = (
        load(tmp_path, "\n".join(";".join(line.split(";")[::step]) for line in lines)) for step in (1, -1)
    )
    assert usual.names == mirrored.names and (usual.position_error_deg == mirrored.position_error_deg).all()


@pytest.mark.parametrize("name", ["psrcat.db", "psr_catalog.txt"])
def test_real_catalogues_give_b_names_and_nothing_else_as_other_names(data, name):
    others = load_catalogue(data / "catalogues" / name).other_names
    assert others["J0835-4510"] == "B0833-45" and len(others) > 500
    assert all(each.startswith("B") for each in others.values())
