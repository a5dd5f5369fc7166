import os
import random
import resource
import signal
import tarfile
import threading
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

from psrvote.errors import PsrvoteError
from psrvote.store.database import Database, database
from psrvote.store.folder import RunFolder
from psrvote.store.record import write_json
from psrvote_jobs.driver import lock
from psrvote_jobs.driver.stopping import stoppable
from psrvote_jobs.status import Status
from running import (
    candidates_in,
    copy_of,
    exported,
    finish,
    holding,
    outcome,
    psrvote,
    rows_of,
    start,
    wait_until,
    with_fault,
)


def files_in(folder):
    """Blocks weigh more, since the store has far more files."""
    return sum(10 if name.endswith(".block") else 1 for _, _, names in os.walk(folder) for name in names)


@pytest.mark.parametrize("seed", range(4))
def test_a_driver_killed_at_any_moment_loses_nothing(survey, finished, expected, tmp_path, seed):
    """The moment is drawn by the number of files written, since most of so small a run's time is start-up."""
    chance = random.Random(seed)
    moment = int((seed + chance.random()) / 4 * (files_in(finished) - 2))
    command = ("run", survey, "--out", tmp_path / "run", "--workers", 2, "--block-size", 50)
    driver = start(*command, start_new_session=True)
    while files_in(tmp_path / "run") <= moment and driver.poll() is None:
        time.sleep(0.001)
    time.sleep(chance.random() * 0.003)
    with suppress(ProcessLookupError):
        # Either the workers die with it, in mid-write, or they are still writing when the next driver starts.
        (os.killpg if seed % 2 else os.kill)(driver.pid, signal.SIGKILL)
    driver.wait()
    psrvote(*command)
    assert outcome(tmp_path / "run") == expected
    driver.communicate(timeout=60)  # Its output closes only when no worker is left.


def test_a_live_run_shows_its_progress_refuses_a_second_driver_and_outlives_a_worker(survey, expected, tmp_path):
    env, held = holding(tmp_path, candidates_in(survey)[120].name)
    command = ("run", survey, "--out", tmp_path / "run", "--workers", 2, "--block-size", 50)
    driver = start(*command, env=env)
    try:
        wait_until(held.exists)
        shown = wait_until(lambda: "5 of 6" in (text := psrvote("status", tmp_path / "run").stdout) and text)
        assert "State: running" in shown and "(partial)" in shown and " left" in shown and "ssh -N -L" in shown
        assert "already running" in psrvote(*command, status=1).stderr
        assert not (tmp_path / "run" / "votes.csv").exists()
        os.kill(int(held.read_text().split()[0]), signal.SIGKILL)
    finally:
        held.unlink(missing_ok=True)
    assert "lost its worker" in finish(driver)
    assert outcome(tmp_path / "run") == expected


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_says_that_it_is_incomplete_and_leaves_no_process(survey, tmp_path, how):
    env, held = holding(tmp_path, candidates_in(survey)[120].name)
    driver = start(
        "run", survey, "--out", tmp_path / "run", "--workers", 1, "--block-size", 50, env=env, process_group=0
    )
    wait_until(held.exists)
    children = psutil.Process(driver.pid).children(recursive=True)
    (os.killpg if how == signal.SIGINT else os.kill)(driver.pid, how)  # Ctrl-C reaches the workers too.
    assert "Traceback" not in finish(driver, status=-how if how == signal.SIGKILL else 1)
    assert "State: incomplete" in psrvote("status", tmp_path / "run", status=1).stdout
    assert len(rows_of(exported(tmp_path / "run", status=1))) <= 100
    _, alive = psutil.wait_procs(children, timeout=0)
    wait_until(lambda: all(not each.is_running() or each.status() == "zombie" for each in alive), 30)
    assert "Scored 200 candidates" in psrvote("run", survey, "--out", tmp_path / "run").stderr


def test_a_driver_on_a_node_whose_locks_are_not_seen_is_known_by_its_heartbeat(run, monkeypatch):
    folder, other = RunFolder.open(run), Status(host="elsewhere")
    write_json(folder.status, other)

    def sleep_while_it_beats(seconds):
        other.beat += 0.001
        write_json(folder.status, other)

    with monkeypatch.context() as patch:
        patch.setattr(lock.time, "sleep", sleep_while_it_beats)
        assert "on elsewhere" in psrvote("run", "--out", run, status=1).stderr
    write_json(folder.status, Status(host="elsewhere", beat=time.time() - 29))
    psrvote("run", "--out", run)


