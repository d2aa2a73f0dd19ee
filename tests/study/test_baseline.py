"""Every task opens its baseline in one place."""

import asking
import pytest
from graphs import conv, graph, layer_rows, noise, source

import layerscope
from layerscope.engine.model.spec import Spec
from layerscope.engine.study.baselines import open_baseline
from layerscope.engine.study.candidate import Candidate


@pytest.fixture
def model(tmp_path):
    return graph(tmp_path, source((4, 8, 8)), conv("a", "x", 4, 4), conv("y", "a", 4, 4))


def test_a_baseline_is_prepared_once_for_each_shape_in_a_row(model, monkeypatch):
    prepared, prepare = [], Candidate.prepare
    monkeypatch.setattr(Candidate, "prepare", lambda *a, **k: prepared.append(1) or prepare(*a, **k))
    with open_baseline(asking.opened(Spec(str(model.path))), "auto") as baseline:
        shapes = [baseline.expected({"x": noise((4, side, side))})["y"].shape[1] for side in (8, 8, 6, 6)]
    assert (baseline.name, shapes, len(prepared)) == ("reference", [8, 8, 6, 6], 2)


def test_without_a_baseline_there_are_ranges_but_no_errors(model):
    (run,) = layerscope.profile(model, baseline="none", runs=1).runs
    row = layer_rows(run)["y"]
    assert (run.baseline, run.output_error, row.rel_error, row.local_rel_error) == ("none", None, None, None)
    assert row.headroom > 1
    assert not {"rounding", "diverges"} & {finding.topic for finding in run.findings}
    with pytest.raises(layerscope.Error, match="no error to go by"):
        layerscope.fix(model, config="cpu,precision=fp16s", baseline="none")


def test_without_a_baseline_an_overflow_is_still_found(tmp_path):
    model = graph(tmp_path, source((4, 8, 8)), "BinaryOp big x>big 0=2 1=1 2=1e6", "BinaryOp y big>y 0=3 1=1 2=10.0")
    (run,) = layerscope.profile(model, {"x": noise((4, 8, 8))}, "cpu,precision=fp16s", baseline="none", runs=1).runs
    (found,) = [finding for finding in run.findings if finding.topic == "nonfinite"]
    assert (found.layer_index, found.importance, found.fixable) == (1, "serious", True)
