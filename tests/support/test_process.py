import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
import worker_tasks

from layerscope import EngineError, InputError
from layerscope.engine.support.exits import exit_cause
from layerscope.engine.support.process import Cancelled, Worker


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(worker_tasks.__file__).parent))
    with Worker() as worker:
        yield worker


def test_a_task_runs_elsewhere_whatever_it_prints(worker):
    seen = []
    pid = worker.call(worker_tasks.chatter, progress=lambda *state: seen.append(state))
    assert pid == worker.pid != os.getpid()
    assert seen == [("Chatting", 0.5)]


def test_idle_work_is_closed_before_a_task_and_starts_anew_after_it(worker):
    worker.call(worker_tasks.leave_endless_work)
    log = []
    while len(log) < 4:
        time.sleep(0.01)
        log = worker.call(worker_tasks.idle_log)
    assert log == ["started", "closed"] * 2


def test_errors_arrive_and_the_worker_stays(worker):
    pid = worker.call(worker_tasks.chatter)
    with pytest.raises(InputError, match="bad"):
        worker.call(worker_tasks.fail, InputError("bad"))
    with pytest.raises(EngineError, match=r"Internal error.*KeyError"):
        worker.call(worker_tasks.fail, KeyError("key"))
    assert worker.call(worker_tasks.chatter) == pid


def test_a_crash_is_an_error_and_the_next_task_works(worker):
    with pytest.raises(EngineError, match=r"ended without a result \((Segmentation fault|Access violation)"):
        worker.call(worker_tasks.crash)
    assert worker.call(worker_tasks.chatter) == worker.pid


@pytest.mark.parametrize(
    ("status", "words"),
    [(3221225477, "Access violation, 0xC0000005"), (0xC0000999, "Crashed, 0xC0000999"), (3, "exit status 3")],
)
def test_a_crash_on_windows_is_told_in_words(status, words):
    assert exit_cause(status) == words


def test_cancelling_ends_a_hung_task_and_its_children(worker):
    family = []

    def cancel(activity, share):
        family.extend([psutil.Process(worker.pid), *psutil.Process(worker.pid).children(recursive=True)])
        threading.Thread(target=worker.cancel).start()

    with pytest.raises(Cancelled):
        worker.call(worker_tasks.hang, progress=cancel)
    assert len(family) >= 2
    assert still_running(family) == []
    assert worker.call(worker_tasks.chatter) == worker.pid


def test_the_worker_ends_with_its_parent(worker):
    code = (
        "import worker_tasks; from layerscope.engine.support.process import Worker; worker = Worker();"
        "worker.call(worker_tasks.hang, progress=lambda *state: print(worker.pid, flush=True))"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        orphan = psutil.Process(int(parent.stdout.readline()))
        orphans = [orphan, *orphan.children(recursive=True)]
        orphan.parent().kill()
    assert still_running(orphans) == []


def test_cancelling_leaves_no_part_file_and_no_folder(worker, tmp_path):
    made = []

    def cancel(folder, share):
        made.extend([Path(folder), *tmp_path.iterdir()])
        assert [path.exists() for path in made] == [True, True]
        worker.cancel()

    with pytest.raises(Cancelled):
        worker.call(worker_tasks.hang_while_writing, tmp_path / "out.param", progress=cancel)
    assert [path.exists() for path in made] == [False, False]


def test_a_task_that_answers_is_cancelled_without_losing_the_workers_memory(worker, monkeypatch):
    monkeypatch.setattr("layerscope.engine.support.process.PATIENCE_SECONDS", 600)
    counts = []

    def cancel(count):
        counts.append(count)
        threading.Thread(target=worker.cancel).start()

    for _ in range(2):
        with pytest.raises(Cancelled):
            worker.call(worker_tasks.count_for_ever, interim=cancel)
    assert counts == [1, 2]
    worker.cancel()
    assert worker.call(worker_tasks.chatter) == worker.pid


def still_running(processes):
    """After a wait that even a very slow machine does not need."""
    for _ in range(1200):
        if not (processes := list(filter(is_running, processes))):
            break
        time.sleep(0.05)
    return processes


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
