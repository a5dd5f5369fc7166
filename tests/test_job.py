import subprocess
import sys

import pytest

from psrvote.job import TaskFailed, Workers
from psrvote.locking import Busy, locked


class Flaky(Workers):
    """Each item fails as often as it says."""

    def __init__(self):
        super().__init__()
        self.tries = []

    def hand_out(self, job, tasks):
        for task in tasks:
            self.tries.append(task)
            if self.tries.count(task) <= task[1]:
                job.failed(task, TaskFailed(f"item {task[0]} failed"))
            else:
                job.succeeded(task, job.work(task))


@pytest.mark.parametrize("kind", [list, iter])
def test_only_what_failed_is_tried_again_until_three_rounds_achieve_nothing(kind):
    assert (workers := Flaky()).map("test", str, kind([3, 0, 6, 1])) == ["3", "0", "6", "1"]
    assert len(workers.tries) == 4 + 1 + 7 + 2
    with pytest.raises(TaskFailed, match="item 1"):
        Flaky().map("test", str, kind([0, 4]))


def test_the_lock_keeps_out_threads_and_processes_and_leaves_no_file(tmp_path):
    code = "import sys, pathlib, psrvote.locking as l; l.locked(pathlib.Path(sys.argv[1]), False).__enter__()"
    other = [sys.executable, "-c", code, tmp_path / "lock"]
    with locked(tmp_path / "lock") as is_locked:
        with pytest.raises(Busy), locked(tmp_path / "lock", wait=False):
            pass
        assert is_locked and "Busy" in subprocess.run(other, capture_output=True, text=True).stderr
    assert not list(tmp_path.iterdir()) and subprocess.run(other).returncode == 0
