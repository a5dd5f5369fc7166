import os
import tarfile

import numpy as np
import pytest

from formats import builders
from psrvote import cores, read
from psrvote.inputs import batch, read_candidate, score_inputs, scoring
from psrvote.inputs.discovery import Discovery
from psrvote.inputs.reading import Entry, entries_of
from psrvote.nets.loading import load_model
from psrvote.scores import PHYSICAL, score_sets
from running import candidates_in, copy_of, psrvote, rows_of, scores_of


def test_several_processes_give_the_scores_of_the_library_in_path_order(survey, monkeypatch):
    monkeypatch.setattr(batch, "_CHUNK", 40)
    monkeypatch.setattr(cores, "START_S", 0)
    chunks = list(score_inputs([survey], workers=2))
    assert [path for chunk in chunks for path in chunk.paths] == list(map(str, candidates_in(survey)))
    assert np.array_equal(np.vstack([chunk.scores for chunk in chunks]), scores_of(candidates_in(survey)))


def test_the_score_command_writes_the_sets_columns_and_names_what_it_rejects(survey, tmp_path):
    files = copy_of(survey, tmp_path / "in", 5)
    (tmp_path / "in" / "z.pfd").touch()
    result = psrvote("score", tmp_path / "in", "--out", tmp_path / "a.csv", "--scores", "thornton22")
    rows = rows_of(tmp_path / "a.csv")
    assert list(rows[0]) == ["path", *score_sets()["thornton22"].columns] and "z.pfd: empty" in result.stderr
    assert np.array_equal(
        [[float(cell) for cell in [*row.values()][1:]] for row in rows], scores_of(files, "thornton22")
    )
    psrvote("score", tmp_path / "in" / "z.pfd", "--out", tmp_path / "b.csv", status=1)
    assert not (tmp_path / "b.csv").exists()


def test_a_member_of_an_archive_is_read_back_by_its_path(survey, tmp_path):
    files = copy_of(survey, tmp_path / "in", 5)
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as tar:
        tar.add(tmp_path / "in", "beam")
    assert read_candidate(tmp_path / "a.tgz" / "beam" / files[3].name).period_s == read(files[3]).period_s
    (tmp_path / "list.txt").write_text("".join(f"a.tgz/beam/{path.name}\n" for path in files[1:3]))
    (listed,) = score_inputs([tmp_path / "list.txt"])
    assert np.array_equal(listed.scores, scores_of(files[1:3]))
    assert "whole archives" in psrvote("run", tmp_path / "list.txt", "--out", tmp_path / "run", status=2).stderr
    both = [tmp_path, tmp_path / "a.tgz" / "beam" / files[3].name]
    assert sum(len(chunk.paths) for chunk in score_inputs(both)) == 10, "naming a member must not hide the others"
    with pytest.raises(OSError, match="not in the archive"):
        read_candidate(tmp_path / "a.tgz" / "none.pfd")


def test_a_file_that_changes_after_it_was_listed_is_unread_and_not_scored(survey, tmp_path):
    (path,) = copy_of(survey, tmp_path / "in", 1)
    sources = list(Discovery([path]))
    os.utime(path, (0, 0))
    scored = scoring.Scorer(PHYSICAL).score(entries_of(enumerate(sources)))
    assert (scored.paths, scored.rejected, scored.unread) == ([], [], [(str(path), "it changed after it was listed")])


def test_panels_are_kept_for_the_voted_and_the_nearest_misses(survey, monkeypatch):
    monkeypatch.setattr(scoring, "NEAR_MISSES", 10)
    scored = scoring.Scorer(PHYSICAL, load_model()).score(entries_of(enumerate(Discovery([survey]))))
    votes = load_model().vote(scored.scores)
    misses = np.argsort(np.where(votes.votes > 0, 1, -votes.probability))[:10]
    kept = np.flatnonzero(scored.table["panels"].is_valid())
    assert {*kept} >= {*np.flatnonzero(votes.votes), *misses} and np.sum(votes.votes[kept] == 0) <= 10 + 300 // 40
    everything = np.concatenate([chunk.panels for chunk in score_inputs([survey], "panels")])
    assert np.array_equal(scored.panels, everything[kept])


def test_rejections_keep_the_files_order_whichever_step_finds_the_fault(survey):
    sound, blank = candidates_in(survey)[0], builders.pfd(np.ones((4, 4, 32)))
    files = [("a.pfd", blank), ("b.pfd", b""), (sound.name, sound.read_bytes()), ("c.pfd", blank), ("d.pfd", b"x")]
    scored = scoring.Scorer(PHYSICAL).score(Entry(*file, number) for number, file in enumerate(files))
    assert (scored.paths, scored.candidates["file"].to_pylist()) == ([sound.name], [2])
    assert [path for path, _ in scored.rejected] == ["a.pfd", "b.pfd", "c.pfd", "d.pfd"]
    assert scored.rejected[0][1] == "empty: every row of both panels is blank"
