"""Helpers for the tests of whole runs."""

import csv
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cache, partial
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

import cloudpickle
import numpy as np
from click.testing import CliRunner

from psrvote import read, score
from psrvote.cores import WORKER_ENVIRONMENT
from psrvote.formats.names import is_candidate_name
from psrvote.job import Workers
from psrvote.nets import Committee
from psrvote.nets.folder import Card
from psrvote.nets.loading import load_model
from psrvote_jobs.cli import main

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent


@cache
def start_warm_forkserver():
    with patch.dict(os.environ, WORKER_ENVIRONMENT, PYTHONPATH=os.pathsep.join(sys.path)):
        forkserver.set_forkserver_preload(["psrvote_jobs.preload", "warming"])
        forkserver.ensure_running()


class OwnProcess(Workers):
    """Does a run's tasks here, one by one. What would go to a worker, or come back, is pickled all the same."""

    def __init__(self, cluster, _, status, command=None):
        super().__init__(cluster.capacity)
        self.status, self.progress = status, {}
        self.start = self.if_idle = self.tend = lambda *_: None

    def hand_out(self, job, tasks):
        for task in tasks:
            call = pickle.loads(cloudpickle.dumps(partial(job.work, task)))
            job.succeeded(task, pickle.loads(cloudpickle.dumps(call())))


def psrvote(*arguments, status=0):
    """The command, in this process, which saves its imports.

    With --workers, --cluster or --config, dask's workers are real processes. Otherwise there is no cluster to start.
    """
    start_warm_forkserver()
    words = list(map(str, arguments))
    with patch.dict(os.environ), patch("sys.argv", ["psrvote", *words]), ExitStack() as patches:
        if not {"--workers", "--cluster", "--config"} & {*words}:
            for module in "stages", "pool":
                name = f"psrvote_jobs.driver.{module}.pool_on"
                patches.enter_context(patch(name, lambda *given: nullcontext(OwnProcess(*given))))
        result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def start(*arguments, env=None, **options):
    """The command as a process of its own, with both outputs on one pipe."""
    command = [BIN / "psrvote", *map(str, arguments)]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def exported(run, *options, status=0):
    """The bytes of a run's export."""
    with tempfile.TemporaryDirectory() as folder:
        psrvote("export", run, "--out", f"{folder}/export.csv", *options, status=status)
        return Path(folder, "export.csv").read_bytes()


def outcome(run):
    """Everything that must not depend on how a run came about."""
    return [exported(run), *((run / name).read_bytes() for name in ("votes.csv", "shortlist.csv", "rejected.csv"))]


def rows_of(table):
    text = (table if isinstance(table, bytes) else table.read_bytes()).decode(errors="surrogateescape")
    return list(csv.DictReader(text.splitlines(keepends=True)))


def candidates_in(folder):
    return sorted(path for path in folder.rglob("*") if is_candidate_name(path.name))


def scores_of(paths, scores="physical"):
    """From the library, file by file."""
    return score(map(read, paths), scores)


def copy_of(survey, folder, count=60):
    """The first candidates of a survey, in a folder that a test may change."""
    folder.mkdir(parents=True)
    return [Path(shutil.copy(path, folder)) for path in candidates_in(survey)[:count]]


def shifted_model(folder, bias):
    """The shipped committee with its last bias shifted, so that it votes for more or for fewer."""
    model = load_model()
    last = model.layers[-1].copy()
    last[:, :, -1] += np.float32(bias)
    replace(model, layers=(*model.layers[:-1], last)).save(folder)
    return folder


def counting_model(folder):
    """Net n says yes if the one score is above n + 0.5, so that the score is the number of votes."""
    scaling = {"low": (0,), "high": (10,), "centre": (0,), "width": (1,), "mean": (0,), "deviation": (1,)}
    layer = np.float32([[[1, -np.arcsinh(net + 0.5)]] for net in range(10)])
    Committee(Card(nets=10, columns=("merit",), scaling=scaling), (layer,)).save(folder)
    return folder


def wait_until(condition, seconds=180):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.02)
    return result


def with_fault(folder, code):
    """An environment in which every Python process, on any node, first runs `code`."""
    (folder / "fault").mkdir()
    (folder / "fault" / "sitecustomize.py").write_text(code)
    return os.environ | {"PYTHONPATH": str(folder / "fault"), "PATH": f"{BIN}:{os.environ['PATH']}"}


def holding(folder, name):
    """An environment in which the first worker to open `name` waits until the file `held` is removed.

    That file holds the worker's process id and SLURM job.
    """
    held = folder / "held"
    code = f"""
import os, sys, time

def hold(event, arguments):
    if event == "open" and str(arguments[0]).endswith({name!r}) and not os.path.exists("{held}-once"):
        os.mkdir("{held}-once")
        with open("{held}-soon", "w") as file:
            print(os.getpid(), os.environ.get("SLURM_JOB_ID"), file=file)
        os.rename("{held}-soon", "{held}")
        while os.path.exists("{held}"):
            time.sleep(0.05)

sys.addaudithook(hold)
"""
    return with_fault(folder, code), held