def test_a_full_disk_stops_the_run_in_a_line_and_the_same_command_finishes_it(survey, expected, tmp_path):
    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    command = ("run", survey, "--out", tmp_path / "run")
    output = finish(start(*command, "--workers", 1, preexec_fn=small_files_only), status=1)
    assert output.splitlines()[-1].count(": File too large; raise the limit") and "Traceback" not in output
    psrvote(*command)
    assert outcome(tmp_path / "run") == expected


def test_files_that_crash_or_hang_their_worker_leave_the_run_incomplete_until_the_fault_is_mended(survey, tmp_path):
    files = copy_of(survey, tmp_path / "in", 40)
    psrvote("run", tmp_path / "in", "--out", tmp_path / "clean")
    folds = [path for path in candidates_in(survey)[len(files) :] if path.suffix == ".pfd"]
    for name, fold in zip(("a-crashed.pfd", "z-hung.pfd", "z-raised.pfd"), folds, strict=False):
        (tmp_path / "in" / name).write_bytes(fold.read_bytes())
    with tarfile.open(tmp_path / "in" / "m.tgz", "w:gz") as tar:
        tar.add(folds[3], "crashed.pfd")
        tar.add(files[0], files[0].name)
    code = """
import ctypes, re
from psrvote.formats import pfd

def parse(data, origin, polycos, parse=pfd.parse):
    if "crashed" in origin:
        ctypes.string_at(0)
    if "hung" in origin:
        re.match("(a+)+b", "a" * 99)  # It holds the GIL.
    return [][0] if "raised" in origin else parse(data, origin, polycos)

pfd.parse = parse
"""
    (tmp_path / "local.yaml").write_text("cluster: local\nstall_seconds: 3\n")
    command = ("run", tmp_path / "in", "--out", tmp_path / "run", "--block-size", 25)
    finish(
        start(*command, "--config", tmp_path / "local.yaml", "--workers", 2, env=with_fault(tmp_path, code)), status=1
    )
    reasons = [row["reason"] for row in rows_of(tmp_path / "run" / "unread.csv")]
    assert [reason.partition(":")[0] for reason in reasons] == [*["crashed or hung"] * 3, "crashed"]
    assert "IndexError" in reasons[3] and not rows_of(tmp_path / "run" / "rejected.csv")
    assert exported(tmp_path / "run", status=1) == exported(tmp_path / "clean")
    assert len(rows_of(tmp_path / "run" / "copies.csv")) == 1
    assert "Scored 4 candidates" in psrvote(*command).stderr


def test_an_io_error_rejects_nothing_and_the_next_run_reads_only_those_files(survey, tmp_path):
    files, run = copy_of(survey, tmp_path / "in", 30), tmp_path / "run"
    files[4].rename(tmp_path / "away")
    files[4].symlink_to(tmp_path / "mounted")
    code = f"""
import errno, sys, time
tries = []

def fail(event, arguments):
    if event == "open" and arguments[0] == "{files[9]}":
        raise OSError(errno.ESTALE, "Stale file handle")
    if event == "open" and arguments[0] == "{files[10]}" and not tries.append(1) and len(tries) == 1:
        raise OSError(errno.EIO, "Only once")
    if event == "open" and arguments[0] == "{files[20]}":
        time.sleep(600)

sys.addaudithook(fail)
"""
    (tmp_path / "local.yaml").write_text("cluster: local\nstall_seconds: 4\n")
    command = ("run", tmp_path / "in", "--out", run, "--config", tmp_path / "local.yaml")
    output = finish(start(*command, env=with_fault(tmp_path, code)), status=1)
    assert f"{files[9]} (Stale file handle)" in output and "Partial" in output
    assert [row["path"] for row in rows_of(run / "unread.csv")] == [str(files[each]) for each in (4, 9, 20)]
    assert not rows_of(run / "rejected.csv") and len(rows_of(exported(run, status=1))) == 27
    (tmp_path / "away").rename(tmp_path / "mounted")
    assert "Scored 3 candidates" in psrvote("run", tmp_path / "in", "--out", run).stderr
    psrvote("run", tmp_path / "in", "--out", tmp_path / "clean")
    assert outcome(run) == outcome(tmp_path / "clean") and not (run / "unread.csv").exists()


