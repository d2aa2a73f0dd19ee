"""The fixed work that tells whether a GPU is at its full clock."""

from concurrent.futures import Future
from math import nan

import pytest
from harness import chain, check, conv

from layerscope.engine import vulkan
from layerscope.engine.config import Config


@pytest.fixture
def waking(adapter):
    from layerscope.engine.vulkan import waking

    yield waking
    while waking._yardsticks:
        waking._yardsticks.popitem()[1].executable.close()


@pytest.fixture
def backend(waking):
    return vulkan.open_backend(Config("vulkan"))


def test_the_yardstick_runs_and_is_timed(waking, backend):
    backend.note_awake()
    (yardstick,) = waking._yardsticks.values()
    assert 0 < yardstick.awake_ms < float("inf")


@pytest.mark.parametrize(
    ("noted", "now", "awake"), [([1], 1.02, True), ([1], 2, False), ([1, 2], 2, False), ([nan], nan, False)]
)
def test_a_gpu_is_awake_only_if_it_is_as_quick_as_it_has_been(waking, backend, monkeypatch, noted, now, awake):
    times = iter([*noted, now])
    monkeypatch.setattr(waking.Yardstick, "time_ms", lambda self: next(times))
    assert not backend.is_awake()
    for _ in noted:
        backend.note_awake()
    assert backend.is_awake() is awake


def test_it_is_kept_at_work_while_pipelines_compile(waking, backend, monkeypatch):
    backend.note_awake()
    runs, run, done = [], waking.Yardstick.run, Future.done
    monkeypatch.setattr(waking.Yardstick, "run", lambda self: runs.append(run(self)))
    monkeypatch.setattr(Future, "done", lambda self: bool(runs) and done(self))
    check(chain((6, 20, 20), conv(6, 8, 3)), "vulkan")
    assert runs
