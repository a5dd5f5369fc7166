"""Nets on panels through `train`, `evaluate` and `run`."""

import csv
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import running
from psrvote.images.panels import panel_images
from psrvote.inputs import read_candidate
from psrvote.nets.loading import load_model, shipped_images
from psrvote.simulate import draw

RECIPE = """
input: panels
nets: 10
panels: [time]
epochs: 1
batch_size: 16
split: {pulsars: 6, non_pulsars: 8, test_pulsars: 4, test_non_pulsars: 4}
"""


def psrvote(*arguments):
    return running.psrvote(*arguments).output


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


@pytest.fixture(scope="module")
def run(committee, medlat, tmp_path_factory):
    """Eight of the nets are made to say yes to anything, so that the second opinion has cause to disagree."""
    folder, model = tmp_path_factory.mktemp("voted") / "run", load_model(committee[0])
    eager = {f"{net}.time.dense.bias": np.float32([50]) for net in range(8)}
    replace(model, arrays={**model.arrays, **eager}).save(folder.parent / "model")
    options = "--workers", 1, "--images", "all", "--min-votes", 1
    psrvote("run", medlat, "--out", folder, "--model", folder.parent / "model", *options)
    psrvote("export", folder, "--out", folder.parent / "all.csv")
    return folder


def columns_of(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    numbers = (np.array([float(row[name]) for row in rows]) for name in ("votes", "probability", "image_probability"))
    return np.array([row["path"] for row in rows]), *numbers


def test_ten_nets_on_panels_vote_in_a_run(run):
    paths, votes, probability, image = columns_of(run.parent / "all.csv")
    panels = [panel_images(read_candidate(path)) for path in paths]
    expected = load_model(run.parent / "model").vote(panels)
    assert len(paths) == 30
    assert votes.tolist() == expected.votes.tolist()
    assert probability == pytest.approx(expected.probability, abs=1e-5)
    assert image == pytest.approx(shipped_images().for_job(30).outputs(panels)[:, 0], abs=1e-5)


def test_the_second_opinion_removes_nobody_from_the_shortlist(run):
    paths, votes, _, image = columns_of(run.parent / "all.csv")
    assert image[votes > 0].min() < 0.1
    assert sorted(columns_of(run / "shortlist.csv")[0]) == sorted(paths[votes > 0])


def test_strong_disagreements_are_listed(run):
    paths, _, probability, image = columns_of(run.parent / "all.csv")
    expected = set(paths[abs(probability - image) >= 0.7])
    assert expected
    assert set(columns_of(run / "disagreements.csv")[0]) == expected
