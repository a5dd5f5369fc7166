"""`export --add-to` gives a row its own candidate's values or none, however names repeat and files move."""

import shutil

import pytest

from formats import builders
from psrvote import read
from running import psrvote, rows_of

QUICK = ("--images", "none")
SEEDS = {"north": 1, "south": 2, "copied": 1, "unnamed": 3}
BEAMS = ("north", "south", "copied", "rejected", "unnamed", "missing")


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """A survey with a cand.pfd in every beam, its run, and the id that is right for each beam."""
    home = tmp_path_factory.mktemp("adding")
    for beam in BEAMS:
        (home / "survey" / beam).mkdir(parents=True)
    for beam, seed in SEEDS.items():
        (home / "survey" / beam / "cand.pfd").write_bytes(builders.small_pfd(seed))
    (home / "survey" / "rejected" / "cand.pfd").write_bytes(builders.small_pfd(4)[:200])
    ids = {beam: read(home / "survey" / beam / "cand.pfd").id for beam in BEAMS[:3]}
    psrvote("run", *(home / "survey" / beam for beam in BEAMS[:4]), "--out", home / "run", *QUICK)
    psrvote("run", home / "survey" / "north", "--out", home / "one-beam", *QUICK)
    return home, [ids.get(beam, "None") for beam in BEAMS]


def ids_added(run, folder, header, rows, status=0):
    (table := folder / "table.csv").write_text("\n".join([f"{header},note", *(f"{row},x" for row in rows), ""]))
    psrvote("export", run, "--add-to", table, "--out", table, status=status)
    added = rows_of(table)
    assert all((row["psrvote_id"] == "None") == (row["psrvote_votes"] == "NaN") for row in added)
    return [row["psrvote_id"] for row in added]


@pytest.mark.parametrize("place", ["where it was", "copied", "names alone"])
@pytest.mark.parametrize(
    ("header", "name"), [("path", "cand.pfd"), ("png_path", "cand.pfd.png"), ("png_path", "plots/cand.png")]
)
def test_namesakes_get_their_own_values_or_none(scored, tmp_path, place, header, name):
    (home, ids), folder = scored, scored[0] / "survey" if place == "where it was" else tmp_path
    if place == "copied":
        shutil.copytree(home / "survey", folder, dirs_exist_ok=True)
    rows = [f"{beam}/{name}" for beam in BEAMS[:4]]
    assert ids_added(home / "run", folder, header, rows) == ids[:4]
    rows += [f"unnamed/{name}"]
    assert ids_added(home / "one-beam", folder, header, rows[:2] + rows[3:]) == [ids[0], "None", "None", "None"]


@pytest.mark.parametrize("beam", ["south", "rejected", "unnamed", "missing"])
def test_a_stranger_gets_nothing_although_the_table_lacks_its_namesake(scored, beam):
    home, _ = scored
    assert ids_added(home / "one-beam", home / "survey", "path", [f"{beam}/cand.pfd"], status=1) == ["None"]


def test_content_decides_for_files_that_have_swapped_places(scored, tmp_path):
    home, ids = scored
    shutil.copytree(home / "survey" / "north", tmp_path / "south")
    shutil.copytree(home / "survey" / "south", tmp_path / "north")
    assert ids_added(home / "run", tmp_path, "path", ["north/cand.pfd", "south/cand.pfd"]) == [ids[1], ids[0]]


def test_archives_are_told_apart_whether_the_run_read_them_or_not(scored, tmp_path):
    home, ids = scored
    beams = "north", "rejected", "unnamed"
    shutil.copytree(home / "survey", tmp_path / "loose")
    (tmp_path / "loose" / "north" / "cand.pfd.bestprof").write_text("passed over")
    (packed := tmp_path / "packed").mkdir()
    for beam in beams:
        shutil.make_archive(packed / beam, "tar", tmp_path / "loose", beam)
    psrvote("run", packed / "north.tar", packed / "rejected.tar", "--out", tmp_path / "run", *QUICK)
    members = [f"{beam}.tar/{beam}/cand.pfd" for beam in beams] + ["north.tar/north/cand.pfd.bestprof"]
    plots = [f"plots/cand.pfd.png,{beam}.tar" for beam in beams]
    for run in tmp_path / "run", home / "one-beam":
        assert ids_added(run, packed, "path", members) == [ids[0], "None", "None", "None"]
        assert ids_added(run, packed, "png_path,candidate_tarball_path", plots) == [ids[0], "None", "None"]


def test_with_no_files_to_read_another_number_is_another_beam(tmp_path):
    (beam := tmp_path / "old" / "night1" / "beam1").mkdir(parents=True)
    (beam / "cand.pfd").write_bytes(builders.small_pfd())
    psrvote("run", beam, "--out", run := tmp_path / "run", *QUICK)
    (new := tmp_path / "new").mkdir()
    for header, name in ("path", "cand.pfd"), ("png_path", "plots/cand.png"):
        assert ids_added(run, new, header, [f"night1/beam1/{name}"]) == [read(beam / "cand.pfd").id]
        for folder in "night1/beam2", "night2/beam1":
            assert ids_added(run, new, header, [f"{folder}/{name}"], status=1) == ["None"]


def test_a_plot_that_could_show_either_of_two_is_refused(scored, tmp_path):
    (table := tmp_path / "table.csv").write_text(text := "png_path,note\nplots/cand.png,x\n")
    assert "could be" in psrvote("export", scored[0] / "run", "--add-to", table, "--out", table, status=2).stderr
    assert table.read_text() == text


def test_a_note_beside_a_plot_does_not_hide_its_fold(scored, tmp_path):
    home, ids = scored
    shutil.copytree(home / "survey" / "north", tmp_path / "in" / "folds")
    (tmp_path / "in" / "cand.json").write_text('{"params": 1}')
    psrvote("run", tmp_path / "in", "--out", tmp_path / "run", *QUICK)
    assert ids_added(tmp_path / "run", tmp_path / "in", "png_path", ["cand.png"]) == ids[:1]


def test_a_moved_survey_finds_the_rows_of_its_table_of_scores(scored, tmp_path):
    home, _ = scored
    psrvote("score", home / "survey" / "north", "--out", tmp_path / "scores.csv")
    psrvote("run", tmp_path / "scores.csv", "--out", run := tmp_path / "run", *QUICK)
    shutil.copytree(home / "survey", moved := tmp_path / "moved")
    north, south = ids_added(run, moved, "path", ["north/cand.pfd", "south/cand.pfd"])
    assert north != "None" == south


def test_our_own_folder_for_candyjar_takes_the_columns(scored, tmp_path):
    home, ids = scored
    psrvote("export", home / "run", "--out", tmp_path, "--format", "candyjar")
    psrvote("export", home / "run", "--add-to", table := tmp_path / "candidates.csv", "--out", table)
    rows = rows_of(table)
    assert {row["psrvote_id"] for row in rows} == set(ids[:2])
    assert all(read(row["candidate_tarball_path"]).id == row["psrvote_id"] for row in rows)


def test_the_tables_of_pics_give_a_rejected_file_no_namesakes_score(scored, tmp_path):
    psrvote("export", scored[0] / "run", "--out", tmp_path / "pics_scores.txt")
    scores = {row["arfile"].split("/")[-2]: row["psrvote"] for row in rows_of(tmp_path / "pics_scores.txt")}
    assert list(scores) == ["copied", "north", "rejected", "south"]
    assert scores["copied"] == scores["north"] != scores["rejected"] == "0"
