import csv
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import psrvote
from psrvote import cores
from psrvote.simulate import draw, write_survey
from psrvote_jobs.cli import main
from spoiling import delayed


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_a_candidate_depends_on_its_seed_and_index_alone():
    assert draw(3, 17).file_bytes() == draw(3, 17).file_bytes()
    assert len({draw(*key).file_bytes() for key in [(3, 17), (3, 18), (4, 17)]}) == 3


def test_a_survey_holds_every_format_and_kind(survey):
    rows = rows_of(survey / "labels.csv")
    assert {row["path"].partition(".")[2] for row in rows} == {"phcx", "phcx.gz", "pfd"}
    assert {"pulsar", "noise", "periodic", "narrow_band", "impulsive", "red_noise"} <= {r["kind"] for r in rows}
    assert all((row["label"] == "1") == (row["kind"] == "pulsar") for row in rows)


@pytest.mark.parametrize("suffix", [".phcx", ".pfd"])
def test_each_format_gives_back_the_fold(suffix):
    for index in range(60):
        simulated = replace(draw(5, index), suffix=suffix)
        candidate = simulated.candidate()
        assert candidate.period_s == pytest.approx(simulated.fold.period_s)
        assert (candidate.ra_deg, candidate.dec_deg) == pytest.approx(simulated.position, abs=1e-4)
        panels = candidate.subints, candidate.subbands
        if cube := candidate.cube:  # Whole bins leave each sub-band a little late.
            turned = delayed(cube.profiles, -cube.subband_lags)
            panels = turned.sum(axis=1), turned.sum(axis=0)
        for panel, axis in zip(panels, (1, 0), strict=True):
            for row, truth in zip(panel, simulated.cube.sum(axis=axis), strict=True):
                assert np.corrcoef(row, truth)[0, 1] > (0.9 if cube else 0.999) if truth.any() else np.ptp(row) == 0
        if len(candidate.subbands) > 1:
            np.testing.assert_allclose(candidate.frequencies_mhz, simulated.fold.observation.frequencies_mhz)


def test_pulsars_have_the_snr_that_their_label_says():
    pulsars = [each for index in range(300) if (each := draw(6, index, 1.0)).truth.snr < 40]
    measured = psrvote.score((each.candidate() for each in pulsars), refine=False)[:, 0]
    assert 0.95 < np.median(measured / [each.truth.snr for each in pulsars]) < 1.1


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    write_survey(folder := tmp_path_factory.mktemp("survey"), count=60, seed=1)
    return folder


def test_the_files_do_not_depend_on_the_number_of_workers(survey, tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "START_S", 0)
    monkeypatch.setattr("psrvote.simulate.survey._CHUNK", 10)
    write_survey(tmp_path, count=60, seed=1, workers=2)
    for row in rows_of(survey / "labels.csv"):
        assert (tmp_path / row["path"]).read_bytes() == (survey / row["path"]).read_bytes()


def test_only_scores_gives_the_scores_of_the_same_survey(survey, tmp_path):
    arguments = ["simulate", "--out", str(tmp_path), "--count", "20", "--seed", "1", "--only-scores"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    files = [psrvote.read(survey / row["path"]) for row in rows_of(survey / "labels.csv")[:20]]
    table = [float(row["snr"]) for row in rows_of(tmp_path / "scores.csv")]
    np.testing.assert_allclose(table, psrvote.score(files)[:, 0], rtol=1e-5)


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    result = CliRunner().invoke(main, ["simulate", "--out", str(tmp_path), "--count", "1"])
    assert (result.exit_code, (tmp_path / "labels.csv").read_text()) == (2, "mine")
