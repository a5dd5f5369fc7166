"""On the real SLURM of tests/slurm/private-cluster. Every run must end as an undisturbed local one does."""

import json
import re
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import groupby
from urllib.parse import urljoin
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect

from running import ROOT, candidates_in, finish, holding, outcome, psrvote, rows_of, start, wait_until
from submitting import (
    ENV,
    ONE_WORKER,
    Submitted,
    configured,
    in_private_cluster,
    slurm,
    submit,
    wait_until_no_jobs_of,
    wrapping,
)

pytestmark = in_private_cluster

BANNER = 'echo "Welcome to 7 nodes; 00:01 left until maintenance" >&2; real "$@"'
# The last task of an array has the array's own number.
ARRAY = f"""#!/bin/bash
echo began >> task$SLURM_ARRAY_TASK_ID
[[ $SLURM_ARRAY_TASK_ID == 0 ]] || exec bash {ROOT}/slurm/run.sbatch "$@"
"""
NOTE_WHAT_IS_SHOWN = """() => {
  window.seen = [];
  const note = () => seen.push([byId("state").className, byId("state").innerText, byId("progress").innerText]);
  new MutationObserver(note).observe(byId("state"), { childList: true });
}"""


def news_at(address):
    with suppress(OSError), urlopen(urljoin(address, "news")) as events:
        return json.loads(events.readline().removeprefix(b"data:"))


def directions_to(run):
    """The dashboard's address and the tunnel's command, as `psrvote status` prints them."""
    return wait_until(lambda: re.search(r"(http://\S+)\n.*(ssh -N .*)", psrvote("status", run).stdout)).groups()


@contextmanager
def tunnel(command):
    with subprocess.Popen(shlex.split(command), stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as ssh:
        try:
            yield
        finally:
            ssh.kill()  # It sometimes sleeps through a SIGTERM.


@pytest.fixture(scope="module")
def expected(survey, tmp_path_factory):
    run = tmp_path_factory.mktemp("local") / "run"
    psrvote("run", survey, "--out", run)
    return outcome(run)


@pytest.fixture(scope="module", autouse=True)
def slow(survey, expected, tmp_path_factory, browser):
    """Two runs that wait for a time limit, of which the shortest is a minute. Other tests run meanwhile."""
    worker, driver = map(tmp_path_factory.mktemp, ("worker", "driver"))
    env, _ = holding(worker, name := candidates_in(survey)[150].name)
    runs = {"worker": submit(worker, survey, *configured(worker, ONE_WORKER + "walltime: 1\n"), env=env)}
    env, held = holding(driver, name)
    env = wrapping(driver, env, **dict.fromkeys(("sbatch", "squeue", "scontrol"), BANNER))
    (driver / "array.sbatch").write_text(ARRAY)
    before = "--time=1", "--array=0-1", "--requeue", "--open-mode=append", "--output=slurm-%A_%a.out", "--nodelist=n1"
    options = configured(driver, ONE_WORKER + "dashboard_port: 0")
    array = submit(driver, survey, *options, script=driver / "array.sbatch", before=before, env=env)
    wait_until(held.exists)
    address, command = directions_to(driver / "run")
    with tunnel(command), browser.new_page() as page:
        wait_until(lambda: news_at(address), 30)
        page.route("**/status", lambda route: route.abort())
        page.goto(address)
        page.evaluate(NOTE_WHAT_IS_SHOWN)
        yield runs | {"driver": Submitted(driver, f"{array.job}_1"), "dashboard": page}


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
    assert re.search(r"Registered to: +tls://10.99.0.", (folder / "run" / "logs" / f"worker-{worker}.log").read_text())
    assert "ssh -N -L" in driver.log and "\r" not in driver.log
    assert not any(b"PRIVATE KEY" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    wait_until_no_jobs_of(tmp_path)


def test_one_allocation_runs_workers_on_several_nodes_and_submits_nothing(survey, expected, tmp_path):
    options = configured(tmp_path, f"prologue: ['touch {tmp_path}/on-$SLURMD_NODENAME']")
    driver = submit(tmp_path, survey, *options, script="allocation.sbatch", before=["--ntasks-per-node=1"])
    assert driver.wait() == "COMPLETED", driver.log
    assert outcome(tmp_path / "run") == expected
    assert len(list(tmp_path.glob("on-n*"))) == 2 and "Submitted" not in driver.log


def test_workers_cross_the_named_network_and_the_printed_tunnel_reaches_the_dashboard(survey, expected, tmp_path):
    env, held = holding(tmp_path, candidates_in(survey)[150].name)
    options = configured(tmp_path, ONE_WORKER + "interface: ib0\ndirectives: [--nodelist=n3]\ndashboard_port: 0")
    driver = submit(tmp_path, survey, *options, before=["--nodelist=n2"], env=env)
    wait_until(held.exists)
    address, command = directions_to(tmp_path / "run")
    assert command in driver.log and address.split("/")[3] not in driver.log  # Others can read a job's log.

    assert command.endswith("@n2") and not news_at(address)
    with tunnel(command):
        assert wait_until(lambda: news_at(address), 30)["votes"][-1][:2] == [0, 100]
    held.unlink()
    assert driver.wait() == "COMPLETED", driver.log
    (log,) = (path.read_text() for path in (tmp_path / "run" / "logs").glob("worker-*.log"))
    assert re.search(r"Start worker at: +tls://10.98.0.13:", log) and re.search(
        r"Registered to: +tls://10.98.0.12:", log
    )
    assert outcome(tmp_path / "run") == expected


def test_injections_and_plots_are_made_by_worker_jobs_too(survey, tmp_path):
    psrvote("run", *candidates_in(survey)[:20], "--out", run := tmp_path / "run", "--images", "none")
    options = configured(tmp_path, ONE_WORKER)
    for command in ("inject", run, "--count", 30), ("export", run, "--out", tmp_path / "jar", "--format", "candyjar"):
        assert "Submitted worker job" in psrvote(*command, *options).stderr
    assert len(rows_of(run / "injections.csv")) == 30 and len(list(tmp_path.glob("jar/plots/*.png"))) == 20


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
        ("partition: brief", "PartitionTimeLimit; its walltime is 01:00:00"),
        ("modules: [psrchive]", "module: command not found"),
        ("interface: ib9\ndriver_interface: eth0", "'ib9' is not a valid network interface"),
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


def test_a_driver_near_its_walltime_requeues_itself_and_no_other_task_whatever_banners_say(slow, expected):
    driver = slow["driver"]
    assert driver.wait() == "COMPLETED", driver.log
    assert "the job is requeued" in driver.log and driver.log.count("Found 300 files") == 1
    assert outcome(driver.folder / "run") == expected
    assert [(driver.folder / f"task{task}").read_text().count("began") for task in (0, 1)] == [1, 2]
    wait_until_no_jobs_of(driver.folder)


def test_an_open_dashboard_follows_its_run_across_the_requeue(slow):
    page = slow["dashboard"]
    assert slow["driver"].wait() == "COMPLETED"
    expect(page.locator("#state")).to_have_text("complete")
    seen = page.evaluate("seen")
    states = [state for state, _ in groupby(state for state, _, _ in seen)]
    assert states[:2] == ["running", "requeued"] and states[-2:] == ["running", "complete"] and len(states) == 4
    counted = [int(progress.split()[0]) for _, doing, progress in seen if doing.startswith("score")]
    assert counted[0] == 100 and counted == sorted(counted)
    assert page.locator("#candidates td").last.inner_text() == "300"
