"""On the real SLURM of tests/slurm/private-cluster. Every run must end as an undisturbed local one does."""

import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from running import BIN, ROOT, candidates_in, finish, holding, outcome, psrvote, start, wait_until

pytestmark = pytest.mark.skipif(
    os.environ.get("PSRVOTE_TEST_CLUSTER") != "private", reason="not inside tests/slurm/private-cluster"
)

ENV = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
ONE_WORKER = "cores: 1\nmax_jobs: 1\nmemory: 1G\nstall_seconds: 600\n"


def slurm(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **options).stdout.strip()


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


@pytest.fixture(scope="module")
def expected(survey, tmp_path_factory):
    run = tmp_path_factory.mktemp("local") / "run"
    psrvote("run", survey, "--out", run)
    return outcome(run)


@pytest.fixture(scope="module", autouse=True)
def slow(survey, expected, tmp_path_factory):
    """Two runs that wait for a time limit, of which the shortest is a minute. Other tests run meanwhile."""
    runs = {}
    for name, config, before in (("worker", "walltime: 1\n", ()), ("driver", "", ("--time=1",))):
        folder = tmp_path_factory.mktemp(name)
        env, _ = holding(folder, candidates_in(survey)[150].name)
        runs[name] = submit(folder, survey, *configured(folder, ONE_WORKER + config), before=before, env=env)
    return runs


def test_the_shipped_script_and_config_work_unedited_in_a_hostile_environment(survey, expected, tmp_path):
    folder = tmp_path / "it's 100%j odd"
    folder.mkdir()
    env = ENV | {"SBATCH_TIMELIMIT": "17", "SLURM_MEM_PER_CPU": "99999", "OMP_NUM_THREADS": "8"}
    options = ("--config", ROOT / "configs" / "slurm.yaml", "--out", folder / "run")
    driver = submit(tmp_path, survey, *options, env=env)
    assert driver.wait() == "COMPLETED", driver.log
    assert outcome(folder / "run") == expected
    (worker,) = re.findall(r"Submitted worker job (\d+)", driver.log)
    assert slurm("squeue", "-h", "-t", "all", "-j", worker, "-o", "%l %C %m") == "1:00:00 3 8G"
    assert "Registered to:      tls://" in (folder / "run" / "logs" / f"worker-{worker}.log").read_text()
    assert "ssh -N -L" in driver.log and "\r" not in driver.log
    assert not any(b"PRIVATE KEY" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    wait_until_no_jobs_of(tmp_path)


def test_one_allocation_runs_workers_on_several_nodes_and_submits_nothing(survey, expected, tmp_path):
    options = configured(tmp_path, f"prologue: ['touch {tmp_path}/on-$SLURMD_NODENAME']")
    driver = submit(tmp_path, survey, *options, script="allocation.sbatch", before=["--ntasks-per-node=1"])
    assert driver.wait() == "COMPLETED", driver.log
    assert outcome(tmp_path / "run") == expected
    assert len(list(tmp_path.glob("on-n*"))) == 2 and "Submitted" not in driver.log


def test_a_cancelled_worker_job_is_replaced(survey, expected, tmp_path):
    env, held = holding(tmp_path, candidates_in(survey)[150].name)
    driver = submit(tmp_path, survey, *configured(tmp_path, ONE_WORKER), env=env)
    wait_until(held.exists)
    slurm("scancel", held.read_text().split()[1])
    assert driver.wait() == "COMPLETED", driver.log
    assert "ended as CANCELLED" in driver.log
    assert outcome(tmp_path / "run") == expected


def test_a_killed_driver_leaves_no_jobs_and_the_same_command_finishes(survey, expected, tmp_path):
    env, held = holding(tmp_path, candidates_in(survey)[150].name)
    options = configured(tmp_path, ONE_WORKER)
    driver = submit(tmp_path, survey, *options, env=env)
    wait_until(held.exists)
    slurm("scancel", "--signal=KILL", "--full", driver.job)
    wait_until_no_jobs_of(tmp_path)
    again = submit(tmp_path, survey, *options)
    assert again.wait() == "COMPLETED", again.log
    assert "Scored 200 candidates" in again.log
    assert outcome(tmp_path / "run") == expected


@pytest.mark.parametrize("where", ["job", "login node"])
def test_a_wait_in_the_queue_is_reported_and_a_dead_driver_leaves_no_pending_job(survey, tmp_path, where):
    options = configured(tmp_path, ONE_WORKER + "partition: stopped\n")
    if where == "job":
        driver = submit(tmp_path, survey, *options)
    else:
        process = start("run", survey, "--out", "run", *options, cwd=tmp_path)
    wait_until((tmp_path / "run" / "store" / "status.json").exists)
    wait_until(lambda: "waiting in the queue: 1 (PartitionDown)" in psrvote("status", tmp_path / "run").stdout)
    if where == "job":
        slurm("scancel", driver.job)
    else:
        process.kill()
        finish(process, status=-signal.SIGKILL)
    wait_until_no_jobs_of(tmp_path)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ("partition: nowhere", "invalid partition"),
        ("memory: 1T", "Requested node configuration is not available"),
        ("partition: brief", "walltime is 01:00:00, and partition brief allows 2:00"),
        ("partition: brief\ndirectives: [--qos=normal]", "PartitionTimeLimit"),
        ("modules: [psrchive]", "module: command not found"),
        ("interface: ib9\ndriver_interface: cluster0", "'ib9' is not a valid network interface"),
        ("prologue: [echo mounting, sleep 999]\nstart_seconds: 2", "mounting"),
    ],
)
def test_what_can_never_run_ends_within_a_minute_with_its_reason(survey, tmp_path, monkeypatch, config, reason):
    monkeypatch.chdir(tmp_path)
    began = time.monotonic()
    result = psrvote("run", survey, "--out", "run", *configured(tmp_path, config), status=1)
    assert reason in result.stderr and time.monotonic() - began < 60
    wait_until_no_jobs_of(tmp_path)


def test_a_worker_job_that_hits_its_walltime_is_replaced(slow, expected):
    driver = slow["worker"]
    assert driver.wait() == "COMPLETED", driver.log
    assert "ended as TIMEOUT" in driver.log
    assert outcome(driver.folder / "run") == expected


def test_a_driver_near_its_walltime_requeues_itself(slow, expected):
    driver = slow["driver"]
    assert driver.wait() == "COMPLETED", driver.log
    assert "the job is requeued" in driver.log and driver.log.count("Found 300 files") == 1
    assert outcome(driver.folder / "run") == expected
    wait_until_no_jobs_of(driver.folder)
