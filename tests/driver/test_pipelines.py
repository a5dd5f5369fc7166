"""In the place of PICS: the names and tables that pipelines leave, and those that they read."""

import gzip
import shutil
import sys
import tarfile

import numpy as np
import pandas as pd
import pytest
import xarray

from formats import builders
from psrvote import BadCandidate, open_run
from psrvote.errors import UsageError
from psrvote.formats import parse
from psrvote.inputs.discovery import Discovery
from psrvote.show.review.session import ReviewSession
from psrvote.store.descriptions import describe
from running import copy_of, exported, psrvote, rows_of

QUICK = ("--images", "none")


def test_folds_are_found_under_the_names_that_pipelines_give_them(tmp_path):
    folds = {
        "a.pfd.36scrunch": builders.small_pfd(),
        "b.ar.zap": builders.small_psrfits(1),
        "c.FTp": builders.small_psrfits(2),
        "d.calib.gz": gzip.compress(builders.timer(np.eye(8)[None, None], builders.BAND, [0.1])),
        "e.json": builders.riptide_json(np.eye(8)),
        "really-a-pfd.ar": builders.small_pfd(3),
    }
    others = ["a.pfd.bestprof", "a.pfd.36scrunch.png", "a.pfd.ps", "a.pfd.polycos", "b.ar.zap.log"]
    (tmp_path / "in").mkdir()
    for name, content in (folds | dict.fromkeys([*others, "meta.json", "birdies.zap"], b'{"params": 1}')).items():
        (tmp_path / "in" / name).write_bytes(content)
    (tmp_path / "anything").write_bytes(builders.small_phcx())
    shutil.make_archive(tmp_path / "z", "tar", tmp_path / "in")
    for name in "in", "z.tar":
        psrvote("run", tmp_path / name, tmp_path / "anything", "--out", tmp_path / "run", *QUICK)
        run = open_run(tmp_path / "run")
        assert sorted(path.rpartition("/")[2] for path in run.to_pandas().path) == sorted([*folds, "anything"])
        assert not run.rejections and sum(run.passed_over.values()) == 7 and run.passed_over[".json"] == 1

    opened = []
    sys.addaudithook(lambda event, arguments: opened.append(arguments[0]) if event == "open" and opened[:1] else None)
    opened.append(None)
    assert not {file.path.rpartition("/")[2] for file in Discovery([tmp_path / "in"])} & set(others)
    assert not [path for path in opened if str(tmp_path) in str(path)]
    opened.clear()


def test_three_bins_are_unsupported_and_zeros_are_no_position():
    with pytest.raises(BadCandidate, match=r"^unsupported: a fold of 3 phase bins"):
        parse(builders.pfd(np.ones((2, 2, 3))), "a.pfd")
    files = {
        "a.pfd": builders.small_pfd(position=(b"00:00:00.0000", b"00:00:00.0000")),
        "a.phcx": builders.small_phcx().replace(b"120.5", b"0.0").replace(b"-45.25", b"0"),
        "a.json": builders.riptide_json(np.eye(8), rajd=0, decjd=0),
    }
    assert [parse(data, name).ra_deg for name, data in files.items()] == [None] * 3


