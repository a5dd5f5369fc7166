import pytest

from psrvote.job import TaskFailed, Workers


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
