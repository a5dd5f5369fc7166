import shutil

import pytest

from running import outcome, psrvote


@pytest.fixture(scope="session")
def finished(survey, tmp_path_factory):
    """An undisturbed run on the survey, in six blocks. Tests must not change it."""
    run = tmp_path_factory.mktemp("finished") / "run"
    psrvote("run", survey, "--out", run, "--workers", 2, "--block-size", 50)
    return run


@pytest.fixture(scope="session")
def expected(finished):
    return outcome(finished)


@pytest.fixture
def run(finished, tmp_path):
    """A copy of the finished run."""
    return shutil.copytree(finished, tmp_path / "run")
