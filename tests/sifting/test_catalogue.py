import contextlib
import gzip
import math
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import running
from psrvote.errors import UsageError
from psrvote.run import open_run
from psrvote.sifting import load_catalogue
from psrvote.simulate import draw
from psrvote.store.folder import RunFolder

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


PAR = "PSRJ J0102-0030\nRAJ 01:02:00.0\nDECJ -00:30:00\nF0 2.0\nDM 30.5\n"

PRINTED = """\
--------------------------------------------------------------------------------------------
#     PSRJ               RAJ                   DECJ               P0                DM
                         (hms)                 (dms)              (s)               (cm^-3 pc)
--------------------------------------------------------------------------------------------
1     J0102-0030  abc    01:02:00.0   5  abc   -00:30:00  2  abc  0.5000   3  abc   30.5   2.5e-01  abc

2     J0900+10    abc    09:00        0  abc   +10        0  abc  *        0  *     12     0        abc
--------------------------------------------------------------------------------------------
"""


@pytest.mark.parametrize(
    "text",
    [
        "PSRJ;RAJ;DECJ;P0;DM\nJ0102-0030;01:02:00,0;-00:30:00,0;0,5;30,5\n",
        'PSRJ,RAJ,DECJ,P0,DM\nJ0102-0030,"01:02:00,0",-00:30,"5,0E-01","30,5"\n',
        "PSRJ\tRAJ\tDECJ\tP0\tP1\tDM\nJ0102\u22120030\t01 02 00\t\u221200 30 00\t0,5\tN/A\t30,5\n",
        "PSRJ RAJ DECJ P0 DM\nJ0102-0030 01:02:00,0 -00:30:00,0 0,5 30,5\n",
        "PSRJ;RAJ;DECJ;P0;DM\nJ0102-0030;15,5;-0,5;0,5;30,5\n#J0900+10;135;10;1;12\n",
        EXPORT.replace(".", ","),
        PRINTED,
    ],
    ids=["semicolons", "quoted", "from a paper", "spaces", "degrees", "export", "as psrcat prints"],
)
def test_tables_with_the_atnfs_headings_give_the_same_pulsar(tmp_path, text):
    catalogue = load(tmp_path, text)
    assert (catalogue.names, catalogue.problems) == (("J0102-0030",), ())
    found = catalogue.ra_deg[0], catalogue.dec_deg[0], catalogue.frequency_hz[0], catalogue.dm[0]
    assert found == pytest.approx((15.5, -0.5, 2, 30.5))


@pytest.mark.parametrize("header", ["PSRJ,RAJ,DECJ,P0,DM", "name,ra,dec,period,dm"])
def test_decimal_commas_among_commas_are_refused(tmp_path, header):
    with pytest.raises(UsageError, match=r"line 2: more cells than headings.*semicolons"):
        load(tmp_path, f"{header}\nJ0102-0030,01:02:00,-00:30:00,1,5,30,5\n")


@pytest.mark.parametrize("header", ["PSRJ;RAJ;DECJ;P0;DM", "name;ra;dec;period;dm"])
@pytest.mark.parametrize(
    ("cells", "dm"),
    [
        ("3.76;1,778", 1778),
        ("3,76;1.778", 1778),
        ("3,76;1 778,5", 1778.5),
        ("3,76;1,778", 1.778),
        ("3.76;1.778", 1.778),
    ],
)
def test_the_other_numbers_tell_whether_a_dm_is_in_thousands(tmp_path, header, cells, dm):
    assert load(tmp_path, f"{header}\nJ1745-2900;17:45:40.2;-29:00:30;{cells}\n").dm.tolist() == [dm]


def test_a_binary_of_unknown_kind_is_a_binary(tmp_path):
    rows = "".join(f"J{number};01:02;-00:3{number};0,5;{kind}\n" for number, kind in enumerate(["?", "*", "N/A"]))
    assert load(tmp_path, "PSRJ;RAJ;DECJ;P0;BINARY\n" + rows).orbital_doppler.tolist() == [0, 0, 1e-3]


