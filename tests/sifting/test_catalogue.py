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
        ("RAJ", "RA", "no position"),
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
    assert (len(old), len(old.problems), len(new), new.problems) == (2521, 6, 4303 - 65, ())
    _, in_old, in_new = np.intersect1d(old.names, new.names, return_indices=True)
    assert np.mean(np.abs(old.frequency_hz[in_old] / new.frequency_hz[in_new] - 1) < 1e-3) > 0.99
    assert np.mean(np.abs(old.dec_deg[in_old] - new.dec_deg[in_new]) < 0.2) > 0.99
    assert np.mean(np.abs(old.ra_deg[in_old] - new.ra_deg[in_new]) < 0.3) > 0.99
