import math
from pathlib import Path

import asking
import numpy as np
import pytest
from asking import export_case
from graphs import conv, noise
from troubled import big_sum, open_model, saved_model

from layerscope import Error
from layerscope.engine.model.spec import Spec

HALF = "cpu,precision=fp16s,threads=1"


def test_one_layer_with_its_real_input_reproduces_the_difference(tmp_path):
    model = big_sum(tmp_path)
    case = export_case(model, HALF, 2, 2, str(tmp_path / "bug.param"))
    assert case.error == math.inf
    assert [Path(file).name for file in case.files] == [
        "bug.param",
        "bug.bin",
        "bug.input.npy",
        "bug.expected.npz",
        "bug.txt",
    ]
    real = asking.infer(Spec(model.path, inputs=model.inputs, blobs=("before", "sum")), "reference")
    assert np.array_equal(np.load(tmp_path / "bug.input.npy"), real["before"])
    assert np.array_equal(np.load(tmp_path / "bug.expected.npz")["sum"], real["sum"])
    assert export_case(model, HALF, 5, 5, str(tmp_path / "bug.param")).error < 1e-3


def test_a_range_keeps_its_weights_and_all_its_inputs(tmp_path):
    lines = ["Split s x>l,r", conv("a", "l", 4, 4), conv("b", "a", 4, 4), "BinaryOp add b,r>file 0=0"]
    model = saved_model(tmp_path, noise((4, 6, 6)), *lines)
    case = export_case(model, HALF, 3, 4, str(tmp_path / "bug.param"))
    assert 0 < case.error < 2e-3
    assert open_model(Spec(case.files[0])).inputs == ("a", "r")
    assert np.array_equal(np.load(tmp_path / "bug.expected.npz")["file"], asking.infer(model, "reference")["file"])


def test_a_layer_that_reads_int8_brings_its_quantizer(tmp_path):
    lines = ["ReLU r x>r", conv("a", "r", 8, 8, more="8=102"), conv("b", "a", 8, 8, more="8=2")]
    model = saved_model(tmp_path, noise((8, 6, 6)), *lines)
    assert export_case(model, "cpu", 3, 3, str(tmp_path / "bug.param")).layers == (2, 3)
    assert np.array_equal(np.load(tmp_path / "bug.expected.npz")["b"], asking.infer(model, "reference")["b"])


@pytest.mark.parametrize(
    ("first", "last", "name"),
    [(2, 2, "net.param"), (2, 2, "taken.param"), (2, 2, "bug.txt"), (3, 2, "bug.param"), (0, 0, "bug.param")],
)
def test_a_bad_request_changes_no_file(tmp_path, first, last, name):
    model = big_sum(tmp_path)
    (tmp_path / "taken.bin").write_bytes(b"precious")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(Error):
        export_case(model, HALF, first, last, str(tmp_path / name))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
