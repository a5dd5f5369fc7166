import os
import subprocess
import sys

import psutil
import pytest

from psrvote import cores
from running import wait_until

SCRIPT = """
import os
from psrvote import cores

print("once")
cores.START_S = 0
print(len(set(cores.on_cores(lambda _: os.getpid(), range(50), workers=2))) > 1)
"""


def test_quick_work_stays_in_this_process():
    assert set(cores.on_cores(lambda _: os.getpid(), range(50), workers=2)) == {os.getpid()}


def test_long_work_is_shared_without_running_the_users_script_again(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True).split() == ["once", "True"]


def test_results_keep_their_order_up_to_an_error(monkeypatch):
    monkeypatch.setattr(cores, "START_S", 0)
    results = cores.on_cores(lambda number: 60 // number, range(-6, 30), workers=2)
    assert [next(results) for _ in range(6)] == [-10, -12, -15, -20, -30, -60]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_the_processes_end_when_their_parent_is_killed(tmp_path):
    endless = SCRIPT.partition("print")[0] + "cores.START_S = 0\n"
    endless += "for pid in cores.on_cores(lambda _: os.getpid(), range(10**9), 2): print(pid, flush=True)"
    with subprocess.Popen([sys.executable, "-c", endless], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(next(pid for pid in map(int, parent.stdout) if pid != parent.pid))
        parent.kill()
    wait_until(lambda: has_ended(worker), seconds=20)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