def test_a_block_that_outlasts_every_worker_is_cut_smaller(survey, tmp_path):
    copy_of(survey, tmp_path / "in", 24)
    code = f"""
import os, sys
opened = []

def expire(event, arguments):
    if event == "open" and str(arguments[0]).startswith("{tmp_path}/in/"):
        opened.append(1)
        if len(opened) > 18 and not os.path.exists(mark := arguments[0].replace("/in/", "/")):
            os.mkdir(mark)  # A walltime never ends twice at one file.
            os._exit(1)

sys.addaudithook(expire)
"""
    command = ("run", tmp_path / "in", "--out", tmp_path / "run")
    assert "cut into smaller ones" in finish(start(*command, "--workers", 1, env=with_fault(tmp_path, code)))
    psrvote("run", tmp_path / "in", "--out", tmp_path / "clean")
    assert outcome(tmp_path / "run") == outcome(tmp_path / "clean")
    assert "Scored 0 candidates" in psrvote(*command).stderr


def test_a_failure_in_the_images_stage_loses_no_votes(survey, expected, tmp_path):
    code = "import psrvote_jobs.driver.images as images; images.shipped_images = lambda *_: 1 / 0"
    command = ("run", survey, "--out", tmp_path / "run", "--block-size", 150)
    output = finish(start(*command, "--workers", 2, env=with_fault(tmp_path, code)), status=1)
    assert "images job" in output.splitlines()[-1]
    assert (tmp_path / "run" / "votes.csv").read_bytes() == expected[1]
    assert len(rows_of(exported(tmp_path / "run", status=1))) == 300
    listed = (
        sorted(row["path"] for row in rows_of(each)) for each in (tmp_path / "run" / "shortlist.csv", expected[2])
    )
    assert next(listed) == next(listed)
    assert "Scored 0 candidates" in psrvote(*command).stderr
    assert outcome(tmp_path / "run") == expected


def test_the_export_of_a_run_killed_in_the_images_stage_says_that_it_is_incomplete(survey, tmp_path):
    code = "import os, psrvote_jobs.driver.images as images; images.shipped_images = lambda *_: os.killpg(0, 9)"
    command = ("run", survey, "--out", tmp_path / "run", "--workers", 1)
    finish(start(*command, env=with_fault(tmp_path, code), start_new_session=True), status=-signal.SIGKILL)
    assert "died in the images stage" in psrvote("status", tmp_path / "run", status=1).stdout
    assert len(rows_of(exported(tmp_path / "run", status=1))) == 300


@pytest.mark.parametrize("files", [12, 24, 36])
def test_a_limit_on_open_files_gets_one_line(survey, tmp_path, files):
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (files, files))
    command = ("run", survey, "--out", tmp_path / "run", "--workers", 8, "--block-size", 30)
    output = finish(start(*command, preexec_fn=limit), status=1)
    assert "ulimit -n" in output.splitlines()[-1] and "Traceback" not in output


def test_a_local_worker_and_the_driver_keep_their_event_loops_tracebacks_to_themselves(survey, tmp_path):
    code = """
import logging, sys

def complain(event, arguments):
    if event == "open" and str(arguments[0]).endswith((".pfd", "report.css")):
        for handler in logging.getLogger("distributed").handlers:
            handler.setLevel(0)  # As dask does when a worker closes.
        logging.getLogger("tornado.application").error("Stream is closed")

sys.addaudithook(complain)
"""
    command = ("run", survey, "--out", tmp_path / "run", "--workers", 1, "--images", "none")
    assert "Stream is closed" not in finish(start(*command, env=with_fault(tmp_path, code)))


@pytest.mark.parametrize(
    "ask",
    [Database.table, lambda db, query: db.keep("kept", query), lambda db, query: list(db.pages(query))],
    ids=["table", "keep", "pages"],
)
def test_a_signal_stops_a_query_of_the_ledger_that_would_take_days(tmp_path, ask):
    (folder := RunFolder(tmp_path)).create()
    with pytest.raises(PsrvoteError, match="SIGTERM"), stoppable(folder, False), database(tmp_path) as db:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
        ask(db, "SELECT i FROM range(1_000_000_000_000_000) numbers(i) WHERE hash(i) = 1 ORDER BY i")


def test_a_signal_that_arrives_in_a_finaliser_stops_the_run_all_the_same(tmp_path):
    class Finalised:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    (folder := RunFolder(tmp_path)).create()
    with pytest.raises(PsrvoteError, match="SIGTERM"), stoppable(folder, False):
        Finalised()
        time.sleep(10)
