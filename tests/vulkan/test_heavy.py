"""What only large work reaches: lines cut into parts, long sequences and large results."""

import numpy as np
import pytest
from harness import assert_close, check, expected, graph, layer

import layerscope
from layerscope.engine.vulkan.kernels import reductions


def kernel_of(case, config):
    return next(row for row in check(case, config) if row.kernel).kernel


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("InstanceNorm norm 1 1 x y 0=12", "precision=fp16s"),
        ("GroupNorm norm 1 1 x y 0=2 1=12", "storage=image"),
        ("Pooling mean 1 1 x y 0=1 4=1", "precision=fp16s,storage=image"),
        ("Reduction squares 1 1 x y 0=2", "precision=fp32"),
    ],
)
def test_a_long_line_is_cut_into_parts(line, options, as_gpu, need, monkeypatch):
    monkeypatch.setattr(reductions, "_LONG_LINE", 64)
    monkeypatch.setattr(reductions, "_PART_CELLS", 16)
    case = graph(line, x=(12, 9, 14))
    case.inputs["x"] += np.linspace(-3, 3, 9, dtype=np.float32)[:, None]  # the parts have different means
    assert "split" in kernel_of(case, need(f"vulkan,{options}"))


@pytest.mark.parametrize(("type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("resident", [True, False])
def test_a_small_recurrent_layer_stays_in_one_workgroup(type, gates, resident, as_gpu, monkeypatch):
    monkeypatch.setattr(reductions, "_RESIDENT_STEPS", 4)
    monkeypatch.setattr(reductions, "_RESIDENT_UNITS", 10 * resident)
    case = layer(type, (11, 6), num_output=10, weight_data_size=2 * gates * 10 * 6, direction=2)
    assert ("resident" in kernel_of(case, "vulkan")) == resident


def test_large_results_are_the_callers_own(as_gpu):
    case = graph("ReLU relu 1 1 x y", x=(4, 130, 130))
    x, want = case.inputs["x"], expected(case)["y"]
    with layerscope.prepare(case.model, "vulkan", case.shapes) as runner:
        views = [runner.run({"x": x * scale})["y"][1:] for scale in (1, 2, 3, 4)]
        address = views.pop(0).ctypes.data
        again = runner.run({"x": x})["y"]
    assert again[1:].ctypes.data == address
    assert_close(again, want, 0)
    for scale, view in enumerate(views, 2):
        view /= scale
        assert_close(view, want[1:], 1e-6)


def test_several_large_results_take_no_submit_of_their_own(as_gpu, monkeypatch):
    from layerscope.engine.vulkan.context import Context

    case = graph("Split split 1 2 x a b\nReLU relu 1 1 a y\nAbsVal abs 1 1 b z", x=(4, 130, 130))
    submitted, execute = [], Context.execute
    with layerscope.prepare(case.model, "vulkan", case.shapes) as runner:
        monkeypatch.setattr(Context, "execute", lambda *call: (submitted.append(call), execute(*call)))
        found = runner.run(case.inputs)
    assert len(submitted) == 1
    for blob in "yz":
        assert_close(found[blob], expected(case)[blob], 0)
