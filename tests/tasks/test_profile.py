import itertools
import math
from collections import Counter

import numpy as np
import pytest
from graphs import conv, graph, layer_rows, noise, source
from scripted import Scripted

import layerscope
from layerscope.engine.measure import difference as compare
from layerscope.engine.measure import sampler as timing
from layerscope.engine.measure.difference import Difference, difference, worst
from layerscope.engine.measure.sampler import Timing
from layerscope.engine.measure.step_times import timed_steps
from layerscope.engine.results.run import Kind, Step
from layerscope.engine.runners.planned import NUMPY
from layerscope.engine.study import describe as describing

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(
    ("values", "baseline", "expected"),
    [
        ([3, 4], [3, 4], (0, 0, 1)),
        ([0, 5], [3, 4], (3, math.sqrt(10) / 5, 0.8)),
        ([0, 0], [0, 0], (0, 0, 1)),
        ([], [], (0, 0, 1)),
        ([1, 0], [0, 0], (1, INF, None)),
        ([1, 2], [1, 2, 3], (INF, INF, None)),
        ([NAN, 1], [1, 1], (INF, INF, None)),
        ([INF, 1], [1, 1], (INF, INF, None)),
        ([-INF, NAN, 2], [-INF, NAN, 1], (1, 1, 1)),
        ([3e38, 3e38], [-3e38, -3e38], (6e38, 2, -1)),
    ],
)
def test_difference(values, baseline, expected):
    found = difference(np.array(values, np.float32), np.array(baseline, np.float32))
    assert (found.max_abs_error, found.rel_error, found.cosine) == pytest.approx(expected)


def test_difference_of_a_large_blob_is_that_of_the_whole():
    a, b = noise(200_001, 1), noise(200_001, 2)
    assert difference(a, b).rel_error == pytest.approx(np.linalg.norm(a - b) / np.linalg.norm(b), rel=1e-5)


def test_several_outputs_count_with_their_worst():
    assert worst([Difference(1, 0.2, 0.9), Difference(2, 0.1, 0.99)]) == Difference(2, 0.2, 0.9)


@pytest.fixture
def chain(tmp_path):
    return graph(tmp_path, source((8, 12, 12)), conv("a", "x", 8, 16), conv("b", "a", 16, 16), "ReLU c b>c")


def test_interruptions_go_to_the_remainder():
    clocks = [np.array(times, float) for times in ([9, 2, 3], [1, 9, 3], [1, 2, 9])]
    timing = Timing(0, totals_ms=[14.5, 13.5, 12.5], steps_ms=clocks)
    assert [step.time_ms for step in timed_steps([Step(kind=Kind.LAYER)] * 3, timing, NUMPY)] == [1, 2, 3, 7.5]


def measured(monkeypatch, script, runs):
    """The timing and the rows of a runner whose three steps take each of `script`'s times in turn."""

    def timed(inputs, clocks=None):
        times = [1, 1, 1] if clocks is None else next(script)
        if clocks is not None:
            clocks[:] = times
        return sum(times) + 0.1

    monkeypatch.setattr(timing, "_yardstick_us", lambda duration_ms, clock: 1.0)
    script = itertools.chain([[1, 1, 1]], script)
    runner = Scripted([1])
    runner.steps, runner.timed = [Step(kind=Kind.LAYER)] * 3, timed
    (found,) = timing.sample([runner], {}, runs=runs, per_step=True)
    return found, timed_steps(runner.steps, found, NUMPY)


def test_a_run_that_spoils_the_medians_is_taken_again(monkeypatch):
    _, rows = measured(monkeypatch, [[9, 9, 1], [9, 1, 8], [1, 8, 8], [1, 1, 1], [1, 1, 1]], 3)
    assert [row.time_ms for row in rows] == [1, 1, 8, 7.1]
    assert (len(rows[0].samples_ms), "1 disturbed run set aside" in rows[-1].note) == (3, True)


@pytest.mark.parametrize("runs", [1, 2, 3, 4, 9, 50])
@pytest.mark.parametrize("disturbed", [0.1, 0.5, 0.7])
def test_the_rows_add_up_however_noisy_the_machine(monkeypatch, runs, disturbed):
    dice = np.random.default_rng(runs)
    for _ in range(10):
        found, rows = measured(monkeypatch, (1 + 20 * (dice.random(3) < disturbed) for _ in itertools.count()), runs)
        assert 0.999 < sum(row.time_ms for row in rows) / np.median(found.totals_ms) < 1.021
        assert [row.time_ms for row in rows[:3]] == np.median(found.steps_ms, axis=0).tolist()
        assert all(0 <= row.time_min_ms <= row.time_ms <= row.time_p95_ms for row in rows)


