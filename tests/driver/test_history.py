"""changes.csv and history.csv, whatever happens to a command."""

import pytest

import psrvote as library
from psrvote_jobs.driver import stages
from psrvote_jobs.driver.history import History
from psrvote_jobs.driver.results import Results
from running import copy_of, psrvote, rows_of

QUICK = ("--images", "none")


def untimed(rows):
    return [{name: cell for name, cell in row.items() if name != "time"} for row in rows]


@pytest.fixture
def files(survey, tmp_path):
    return copy_of(survey, tmp_path / "in", 30)


def test_a_new_catalogue_changes_statuses_and_wipes_no_earlier_rows(files, tmp_path):
    psrvote("run", *files, "--out", run := tmp_path / "run", *QUICK)
    first = rows_of(run / "changes.csv")
    assert first and untimed(rows_of(run / "history.csv")) == first
    best = rows_of(run / "groups.csv")[0]
    pulsar = library.refine(library.read(best["path"]))
    for name, period_s in ("J1", 99), ("J2", pulsar.period_s):
        row = f"{name},{pulsar.ra_deg},{pulsar.dec_deg},{period_s},{pulsar.dm}"
        (tmp_path / f"{name}.csv").write_text(f"name,ra,dec,period_s,dm\n{row}")
    psrvote("run", "--out", run, "--catalogue", tmp_path / "J1.csv")
    second = rows_of(run / "changes.csv")
    assert {(row["earlier_status"], row["status"]) for row in second} == {("unchecked", "new")}

    assert "status has changed: 1;" in psrvote("run", "--out", run, "--catalogue", tmp_path / "J2.csv").stdout
    (third,) = rows_of(run / "changes.csv")
    said = [third[name] for name in ("group", "change", "reason", "earlier_status", "status")]
    assert said == [best["group"], "status", "new catalogue", "new", "known"]
    psrvote("run", "--out", run)
    assert not rows_of(run / "changes.csv") and untimed(rows_of(run / "history.csv")) == [*first, *second, third]
    assert all(row["time"].endswith("Z") for row in rows_of(run / "history.csv"))


@pytest.mark.parametrize(
    ("owner", "step"),
    [(History, "propose"), (stages, "remember_shortlist"), (stages, "remember_groups"), (Results, "write_history")],
)
def test_a_command_that_dies_at_any_step_loses_and_repeats_no_change(files, tmp_path, monkeypatch, owner, step):
    for night in files[:15], files:
        with monkeypatch.context() as dying, pytest.raises(ZeroDivisionError):
            dying.setattr(owner, step, lambda *_: 1 / 0)
            psrvote("run", *night, "--out", run := tmp_path / "run", *QUICK)
        psrvote("run", *night, "--out", run, *QUICK)
        listed = sorted(row["id"] for row in rows_of(run / "shortlist.csv"))
        assert listed and sorted(row["id"] for row in rows_of(run / "history.csv")) == listed


def test_a_history_that_is_annotated_removed_or_damaged_is_not_lost(files, tmp_path):
    psrvote("run", *files, "--out", run := tmp_path / "run", *QUICK)
    whole = (history := run / "history.csv").read_text()
    history.write_text(whole + "mine\n")
    psrvote("run", "--out", run)
    assert (run / "history-annotated-1.csv").read_text() == whole + "mine\n"
    history.unlink()
    psrvote("run", "--out", run)
    assert history.read_text() == whole
    next(run.glob("store/history/*.part")).write_bytes(b"torn")
    assert "is damaged" in psrvote("run", "--out", run).stderr
    assert (run / "history-annotated-2.csv").read_text() == whole
