from pathlib import Path

import pytest

from psrvote.run import open_run
from psrvote.sifting import load_catalogue
from psrvote.sifting.stage import sift
from running import shifted_model


@pytest.fixture(scope="module")
def exported(field, psrvote, read_csv, tmp_path_factory):
    out = tmp_path_factory.mktemp("export") / "all.csv"
    psrvote("export", field / "run", "--out", out)
    return {str(Path(row["path"]).relative_to(field / "candidates")): row for row in read_csv(out)}


def test_matches_are_exported_with_their_harmonic_and_chance_voted_or_not(exported):
    named = {
        name: (row["known_pulsar"], row["harmonic"], row["weak_match"], row["votes"])
        for name, row in exported.items()
        if row["known_pulsar"]
    }
    assert named == {
        "known.pfd": ("J<i>known", "1", "false", "10"),
        "weak.pfd": ("Jweak", "1/2", "true", "10"),
        "missed.pfd": ("Jmissed", "1", "false", "0"),
    }
    assert 0 < float(exported["known.pfd"]["chance"]) < float(exported["weak.pfd"]["chance"])


def test_groups_span_blocks_and_delete_nothing(exported, field, read_csv):
    for name, size, flag in (("repeated.pfd", 3, "false"), ("everywhere.pfd", 13, "true")):
        members = [row for path, row in exported.items() if path.endswith(name)]
        assert len({row["group"] for row in members}) == 1
        assert [(row["group_size"], row["many_beams"]) for row in members] == [(str(size), flag)] * size
        assert sum(row["group_best"] == "true" for row in members) == 1
    assert exported["stray0.pfd"]["group"] == exported["stray0.pfd"]["id"]
    assert len(read_csv(field / "run" / "shortlist.csv")) == 24


def test_the_run_names_the_known_pulsars_that_it_turned_down_and_the_bad_records(field, read_csv):
    outcomes = [(row["known_pulsar"], row["outcome"]) for row in read_csv(field / "run" / "known_pulsars.csv")]
    assert outcomes == [("Jmissed", "turned down"), ("Jweak", "doubtful"), ("J<i>known", "kept")]
    log = (field / "log").read_text()
    assert "1 kept, 1 turned down (Jmissed)" in log
    assert "skipped J0000+00" in log


def test_the_stored_sifting_is_what_sifting_gives(field):
    run = open_run(field / "run")
    afresh = sift(run.store, run.model, load_catalogue(field / "psrcat.db"), earlier=run.sifting.groups)
    assert run.sifting.groups.to_pylist() == afresh.groups.to_pylist()
    assert run.sifting.table.to_pylist() == afresh.table.to_pylist()
    assert (run.sifting.plane == afresh.plane).all()


def test_an_earlier_models_export_has_its_known_pulsars_and_groups(field, run, psrvote, tmp_path):
    psrvote("export", run, "--out", tmp_path / "before.csv")
    psrvote("run", "--out", run, "--model", shifted_model(tmp_path / "model", 9), "--images", "none")
    psrvote("export", run, "--out", tmp_path / "after.csv", "--model", "shipped")
    assert (tmp_path / "after.csv").read_bytes() == (tmp_path / "before.csv").read_bytes()
