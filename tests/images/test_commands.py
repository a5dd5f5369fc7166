"""Nets on panels through `train`, `evaluate` and `run`."""

import csv
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from psrvote.images import shipped
from psrvote.images.panels import panel_images
from psrvote.inputs import read_candidate
from psrvote.nets import load_model
from psrvote.simulate import draw
from psrvote_jobs.cli import main

RECIPE = """
input: panels
nets: 10
panels: [time]
epochs: 1
batch_size: 16
split: {pulsars: 6, non_pulsars: 8, test_pulsars: 4, test_non_pulsars: 4}
"""


def psrvote(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def medlat(tmp_path_factory):
    """Laid out as HTRU Medlat is."""
    folder = tmp_path_factory.mktemp("medlat")
    for name, count, share in (("pulsars", 10, 1), ("RFI", 20, 0)):
        (folder / name).mkdir()
        for index in range(count):
            simulated = replace(draw(40 + share, index, share), suffix=".phcx")
            (folder / name / f"cand_{index:06}.phcx").write_bytes(simulated.file_bytes())
    return folder


@pytest.fixture(scope="module")
def committee(medlat, tmp_path_factory, pytestconfig):
    """Trained by the sbatch script, which is also a shell script."""
    folder = tmp_path_factory.mktemp("committee")
    (folder / "recipe.yaml").write_text(RECIPE)
    script = pytestconfig.rootpath / "slurm" / "train.sbatch"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", script, medlat, "--config", "recipe.yaml", "--out", "ten nets"],
        cwd=folder,
        env=os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return folder / "ten nets", done


def test_training_shows_progress_reports_the_split_and_cleans_up(committee):
    model, done = committee
    assert "net 10 of 10" in done.stderr
    assert "test split" in done.stdout
    assert len(load_model(model).card.training["test"]) == 10
    assert sorted(path.name for path in model.parent.iterdir()) == ["recipe.yaml", "ten nets"]


def test_evaluation_asks_only_nets_that_never_saw_a_candidate(committee, medlat):
    assert "trained on 30 of these" in psrvote("evaluate", medlat, "--model", committee[0])


def test_the_shipped_nets_can_be_evaluated(medlat, tmp_path):
    psrvote("evaluate", medlat, "--model", "images", "--json", tmp_path / "figures.json")
    assert json.loads((tmp_path / "figures.json").read_text())["f1"] > 0.8


def test_ten_nets_on_panels_vote_in_a_run(committee, medlat, tmp_path):
    psrvote(
        "run", medlat, "--out", tmp_path / "run", "--model", committee[0], "--workers", 1, "--images", "all"
    )
    psrvote("export", tmp_path / "run", "--out", tmp_path / "all.csv")
    with (tmp_path / "all.csv").open() as file:
        rows = list(csv.DictReader(file))
    panels = [panel_images(read_candidate(row["path"])) for row in rows]
    votes = load_model(committee[0]).for_job(30).vote(panels)

    assert len(rows) == 30
    assert [int(row["votes"]) for row in rows] == votes.votes.tolist()
    assert [float(row["probability"]) for row in rows] == pytest.approx(votes.probability, abs=1e-5)
    second = shipped().for_job(30).outputs(panels)[:, 0]
    assert [float(row["image_probability"]) for row in rows] == pytest.approx(second, abs=1e-5)
