"""The benchmark's check that both sides do the same work."""

import runpy
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

import layerscope
from layerscope.engine.config import Config

pytest.importorskip("ncnn")
benchmark = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "race.py"))

GRAPH = """7767517
3 3
Input in 0 1 x 0=16 1=1
TanH middle 1 1 x y
{last}
"""


@pytest.mark.parametrize(
    "last",
    ["Softmax last 1 1 y z 0=1 1=1", "Softmax last 1 1 y z 0=0 1=1", "BinaryOp last 1 1 y z 0=3 1=1 2=0.0"],
    ids=["telling", "all ones", "all infinite"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_wrong_layer_shows_whatever_the_last_one_hides(last, tmp_path, monkeypatch):
    graph, wrong = tmp_path / "right.param", tmp_path / "wrong.param"
    graph.write_text(GRAPH.format(last=last))
    wrong.write_text(graph.read_text().replace("TanH", "Sigmoid"))
    options = Namespace(memory=False, fused_only=True, turns=1, seconds=0.01)

    def error():
        return benchmark["race"](graph, {}, Config.parse("cpu"), tmp_path, options).error

    assert error() < 1e-4
    prepare = layerscope.prepare
    monkeypatch.setattr(
        layerscope, "prepare", lambda _, *rest, **named: prepare(layerscope.load(wrong), *rest, **named)
    )
    assert error() > 0.1


def test_the_last_bit_of_a_flat_head_is_no_disagreement():
    ones = np.ones(8, np.float32)
    rounded = np.where(np.arange(8) % 2, ones, np.nextafter(ones, 0))
    assert benchmark["relative_error"](ones, rounded) < 1e-6 < 0.1 < benchmark["relative_error"](0.8 * ones, rounded)
