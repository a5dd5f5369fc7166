"""The lines of refold.txt, through a real shell, to stand-ins for the folders that say what they were given."""

import os
import struct
import subprocess
import tarfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import running
from formats import builders
from psrvote.candidate import LIGHT_M_S, Frame
from psrvote.scores.facts import extra_column
from psrvote.show.export.raw_data import RawFinder
from psrvote.show.export.refold import refold_commands

PROGRAMS = "prepfold", "dspsr", "psrfold_fil"
START = 60_000.5
QUICK = ("--images", "none", "--workers", 1)


class Words(list):
    def number(self, option, place=1):
        return float(self[self.index(option) + place])

    def files(self):
        return [word for word in self if word.startswith("/")]


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs lines in an empty folder, and returns the arguments of each program."""
    for folder in "bin", "here":
        (tmp_path / folder).mkdir()
    for program in PROGRAMS:
        (tmp_path / "bin" / program).write_text(f"#!/bin/sh\nprintf '%s\\0' \"$@\" > {program}.words\n")
        (tmp_path / "bin" / program).chmod(0o755)
    monkeypatch.chdir(tmp_path / "here")

    def run(lines, **variables):
        environment = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "TEMPLATE": "my template", **variables}
        assert not subprocess.run(
            ["sh", "-e"], input=os.fsencode(lines), env=environment, check=True, capture_output=True
        ).stderr
        return [Words(os.fsdecode(Path(f"{program}.words").read_bytes()).split("\0")[:-1]) for program in PROGRAMS]

    return run


def lines_for(candidate, named=None, par="a.par", **changes):
    values = defaultdict(type(None), id="abc", path=os.fsencode(candidate), period_s=0.002, dm=30, mjd=START)
    values |= {"duration_s": 180, "frame": Frame.TOPOCENTRIC, extra_column("filterbank_path"): named, **changes}
    return refold_commands(values, par, RawFinder())


def filterbank(path, late_s=0, seconds=180, ra=60000.0):
    def word(text):
        return struct.pack("<i", len(text)) + text.encode()

    reals = {"tstart": round(START + late_s / 86_400, 9), "tsamp": 0.01, "fch1": 1500, "foff": -1, "src_raj": ra}
    header = word("HEADER_START") + word("source_name") + word("field")
    header += b"".join(word(name) + struct.pack("<d", value) for name, value in reals.items())
    header += b"".join(word(name) + struct.pack("<i", value) for name, value in {"nchans": 8, "nbits": 2}.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header + word("HEADER_END") + bytes(200 * seconds))
    return str(path)


def search_psrfits(path, late_s, told_by):
    """60 s, in rows of 2 s. Backends differ in how they tell a later file's start."""
    late = defaultdict(int, {told_by: late_s})
    primary = {"SIMPLE": True, "BITPIX": 8, "NAXIS": 0, "STT_IMJD": 60_000, "STT_SMJD": 43_200 + late["STT_SMJD"]}
    columns = {"OFFS_SUB": late["OFFS_SUB"] + 1 + 2.0 * np.arange(30), "DATA": np.zeros((30, 20_000), np.int16)}
    rows = builders.fits_table("SUBINT", columns, NSBLK=200, TBIN=0.01, NSUBOFFS=late["NSUBOFFS"] // 2)
    path.write_bytes(builders.fits_header(**primary) + builders.history(0) + rows)
    return str(path)


@pytest.mark.parametrize(
    ("named", "lies_at"),
    [
        ("beam.fil", "survey/folds/beam.fil"),
        ("raw/beam.fil", "survey/raw/beam.fil"),  # PulsarX ran above, with -o folds/NAME.
        ("../raw/beam.fil", "survey/raw/beam.fil"),
        ("beam.fil", "here/beam.fil"),
        ("/scratch/no/more/beam.fil", "survey/beam.fil"),
        ("raw/*.fil", "survey/raw/beam.fil"),
        ("-it's $(touch x) `a`;*.fil", "survey/-it's $(touch x) `a`;*.fil"),
    ],
)
def test_the_raw_file_is_found_from_wherever_pulsarx_ran(shell, tmp_path, named, lies_at):
    raw = filterbank(tmp_path / lies_at)
    prepfold, dspsr, psrfold_fil = shell(lines := lines_for(tmp_path / "survey/folds/a_00001.ar", named))
    assert prepfold == ["-par", "a.par", "-nosearch", "-noxwin", "-o", "abc", raw]
    assert dspsr == ["-E", "a.par", "-L", "3", "-A", "-O", "abc", raw]
    assert psrfold_fil == ["--parfile", "a.par", "-L", "3", "--template", "my template", "-o", "abc", "-f", raw]
    assert lines.count("#") == 1 and not Path("x").exists()


def test_a_published_link_leads_to_the_work_folder_and_another_days_file_is_passed_over(shell, tmp_path):
    raw = filterbank(tmp_path / "work" / "beam.fil")
    filterbank(tmp_path / "results" / "beam.fil", late_s=86_400)
    (tmp_path / "results" / "a.ar").symlink_to(tmp_path / "work" / "a.ar")
    assert shell(lines_for(tmp_path / "results" / "a.ar", "beam.fil"))[0].files() == [raw]


def test_data_that_are_elsewhere_are_named_as_they_were(shell, tmp_path):
    prepfold, _, psrfold_fil = shell(lines := lines_for(tmp_path / "a.ar", "/tape/a 1.sf /tape/a 2.sf"))
    assert (
        prepfold.files() == ["/tape/a 1.sf", "/tape/a 2.sf"] and "--psrfits" in psrfold_fil and "No raw data" in lines
    )
    assert shell(lines_for(tmp_path / "a.ar", "beam.fil"))[1].files() == [str(tmp_path / "beam.fil")]


@pytest.mark.parametrize("content", [b"", b"SIMPLE  =", b"HEADER_END", builders.small_psrfits()])
def test_a_file_that_is_not_understood_is_trusted_by_its_name(shell, tmp_path, content):
    (tmp_path / "beam.fits").write_bytes(content)
    assert shell(lines_for(tmp_path / "folds" / "a.ar", "beam.fits"))[2][-3:] == [
        "--psrfits",
        "-f",
        f"{tmp_path}/beam.fits",
    ]


@pytest.mark.parametrize(("name", "is_psrfits"), [("my beam.fil", False), ("my beam.FITS", True), ("a.sf", True)])
def test_data_that_nothing_names_come_from_the_shell(shell, name, is_psrfits):
    given = shell(lines_for("/a.pfd"), DATA=name)
    assert [words[-1] for words in given] == [name] * 3 and ("--psrfits" in given[2]) == is_psrfits


def test_all_of_an_observations_files_are_given_in_order_and_no_others(shell, tmp_path):
    ours = [filterbank(tmp_path / f"beam2_{number}.fil", 60 * (number - 9), 60) for number in (9, 10, 11)]
    for number in 9, 10, 11, 12:  # Another beam, with the same header, that ran for longer.
        filterbank(tmp_path / f"beam1_{number}.fil", 60 * (number - 9), 60)
    filterbank(tmp_path / "beam2_8.fil", -60, 60, ra=70000.0)
    filterbank(tmp_path / "beam2_13.fil", 3600, 60)
    filterbank(tmp_path / "beam2_10_cleaned.fil", 60, 60)
    prepfold, dspsr, psrfold_fil = shell(lines_for(tmp_path / "a.ar", "beam2_9.fil"))
    assert prepfold.files() == dspsr.files() == psrfold_fil.files() == ours
    assert "--cont" in psrfold_fil and not {"--frac", "--psrfits"} & set(psrfold_fil)
    Path(ours[1]).unlink()
    assert "# Only 60 s" in lines_for(tmp_path / "a.ar", "beam2_9.fil")


@pytest.mark.parametrize("told_by", ["STT_SMJD", "NSUBOFFS", "OFFS_SUB"])
def test_psrfits_files_are_joined_too(shell, tmp_path, told_by):
    names = "uwl_230225.sf", "uwl_230225_1.sf", "uwl_230225_2.sf"
    files = [search_psrfits(tmp_path / name, 60 * number, told_by) for number, name in enumerate(names)]
    prepfold, _, psrfold_fil = shell(lines_for(tmp_path / "a.ar", names[0]))
    assert prepfold[-4:] == ["-psrfits", *files] and psrfold_fil[-6:] == ["--cont", "--psrfits", "-f", *files]


def test_a_segment_is_folded_as_a_segment(shell, tmp_path):
    for number in range(4):
        filterbank(tmp_path / f"beam_{number}.fil", 180 * number)
    prepfold, dspsr, psrfold_fil = shell(lines_for(tmp_path / "a.ar", "beam_0.fil", mjd=START + 360 / 86_400))
    assert [prepfold.number("-start"), prepfold.number("-end")] == pytest.approx([0.5, 0.75])
    assert [psrfold_fil.number("--frac"), psrfold_fil.number("--frac", 2)] == pytest.approx([0.5, 0.75])
    assert [dspsr.number("-S"), dspsr.number("-T")] == pytest.approx([360, 180]) and len(dspsr.files()) == 4


@pytest.mark.parametrize(("duration_s", "subint_s"), [(1, 2), (90, 2), (None, 10), (1e6, 600)])
def test_a_sub_integration_holds_at_least_one_of_pulsarxs_blocks(shell, duration_s, subint_s):
    assert shell(lines_for("/a.ar", duration_s=duration_s))[2].number("-L") == subint_s


@pytest.mark.parametrize("acceleration", [50, -50])
def test_without_a_par_file_each_program_follows_the_same_pulses(shell, acceleration):
    """Each has its own epoch and its own sign. Getting either wrong costs a turn or more."""
    p_dot = acceleration * 0.002 / LIGHT_M_S
    prepfold, dspsr, psrfold_fil = shell(lines_for("/a.ar", par=None, p_dot=p_dot, telescope="MeerKAT"))
    times = np.linspace(0, 180, 7)
    true = 1 / (0.002 + p_dot * (times - 90))
    predictor = dict(map(str.split, Path(dspsr[dspsr.index("-P") + 1]).read_text().splitlines()))
    since_pepoch = times - (psrfold_fil.number("--pepoch") - START) * 86_400
    for frequencies in (
        prepfold.number("-f") + prepfold.number("-fd") * times,
        (1 - float(predictor["ACC:"]) / LIGHT_M_S * times) / float(predictor["PERIOD:"]),
        psrfold_fil.number("--f0") + psrfold_fil.number("--f1") * since_pepoch,
    ):
        assert frequencies == pytest.approx(true, abs=1e-6)
    assert {"-topo", "-nosearch"} <= set(prepfold) and "meerkat" in dspsr and "meerkat" in psrfold_fil
    assert prepfold.number("-dm") == float(predictor["DM:"]) == psrfold_fil.number("--dm") == 30


def test_a_barycentric_period_with_no_position_is_left_for_prepfold_to_correct(shell):
    prepfold, dspsr, _ = shell(lines := lines_for("/a.pfd", par=None, frame=Frame.BARYCENTRIC))
    assert "-topo" not in prepfold and prepfold.number("-f") == 500 and dspsr.number("-c") == 0.002
    assert "Only prepfold" in lines


def test_the_exports_lead_from_a_pulsarx_tarball_to_its_raw_data(shell, data, tmp_path):
    source, beam = data / "awkward" / "epoch-outside", tmp_path / os.fsdecode(b"caf\xe9 1")
    beam.mkdir()
    with tarfile.open(beam / "folds.tar", "w") as tar:
        tar.add(source, "folds")
    late_s = (59502.4583333333 - START) * 86_400
    files = [filterbank(beam / f"beam0{number}.fil", late_s + 3600 * (number - 1), 3600) for number in (0, 1)]
    running.psrvote("run", beam / "folds.tar", "--out", tmp_path / "run", *QUICK)
    running.psrvote("export", tmp_path / "run", "--out", tmp_path / "here", "--format", "par", "--min-votes", 1)
    prepfold, _, psrfold_fil = shell(os.fsdecode(Path("refold.txt").read_bytes()))
    assert Path(prepfold[1]).is_file() and psrfold_fil.files() == files
    assert psrfold_fil.number("--frac") == pytest.approx(0.5, abs=0.001)
    running.psrvote("export", tmp_path / "run", "--out", tmp_path / "jar", "--format", "candyjar")
    (row,) = running.rows_of(tmp_path / "jar" / "candidates.csv")
    assert row["filterbank_path"].endswith("/caf%E9%201/beam00.fil")
    assert float(row["f0_opt"]) == pytest.approx(500, abs=1e-4)  # It is topocentric as it stands.
