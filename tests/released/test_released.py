"""Each archive here holds a run on simulated files, with its labels, model and export, as a release wrote them.

Add one whenever a stored format changes, and never remake an earlier one.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from psrvote import load_model, open_run
from running import exported, psrvote, rows_of


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.gz")), ids=lambda path: path.name)
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_a_run_opens_whole(stored):
    assert "State: complete" in psrvote("status", stored / "run").stdout
    for now, then in zip(rows_of(exported(stored / "run")), rows_of(stored / "export.csv"), strict=True):
        assert now.items() >= then.items()
    assert len(list(open_run(stored / "run").rejected())) == 1
    assert all(panels is not None for block in open_run(stored / "run").blocks for panels in block.panels())


def test_a_model_gives_the_outputs_that_it_gave(stored):
    for block in open_run(stored / "run").blocks:
        np.testing.assert_allclose(load_model(stored / "model").outputs(block.scores()), block.outputs(), atol=1e-5)


def test_its_labels_adapt_its_model_which_then_votes_on_its_scores(stored):
    psrvote("train", stored / "run", "--from", stored / "model", "--out", stored / "adapted")
    assert (
        "Scored 0 candidates; 12 were" in psrvote("run", "--out", stored / "run", "--model", stored / "adapted").stderr
    )
