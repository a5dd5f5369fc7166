"""Helpers for the tests on the real SLURM of tests/slurm/private-cluster."""

import os
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from running import BIN, ROOT, wait_until

in_private_cluster = pytest.mark.skipif(
    os.environ.get("PSRVOTE_TEST_CLUSTER") != "private", reason="not inside tests/slurm/private-cluster"
)

ENV = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
ONE_WORKER = "cores: 1\nmax_jobs: 1\nmemory: 1G\nstall_seconds: 600\n"


def slurm(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, input="", text=True, **options
    ).stdout.strip()


@dataclass
class Submitted:
    folder: Path
    job: str

    @property
    def log(self):
        path = self.folder / f"slurm-{self.job}.out"
        return path.read_text() if path.exists() else ""

    def wait(self):
        def ended():
            time.sleep(0.3)
            state = slurm("squeue", "-h", "-t", "all", "-j", self.job, "-o", "%T")
            return state if state in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT") else None

        return wait_until(ended, 400)


def submit(folder, survey, *options, script="run.sbatch", before=(), env=ENV):
    command = ("sbatch", "--parsable", *before, ROOT / "slurm" / script, survey, "--out", "run", "--block-size", 100)
    return Submitted(folder, slurm(*command, *options, cwd=folder, env=env))


def configured(folder, text):
    (folder / "config.yaml").write_text(text)
    return "--config", folder / "config.yaml"


def jobs_of(folder):
    """The live jobs that were submitted from a folder, with their states."""
    rows = (line.split("|") for line in slurm("squeue", "-h", "-o", "%Z|%i|%T").splitlines())
    return {job: state for where, job, state in rows if where == str(folder)}


def wait_until_no_jobs_of(folder):
    wait_until(lambda: time.sleep(0.3) or not jobs_of(folder), 60)


def wrapping(folder, env=ENV, **scripts):
    """An environment in which a site's own bash stands in for some of SLURM's commands. `real` runs the real one."""
    (folder / "site").mkdir()
    for name, script in scripts.items():
        wrapper = folder / "site" / name
        wrapper.write_text(f'#!/bin/bash\nsite={folder}/site\nreal() {{ {shutil.which(name)} "$@"; }}\n{script}\n')
        wrapper.chmod(0o755)
    return env | {"PATH": f"{folder / 'site'}:{env['PATH']}"}