def filled(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def packed(folder, form):
    """Under a name that does not tell its form, as a second download has."""
    return Path(shutil.make_archive(folder, form, folder)).rename(folder.with_name("psrcat_pkg.tar.gz.1"))


@pytest.fixture
def package(tmp_path):
    """A folder with the ATNF's package unpacked in it."""
    others = {"glitch.db": "J0102-0030 J0102-0030 55000(1) 2.0 *\n", "psrcat.c": "int main;", "._psrcat.db": b"\0\5"}
    return filled(tmp_path / "unpacked" / "psrcat_tar", {"psrcat.db": DATABASE, "makeit": "gcc *.c", **others}).parent


@pytest.mark.parametrize("form", ["gztar", "tar", "xztar", "zip", "psrcat_tar", "."])
def test_the_atnfs_package_is_read_packed_or_not(package, form):
    catalogue = load_catalogue(package / form if (package / form).exists() else packed(package, form))
    assert (catalogue.names, catalogue.problems) == (("J0102-0030", "J0600+2326"), ())
    assert catalogue.source.endswith("(version 9.9)")


def test_a_compressed_file_is_read_and_par_files_prevail_over_the_database_beside_them(tmp_path):
    files = {"psrcat.db.gz": gzip.compress(DATABASE.encode()), "a.eph": PAR.replace("30.5", "31"), "old/z.par": PAR}
    assert load_catalogue(filled(tmp_path, files) / "psrcat.db.gz").dm.tolist() == [30.5, 10]
    assert load_catalogue(tmp_path).dm.tolist() == [31, 10]


@pytest.mark.parametrize("form", ["gztar", "tar", "zip"])
def test_a_download_that_was_cut_short_is_refused(package, form):
    path = packed(package, form)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(UsageError, match="truncated"):
        load_catalogue(path)


@pytest.mark.parametrize("form", ["gztar", "zip"])
def test_an_archive_that_holds_too_much_or_no_catalogue_is_refused(tmp_path, form):
    with pytest.raises(UsageError, match="at most 64 MiB"):
        load_catalogue(packed(filled(tmp_path / "large", {f"{name}.par": b"#" * (33 << 20) for name in "ab"}), form))
    with pytest.raises(UsageError, match=r"holds no psrcat\.db"):
        load_catalogue(packed(filled(tmp_path / "other", {"sheet1.xml": "<x/>"}), form))


@pytest.fixture
def pars(tmp_path):
    unusable = {"empty.par": "", "binary.par": b"\0\1", "cut.par": PAR[:32], "lost.par": PAR.replace("RAJ", "#")}
    folder = filled(tmp_path / "pars", {"good.par": PAR, "._good.par": b"\0\5", "notes.txt": "F0 2", **unusable})
    (folder / "gone.par").symlink_to("nowhere")
    return folder


@pytest.mark.parametrize("form", [None, "gztar"])
def test_unusable_par_files_are_named_and_the_others_count(pars, form):
    catalogue = load_catalogue(packed(pars, form) if form else pars)
    assert catalogue.names == ("J0102-0030",) and "J0102-0030: it has no position" in catalogue.problems[-1]
    named = [re.search(r"(\w+)\.par", problem)[1] for problem in catalogue.problems]
    assert named == ["binary", "cut", "empty", "gone", "lost"]


def test_a_folder_with_no_usable_par_file_or_a_spoilt_database_is_refused(pars):
    with pytest.raises(UsageError, match=r"psrcat\.db is not"):
        load_catalogue(filled(pars, {"psrcat.db": "<html>404</html>"}))
    for name in "psrcat.db", "good.par":
        (pars / name).unlink()
    with pytest.raises(UsageError, match="none of its 5 par files"):
        load_catalogue(pars)


def test_a_run_keeps_its_own_copies_of_packages_and_folders(package, pars, tmp_path):
    (tmp_path / "a.pfd").write_bytes(replace(draw(3, 0, 1), suffix=".pfd").file_bytes())
    (pars / "new.par").write_text(PAR.replace("J0102-0030", "J0102-0031"))
    named = [packed(package, "gztar"), package, pars]
    options = "--out", tmp_path / "run", "--images", "none", *(f"--catalogue={path}" for path in named)
    assert f"Skipped {pars / 'cut.par'}" in running.psrvote("run", tmp_path / "a.pfd", *options).output
    copies = RunFolder(tmp_path / "run").kept_catalogues()
    assert [load_catalogue(copy).names for copy in copies] == [load_catalogue(path).names for path in named]
    for folder in package, pars:
        shutil.rmtree(folder)
    named[0].unlink()
    running.psrvote("run", "--out", tmp_path / "run")
    assert open_run(tmp_path / "run").sifting.catalogue.count("(version 9.9)") == 2


@pytest.mark.parametrize(
    ("association", "cluster"),
    [
        ("GC:Ter5", "Terzan 5"),
        ("GC:Terzan_6", "Terzan 6"),
        ("GC:47Tuc(NGC104)", "47 Tuc"),
        ("XRS:W29[gch+02],GC:M28(NGC6626)[dpr+22]", "M28"),
        ("GC:NGC6121(M4)", "M4"),
        ("GC:NGC6440,XRS:CX1", "NGC 6440"),
        ("GC:OmegaCen(NGC5139)", "Omega Cen"),
        ("GC:GLIMPSE-C01", "GLIMPSE-C01"),
        ("SNR:Vela,OPT:NGC:1", None),
    ],
)
def test_a_cluster_is_named_as_people_write_it_and_outlasts_a_par_file(tmp_path, association, cluster):
    record = "PSRJ J1800-2000A\nRAJ 18:00:00\nDECJ -20:00:00\nP0 0.005\n"
    (tmp_path / "psrcat.db").write_text(f"{record}ASSOC {association}\n@\n")
    (tmp_path / "a.par").write_text(record)
    assert load_catalogue(tmp_path / "psrcat.db", tmp_path / "a.par").clusters.get("J1800-2000A") == cluster


def test_a_plain_table_names_clusters(tmp_path):
    (tmp_path / "a.csv").write_text("name,ra,dec,period,dm,cluster\nJ1,10,20,0.1,5,Terzan 5\nJ2,10,20,0.2,5,\n")
    assert load_catalogue(tmp_path / "a.csv").clusters == {"J1": "Terzan 5"}


@pytest.mark.parametrize("name", ["psrcat.db", "psr_catalog.txt"])
def test_the_real_catalogues_name_their_clusters_alike(data, name):
    clusters = load_catalogue(data / "catalogues" / name).clusters
    names = "J1748-2446A", "J0024-7204C", "J1824-2452A", "J1748-2021A", "J1623-2631"
    assert [clusters[name] for name in names] == ["Terzan 5", "47 Tuc", "M28", "NGC 6440", "M4"]
