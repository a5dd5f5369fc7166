import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from psrvote.locking import Busy, locked

START = "import sys\nfrom pathlib import Path\nfrom psrvote.locking import locked\nfolder = Path(sys.argv[1])\n"

COUNTING = """
from concurrent.futures import ThreadPoolExecutor
def add_one(_):
    with locked(folder / "lock"):
        (folder / "count").write_text(str(int((folder / "count").read_text()) + 1))
with ThreadPoolExecutor(4) as threads:
    list(threads.map(add_one, range(200)))
"""

CROSSING = """
with locked(folder / "theirs"):
    print(flush=True)
    with locked(folder / "ours") as is_locked:
        assert is_locked
"""


def started(code, folder):
    return subprocess.Popen([sys.executable, "-c", START + code, folder], stdout=-1, stderr=-1, text=True)


def take(path, wait=True):
    with locked(path, wait) as is_locked:
        return is_locked


def test_a_thread_that_is_turned_away_does_not_free_the_lock_for_other_processes(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    trying = "locked(folder / 'lock', False).__enter__()"
    with locked(tmp_path / "lock") as is_locked, ThreadPoolExecutor(1) as thread:
        with pytest.raises(Busy):
            thread.submit(take, tmp_path / "link" / "lock", wait=False).result()
        assert is_locked and "Busy" in started(trying, tmp_path).communicate()[1]
    assert not (tmp_path / "lock").exists() and started(trying, tmp_path).communicate()[1] == ""


def test_the_threads_of_several_processes_lose_no_update(tmp_path):
    (tmp_path / "count").write_text("0")
    assert [process.communicate()[1] for process in [started(COUNTING, tmp_path) for _ in range(3)]] == [""] * 3
    assert (tmp_path / "count").read_text() == "600"


def test_what_the_kernel_takes_for_a_deadlock_between_threads_is_waited_out(tmp_path):
    with ThreadPoolExecutor(1) as thread:
        with locked(tmp_path / "ours"):
            other = started(CROSSING, tmp_path)
            other.stdout.readline()
            waiting = thread.submit(take, tmp_path / "theirs")
            time.sleep(0.5)
            assert not waiting.done()
        assert waiting.result() and other.communicate()[1] == ""


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_that_was_forked_under_the_lock_gets_its_turn(tmp_path):
    child = multiprocessing.get_context("fork").Process(target=take, args=[tmp_path / "lock"], daemon=True)
    with locked(tmp_path / "lock"):
        child.start()
    child.join(10)
    assert child.exitcode == 0
