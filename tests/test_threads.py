import threading

import pytest

from agent.core import tasks
from agent.core.tasks import Task


def test_a_helper_and_the_caller_work_at_once():
    both = threading.Barrier(2, timeout=30)
    with tasks.helping(1, lambda: None):
        assert sorted(tasks.finish([Task(both.wait), Task(both.wait)])) == [0, 1]


@pytest.mark.parametrize("helpers", [0, 3])
def test_each_task_runs_once_and_its_error_reaches_the_caller(helpers):
    ran = []
    with tasks.helping(helpers, lambda: None):
        tasks.finish([Task(ran.append, number) for number in range(200)])
        with pytest.raises(ZeroDivisionError):
            Task(divmod, 1, 0).result()
    assert sorted(ran) == list(range(200))
