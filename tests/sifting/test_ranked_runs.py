"""Ranking in whole runs, of a simulated survey that is a table."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import running
from psrvote.run import open_run
from psrvote.scores.facts import FACTS
from psrvote.sifting import load_catalogue, stage
from psrvote.simulate import SurveyPlan, draw, draw_detections

PLAN = SurveyPlan(
    fields=19,
    field_spacing_deg=0.7,
    beam_width_deg=0.3,
    days=4,
    beams=7,
    pulsars=[{"count": 30, "snr": (9, 60), "harmonics": 3}],
    noise=1500,
    shared_interference=2,
)


@pytest.fixture(scope="module")
def survey():
    table = draw_detections(PLAN, 1).to_pandas()
    merit = np.where(table.kind == "noise", 0, np.where(table.label, np.minimum(table.snr - 5, 10), 5))
    return table.assign(path=[f"c{row:05}" for row in table.index], merit=merit)


def run_on(folder, *tables, options=()):
    for number, table in enumerate(tables):
        if not (path := folder / f"{number}.csv").exists():
            table[["path", "merit", *FACTS]].to_csv(path, index=False)
    model = folder / "model" if (folder / "model").exists() else running.counting_model(folder / "model")
    running.psrvote("run", *sorted(folder.glob("?.csv")), "--out", folder / "run", "--model", model, *options)
    return pd.read_csv(folder / "run" / "groups.csv")


@pytest.fixture(scope="module")
def ranked(survey, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranked")
    best = survey[survey.label == 1].query("denominator == numerator").sort_values("snr").iloc[-1]
    (folder / "known.txt").write_text(
        f"name,ra,dec,period,dm\nJ1,{best.true_ra_deg},{best.true_dec_deg},{best.period_s:.12f},{best.true_dm}"
    )
    return folder, run_on(folder, survey, options=["--catalogue", folder / "known.txt"])


def test_groups_are_best_first_and_their_terms_add_up(ranked, survey):
    folder, groups = ranked
    assert groups["rank"].tolist() == list(range(1, len(groups) + 1)) and groups.log_odds.is_monotonic_decreasing
    assert groups.filter(regex="^odds_").sum(axis=1).to_numpy() == pytest.approx(groups.log_odds, abs=0.04)
    assert groups.detections.sum() == len(survey)
    assert groups.why[:20].str.contains("seen on 4 days").all() and (groups.status == "interference").any()
    new = groups[groups.status == "new"]
    assert set(new.nearest_pulsar) == {"J1"} and new.why.str.endswith("° from J1").all()
    shortlist = pd.read_csv(folder / "run" / "shortlist.csv")
    assert shortlist["rank"].is_monotonic_increasing
    assert shortlist.group.tolist() == groups.set_index("rank").group[shortlist["rank"]].tolist()


def test_every_export_takes_the_best_groups_that_are_not_known(ranked, tmp_path):
    folder, groups = ranked
    count = groups.status.tolist().index("known") + 2
    best = groups[groups.status != "known"][:count]
    for kind in "csv", "par", "clfresult", "pics-scores":
        running.psrvote("export", folder / "run", "--best", count, "--format", kind, "--out", tmp_path / kind)
    table = pd.read_csv(tmp_path / "csv")
    assert table["rank"].tolist() == best["rank"].repeat(best.detections).tolist()
    assert table.drop_duplicates("rank").group_best.all()
    assert len((tmp_path / "clfresult").read_text().splitlines()) == len(table)
    assert (pd.read_csv(tmp_path / "pics-scores").psrvote > 0).sum() == len(table)
    pars = load_catalogue(tmp_path / "par")
    assert np.sort(pars.dec_deg) == pytest.approx(np.sort(best.dec_deg), abs=3e-5)
    errors = np.hypot(best.ra_error_deg, best.dec_error_deg)
    assert np.sort(pars.position_error_deg) == pytest.approx(np.sort(errors), rel=0.06)


def test_many_small_tasks_lose_nobody_and_find_the_same_pulsars(ranked, survey, monkeypatch):
    run = open_run(ranked[0] / "run")
    monkeypatch.setattr(stage, "ROWS_IN_A_TASK", 200)
    whole, split = (
        sifting.table.to_pandas().set_index("row").sort_index()
        for sifting in (run.sifting, stage.sift(run.store, run.model))
    )
    assert split.index.is_unique and set(whole.index[whole.votes > 0]) <= set(split.index)
    of_pulsars = survey.index[(survey.label == 1) & (whole.votes > 0)]
    assert np.mean(whole.group[of_pulsars] == split.group[of_pulsars]) > 0.98
    assert split.groupby("rank").group_best.sum().eq(1).all()


def test_a_survey_too_large_to_list_keeps_its_best_groups_and_its_whole_shortlist(ranked, monkeypatch):
    run = open_run(ranked[0] / "run")
    monkeypatch.setattr(stage, "MOST_LISTED", 16)
    monkeypatch.setattr(stage, "LEAST_LISTED", 16)
    cut = stage.sift(run.store, run.model)
    assert len(cut.groups) < 40 < np.sum(run.sifting.groups["votes"].to_numpy() > 0)
    assert sorted(cut.shortlist["id"].to_pylist()) == sorted(run.sifting.shortlist["id"].to_pylist())
    assert cut.groups["id"][:10].equals(run.sifting.groups["id"][:10])


def test_a_group_keeps_its_name_and_label_when_earlier_and_brighter_detections_come(survey, tmp_path):
    first = run_on(tmp_path, survey[survey.day == 2]).iloc[0]
    (tmp_path / "run" / "labels.csv").write_text(f"path,verdict\n{first.path},pulsar\n")
    others = survey[survey.day != 2]
    grown = run_on(tmp_path, None, others.assign(snr=1.5 * others.snr)).set_index("group").loc[first.group]
    assert (grown.days, grown.verdict, grown.first_seen) == (4, "pulsar", first.first_seen) and grown.id != first.id


def test_a_night_elsewhere_leaves_the_rest_of_the_sky_alone_and_damage_mends_itself(survey, tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "ROWS_IN_A_TASK", 1000)
    run_on(tmp_path, survey)
    kept = tmp_path / "run" / "store" / "sifted"
    before = {path: path.stat().st_mtime_ns for path in (*kept.glob("sky-*"), *kept.glob("time-*"))}
    night = survey[:50].assign(ra_deg=(survey.ra_deg + 180) % 360, mjd=survey.mjd + 9000, path=survey.path + "b")
    groups = run_on(tmp_path, None, night)
    assert len(before) > 4 and all(path.stat().st_mtime_ns == time for path, time in before.items())
    for path in kept.glob("*.rows"):
        path.write_bytes(path.read_bytes()[::-1])
    next(kept.glob("sky-*")).unlink()
    assert run_on(tmp_path).equals(groups)
    shutil.rmtree(kept)
    assert run_on(tmp_path).equals(groups)


def test_a_catalogue_links_nothing_again_unless_its_pulsars_change(survey, tmp_path):
    def parts(*options):
        run_on(tmp_path, survey, options=options)
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "run" / "store" / "sifted").iterdir()}

    record = "PSRJ J0100-0030\nRAJ 01:00:08\nDECJ -00:30:59\nP0 0.69\n"
    (catalogue := tmp_path / "psrcat.db").write_text(record)
    first = parts("--catalogue", catalogue)
    assert parts() == first  # The run now reads its own copy.
    for changed in record.replace("0.69", "0.7"), record.replace("J0100", "J0101"), record + "ASSOC GC:M28\n":
        catalogue.write_text(changed)
        assert not parts("--catalogue", catalogue).keys() & first.keys()


def test_a_given_width_is_the_error_of_a_lone_beam(tmp_path):
    (tmp_path / "lone.pfd").write_bytes(replace(draw(3, 0, 1), suffix=".pfd").file_bytes())
    (tmp_path / "beams.csv").write_text("path,Beam FWHM arcmin\nlone.pfd,14.1\n")
    running.psrvote("run", tmp_path / "beams.csv", "--out", tmp_path / "run", "--images", "none")
    assert pd.read_csv(tmp_path / "run" / "groups.csv").dec_error_deg[0] == pytest.approx(0.1, rel=0.01)