def test_each_blob_is_compared_once_and_the_model_described_once(tmp_path, monkeypatch):
    calls, configs = [], ["cpu", "cpu,pack=1"]
    for module, name in ((compare, "difference"), (describing, "infer")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, name=name, real=real: calls.append(name) or real(*given))
    layerscope.profile(graph(tmp_path, source((2, 3, 3)), "ReLU r x>y", "Split s y>a,b"), None, configs, runs=1)
    assert Counter(calls) == {"difference": 2 * (3 * 2 + 2), "infer": 1}  # runs × (layers × 2 errors + outputs)


def test_a_step_without_a_clock_has_no_time():
    timing = Timing(0, totals_ms=[5.0], steps_ms=[np.array([1, NAN])])
    assert [step.time_ms for step in timed_steps([Step(kind=Kind.LAYER)] * 2, timing, NUMPY)] == [1, None, 4]


def test_rows_summarise_the_runs_that_were_asked_for(chain):
    (run,) = layerscope.profile(chain, runs=2).runs
    assert len(run.samples_ms) == 2
    assert sum(step.time_ms for step in run.steps) == pytest.approx(run.total_ms, abs=1e-4)
    assert sum(step.time_share for step in run.steps) == pytest.approx(1)
    assert all(step.time_min_ms <= step.time_ms <= step.time_p95_ms for step in run.steps)


def test_flops_are_those_of_the_direct_algorithm(chain):
    row = layer_rows(layerscope.profile(chain, None, "cpu,conv=winograd23", runs=1).runs[0])["b"]
    assert row.flops == pytest.approx(2 * 9 * 16 * 16 * 12 * 12, rel=0.01)
    assert row.gflops == pytest.approx(row.flops / row.time_ms / 1e6)


def test_an_inherited_error_is_not_a_local_one(chain):
    (run,) = layerscope.profile(chain.with_masks({2: 3, 3: 3}), None, "cpu,precision=fp16s", runs=1).runs
    rows = layer_rows(run)
    assert 1e-4 < rows["a"].local_rel_error == rows["a"].rel_error < 2e-3
    assert rows["b"].local_rel_error < 1e-5 < 1e-4 < rows["b"].rel_error
    assert rows["c"].local_rel_error == 0
    assert run.output_error == rows["c"].rel_error


def test_a_configuration_has_no_error_against_itself(chain):
    (run,) = layerscope.profile(chain, None, "cpu,precision=bf16", baseline="cpu,precision=bf16", runs=1).runs
    assert {step.rel_error for step in layer_rows(run).values()} == {0}


def test_overflow_is_counted_and_infinite(tmp_path):
    model = graph(tmp_path, source((4, 2, 2)), "BinaryOp big x>y 0=2 1=1 2=1000.0")
    x = np.ones((4, 2, 2), np.float32)
    x[0] = 100
    row = layer_rows(layerscope.profile(model, {"x": x}, "cpu,precision=fp16s", runs=1).runs[0])["big"]
    assert (row.nonfinite, row.rel_error) == (4, INF)


def test_layers_that_are_not_needed_keep_a_row(chain):
    rows = layer_rows(layerscope.profile(chain, blobs=["a"], runs=1).runs[0])
    assert list(rows) == ["x", "a", "b", "c"]
    assert rows["b"].time_ms is None
    assert rows["b"].note.startswith("not run")


def test_a_merged_layer_has_an_error_of_its_own(tmp_path):
    # The sum is merged into b, which comes before the layer that gives the sum its other term.
    layers = [conv("a", "x", 8, 8), conv("b", "x", 8, 8), "ReLU c a>c", "BinaryOp sum b,c>y 0=0"]
    model = graph(tmp_path, source((8, 6, 6)), *layers)
    rows = layer_rows(layerscope.profile(model, None, "cpu,fuse=on,precision=bf16", runs=1).runs[0])
    assert (rows["sum"].note, 1e-4 < rows["sum"].local_rel_error < 1e-2) == ("merged into b", True)
    assert rows["c"].local_rel_error > 1e-4
