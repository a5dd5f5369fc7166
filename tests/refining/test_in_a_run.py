import csv

import pytest

import psrvote as api
from formats import builders
from injecting import DM, PERIOD, Injection
from running import exported, psrvote, rows_of


def test_a_run_refines_and_exports_both_sets_of_values(tmp_path):
    pulsars = {
        "rough": Injection(25, drift=0.6, bend=-0.3, sweep=0.5),
        "thrice": Injection(40, 0.03, pulses=(1, 1, 1), shape=(32, 16, 128)),
        "noise": Injection(0),
    }
    for name, pulsar in pulsars.items():
        (tmp_path / f"{name}.pfd").write_bytes(builders.pfd(pulsar.cube(0, DM), period=PERIOD, dm=DM))
    psrvote("run", tmp_path, "--out", tmp_path / "run")
    rows = {row["path"].rpartition("/")[2][:-4]: row for row in rows_of(exported(tmp_path / "run"))}
    assert [rows[name]["votes"] for name in pulsars] == ["10", "10", "0"]
    assert (rows["thrice"]["file_pulses"], float(rows["thrice"]["period_s"])) == ("3", pytest.approx(PERIOD / 3))
    assert (rows["noise"]["dm_sigma"], rows["noise"]["file_snr"]) == ("", "")

    in_python = api.refine(api.read(tmp_path / "rough.pfd"))
    assert in_python.dm == pytest.approx(pulsars["rough"].true_dm, abs=0.5)
    names = list(rows["rough"])
    assert names.index("many_beams") + 1 == names.index("file_period_s")
    for name in {"period_s", "dm", "snr", *names[names.index("file_period_s") : names.index("id")]} - {"file_snr"}:
        assert float(rows["rough"][name] or 0) == pytest.approx(getattr(in_python, name) or 0, rel=1e-6), name
    assert rows["rough"]["id"] == in_python.id and rows["rough"] in rows_of(tmp_path / "run" / "shortlist.csv")


def test_the_best_of_velas_group_is_its_fundamental(data, tmp_path):
    psrvote("run", data / "candidates/htru", "--out", tmp_path, "--images", "none")
    with (tmp_path / "shortlist.csv").open() as file:
        rows = list(csv.DictReader(file))
    (harmonic,) = (row for row in rows if row["file_period_s"].startswith("0.02234"))
    (best,) = (row for row in rows if row["group"] == harmonic["group"] and row["group_best"] == "true")
    assert (float(best["period_s"]), harmonic["group_harmonic"]) == (pytest.approx(0.08936, rel=1e-4), "1/4")
