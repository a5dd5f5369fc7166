"""pics_scores.txt and clfresult.txt."""

import shutil
import tarfile

import pandas as pd
import pytest

from psrvote import open_run, read
from running import copy_of, psrvote

QUICK = ("--images", "none", "--workers", 1)


@pytest.fixture(scope="module")
def beam(survey, tmp_path_factory):
    """A run, and the score and the votes of each of its files, in name order. The 2nd is a copy, the 4th is cut."""
    folder = tmp_path_factory.mktemp("pics")
    sources = copy_of(survey, folder / "survey", 40)
    (folder / "in").mkdir()
    files = [folder / "in" / f"beam_{number:05}{''.join(path.suffixes)}" for number, path in enumerate(sources, 1)]
    for source, file in zip(sources, files, strict=True):
        shutil.copy(source, file)
    files[1].unlink()
    files[1] = shutil.copy(files[7], files[7].with_name(files[7].name.replace("00008", "00002")))
    files[3].write_bytes(files[3].read_bytes()[:100])
    (folder / "in" / "beam_00001.png").write_text("a plot")
    psrvote("run", folder / "in", "--out", folder / "run", *QUICK)
    table = open_run(folder / "run").to_pandas().set_index("id")
    rows = [(0, -1) if file == files[3] else table.loc[read(file).id, ["probability", "votes"]] for file in files]
    return folder / "run", pd.DataFrame(map(tuple, rows), list(map(str, files)), ["score", "votes"])


def scores_of(run, out, *options, status=0):
    psrvote("export", run, "--out", out / "pics_scores.txt", *options, status=status)
    return pd.read_csv(out / "pics_scores.txt")


def test_every_file_has_its_row_in_name_order_whatever_the_votes(beam, tmp_path):
    run, expected = beam
    assert 0 < (expected.votes == 10).sum() < 30
    for least in 0, 10:
        table = scores_of(run, tmp_path, "--min-votes", least)
        assert list(table) == ["arfile", "psrvote"] and table.arfile.tolist() == expected.index.tolist()
        assert table.psrvote.tolist() == pytest.approx((expected.score * (expected.votes >= least)).tolist(), abs=1e-6)


def test_clfresult_names_only_what_its_viewer_can_open(beam, tmp_path):
    run, expected = beam
    for least in 0, 10:
        said = psrvote("export", run, "--out", tmp_path / "clfresult.txt", "--min-votes", least).stderr
        paths, scores = zip(*map(str.split, (tmp_path / "clfresult.txt").read_text().split("\n")), strict=True)
        kept = expected[expected.votes >= least]
        assert list(paths) == kept.index.tolist() and f" {len(kept)} files" in said
        assert list(map(float, scores)) == pytest.approx(kept.score.tolist(), abs=1e-6)


def test_a_tarballs_members_are_sorted(beam, tmp_path):
    _, expected = beam
    with tarfile.open(tmp_path / "beam.tar", "w") as tar:
        for path in reversed(expected.index):
            tar.add(path, path.rpartition("/")[2])
        tar.add(__file__, "notes.txt")
    psrvote("run", tmp_path / "beam.tar", "--out", tmp_path / "run", *QUICK)
    assert scores_of(tmp_path / "run", tmp_path).psrvote.tolist() == pytest.approx(expected.score.tolist(), abs=1e-6)


def test_a_file_that_could_not_be_read_keeps_its_place(beam, tmp_path):
    _, expected = beam
    missing = expected.index[4].replace("_00005", "_00005-lost")
    (tmp_path / "list.txt").write_text("\n".join([*expected.index, missing]))
    psrvote("run", tmp_path / "list.txt", "--out", tmp_path / "run", *QUICK, status=1)
    table = scores_of(tmp_path / "run", tmp_path, status=1)
    assert table.arfile.tolist() == sorted([*expected.index, missing]) and table.psrvote[4] == 0


def test_no_file_has_two_rows_when_it_has_moved_or_is_in_a_table_too(beam, tmp_path):
    run, expected = beam
    shutil.copytree(run.parent / "in", tmp_path / "all" / "old")
    psrvote("run", tmp_path / "all", "--out", tmp_path / "run", *QUICK)
    (tmp_path / "all" / "old").rename(tmp_path / "all" / "new")
    psrvote("run", tmp_path / "all", "--out", tmp_path / "run", *QUICK)
    psrvote("export", tmp_path / "run", "--out", tmp_path / "scores.csv", "--scores")
    psrvote("run", tmp_path / "all", tmp_path / "scores.csv", "--out", tmp_path / "run", *QUICK)
    names = [str(tmp_path / "all" / "new" / path.rpartition("/")[2]) for path in expected.index]
    assert scores_of(tmp_path / "run", tmp_path).arfile.tolist() == names


def test_the_columns_take_the_names_that_a_script_reads(beam, tmp_path):
    run, expected = beam
    table = scores_of(run, tmp_path, "--columns", "clfl2_trapum_Ter5.pkl, clfl2_PALFA.pkl")
    assert list(table) == ["arfile", "clfl2_trapum_Ter5.pkl", "clfl2_PALFA.pkl"]
    assert table.iloc[:, 1].tolist() == table.iloc[:, 2].tolist() == pytest.approx(expected.score.tolist(), abs=1e-6)
    assert list(scores_of(run, tmp_path, "--columns", "filename,model")) == ["filename", "model"]
    before = (tmp_path / "pics_scores.txt").read_bytes()
    for columns in "", "a,a", "a,", "arfile", "a,arfile":
        refused = psrvote("export", run, "--out", tmp_path / "pics_scores.txt", "--columns", columns, status=2)
        assert "a name of its own" in refused.stderr and (tmp_path / "pics_scores.txt").read_bytes() == before
    assert "only for" in psrvote("export", run, "--out", tmp_path / "all.csv", "--columns", "a", status=2).stderr