def test_a_lists_columns_correct_the_files_and_are_kept_exported_and_shown(survey, tmp_path):
    files, run = copy_of(survey, tmp_path / "in", 40), tmp_path / "run"
    (tmp_path / "in" / "beam").mkdir()
    files[3] = files[3].rename(tmp_path / "in" / "beam" / files[3].name)
    (tmp_path / "list.csv").write_text(
        "Path;RA;Dec;MJD;Beam;PICS score;note;snr\n"
        f"{files[0]};17:40:44,58;−53:40:40;5,91585E+04;cfbf00123;0,25;=a note;-3\n"
        f"{files[1]};265,5;-0,5;;;NaN;007;\n"
        f"{files[2]};00:00:00;00:00:00;;;;;\n"
        "in;;;;1;0,5;;\n"
        "in/beam;1h30m;-00d30m;;7,0;;;\n"
    )
    psrvote("run", tmp_path / "in", "--out", run, *QUICK)
    own = open_run(run).to_pandas().set_index("path")
    assert "Scored 0 " in psrvote("run", tmp_path / "list.csv", "--out", run, "--min-votes", 1, *QUICK).stderr
    psrvote("run", run, "--out", merged := tmp_path / "merged", "--min-votes", 1, *QUICK)
    first, second, third, fourth, fifth = (
        open_run(merged).to_pandas().set_index("path").loc[str(each)] for each in files[:5]
    )
    assert first[["ra_deg", "dec_deg", "mjd", "PICS score", "listed_snr"]].tolist() == pytest.approx(
        [265.18575, -53.677778, 59158.5, 0.25, -3]
    )
    assert (first.beam, first.note, second.note, second.ra_deg) == ("cfbf00123", "=a note", "007", 265.5)
    assert (second.mjd, third.ra_deg) == (own.mjd[str(files[1])], own.ra_deg[str(files[2])])
    assert (fourth.ra_deg, fourth.dec_deg, fourth.beam, fifth.beam) == (22.5, -0.5, "7", "1")
    assert "'=a note" in {row["note"] for row in rows_of(exported(run))}
    assert xarray.open_zarr(run / "candidates.zarr").extra_snr.min() == -3
    best = next(row for row in rows_of(run / "shortlist.csv") if row["beam"] == "1")
    assert (
        best["PICS score"] == "0.5" and ("PICS score", "0.5") in ReviewSession(open_run(run)).card(best["id"])["facts"]
    )
    for _ in range(2):
        psrvote("export", run, "--out", tmp_path / "all.csv")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("400,10,", "is no position"),
        ("17.5,-53:40,", "degrees or in hours"),
        ("1,,", "no position"),
        (",,2020-11-05", "no MJD"),
    ],
)
def test_a_cell_that_cannot_be_understood_is_named_before_any_work(tmp_path, cells, cause):
    (tmp_path / "list.csv").write_text(f"path,ra,dec,mjd\na.pfd,1,1,59000\nb.pfd,{cells}\n")
    with pytest.raises(UsageError, match=f"line 3: .*{cause}"):
        describe(str(tmp_path / "list.csv"), tmp_path / "work")


def test_a_real_candyjar_table_is_an_input_and_gains_our_columns_and_nothing_else(data, tmp_path):
    table, run = tmp_path / "candidates.csv", tmp_path / "run"
    table.write_bytes(original := (data / "candyjar" / "candidates.csv").read_bytes())
    plots = sorted({cell for cell in original.decode().split(",") if cell.endswith(".png")})
    (tmp_path / "folds").mkdir()
    for seed, plot in enumerate(plots):
        (tmp_path / "folds" / plot[len("plots/") : -len(".png")]).write_bytes(builders.small_pfd(seed))
    psrvote("run", table, "--out", run, *QUICK)
    frame = open_run(run).to_pandas()
    assert len(frame) == len(plots) and set(frame.beam) == {"cfbf00000"} and frame.pics_palfa.notna().all()
    np.testing.assert_allclose(frame.ra_deg, 265.18575)

    for _ in range(2):
        assert "62 of its 63 rows" in psrvote("export", run, "--add-to", table, "--out", table).stderr
    before, after = original.splitlines(), table.read_bytes().splitlines()
    assert [line if number == 1 else line.rsplit(b",", 4)[0] for number, line in enumerate(after)] == before
    added = pd.read_csv(table, skiprows=[1]).set_index("psrvote_id")
    np.testing.assert_allclose(added.pics_psrvote, frame.set_index("id").probability[added.index], atol=1e-6)


def test_pulsarx_tarballs_go_in_by_candyjars_table_and_come_out_with_their_real_beam(tmp_path):
    stem, run = "s_60000.5000000000_cfbf00012", tmp_path / "run"
    (tmp_path / f"{stem}.cands").write_text(builders.CANDS)
    for number, late_s in (1, 0), (2, 7):
        (tmp_path / f"{stem}_0000{number}.ar").write_bytes(builders.small_psrfits(number, primary={"STT_OFFS": late_s}))
    with tarfile.open(tmp_path / "beam.tar.gz", "w:gz") as tar:
        for path in sorted(tmp_path.glob("s_*"), reverse=True):
            tar.add(path, path.name)
            path.unlink()
    rows = (f"plots/{stem}_0000{number}.png,beam.tar.gz,0.{number}\n" for number in (1, 2))
    (tmp_path / "candidates.csv").write_text("".join(["png_path,candidate_tarball_path,pics_palfa\n", *rows]))
    psrvote("run", tmp_path / "candidates.csv", "--out", run, *QUICK)
    assert open_run(run).to_pandas().pics_palfa.tolist() == [0.2, 0.1]
    psrvote("export", run, "--out", tmp_path / "jar", "--format", "candyjar")
    jar = pd.read_csv(tmp_path / "jar" / "candidates.csv").sort_values("dm_user")
    assert (set(jar.beam_name), set(jar.beam_id), set(jar.pointing_id)) == ({"cfbf00012"}, {12}, {0})
    assert jar.sn_fft.max() == 20 and "beam.fil" in set(jar.filterbank_path)
    assert jar.filter(regex="^(f0|f1|acc|dm)_|pepoch|tobs").notna().all(axis=None)
