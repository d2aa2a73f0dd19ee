"""int8 for the layers that need no calibration. Real ncnn runs what is written."""

from dataclasses import replace

import asking
import numpy as np
import pytest
from graphs import noise, with_weights, write_graph
from troubled import need

import layerscope
from layerscope.engine.measure.difference import worst_error
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.study.study import Study

ROWS = "Input x >x 0=32 1=7"
LSTM = "LSTM y x>y 0=24 1=6144 2=2"
CASES = {
    "Gemm by B": [ROWS, "Gemm y x>y 5=1 6=1 8=24 9=32 10=4"],
    "Gemm by B transposed": [ROWS, "Gemm y x>y 3=1 5=1 8=24 9=32"],
    "Gemm of A": [ROWS, "Gemm y x>y 4=1 7=24 9=7"],
    "Gemm of A transposed": [ROWS, "Gemm y x>y 2=1 4=1 7=24 9=7"],
    "MultiHeadAttention": [ROWS, "MultiHeadAttention y x>y 0=32 1=4 2=1024"],
    "SDPA": ["Input x >x 0=16 1=7 2=2", "Split s x>q,k,v", "SDPA y q,k,v>y"],
    "Embed": ["Input x >x 0=7", "Embed y x>y 0=32 1=50 2=1 3=1600"],
    "LSTM": [ROWS, LSTM],
    "GRU": [ROWS, "GRU y x>y 0=24 1=2304"],
    "RNN": [ROWS, "RNN y x>y 0=24 1=768 2=1"],
}


def saved(folder, *lines):
    return with_weights(write_graph(folder / "net.param", *lines))


def is_int8(layer):
    return bool(getattr(layer.op, "int8_scale_term", 0) or getattr(layer.op, "quantize_term", 0))


@pytest.mark.parametrize("case", CASES)
def test_a_layer_is_quantized_without_inputs_and_keeps_its_values_in_ncnn(tmp_path, case):
    need("ncnn")
    path = saved(tmp_path, *CASES[case])
    outcome = asking.quantize(Spec(str(path)), str(tmp_path / "int8.param"), config="ncnn,threads=1")
    old, new = layerscope.load(path), layerscope.load(tmp_path / "int8.param")
    assert is_int8(new.producers["y"])
    assert outcome.after.info.weight_bytes <= outcome.before.info.weight_bytes / 2
    shape = outcome.after.info.blobs["x"].shape
    x = {"x": np.arange(7, dtype=np.int32) if case == "Embed" else noise(shape)}
    assert 0 < worst_error(layerscope.prepare(new, "ncnn").run(x), layerscope.prepare(old, "reference").run(x)) < 0.05


def test_a_table_carries_a_recurrent_layers_lines_and_what_is_left_out_is_named(tmp_path):
    dense = "InnerProduct d y>d 0=8 2=384", "InnerProduct e d>e 0=8 2=64 31=3", "Convolution1D c e>c 0=2 1=1 6=14"
    path, table = saved(tmp_path, ROWS, LSTM, *dense), tmp_path / "net.table"
    (tmp_path / "inputs").mkdir()
    for seed in range(8):
        np.save(tmp_path / "inputs" / f"{seed}.npy", noise((7, 32), seed))
    spec = Spec(str(path), inputs=(InputSpec(file=str(tmp_path / "inputs")),))
    first = asking.quantize(spec, config="cpu", table_out=str(table))
    assert 'Left in float, since a mask asks for fp32: "e".' in first.steps
    assert 'Left in float, since ncnn has no int8 Convolution1D: "c".' in first.steps
    lines = table.read_text().splitlines()
    assert [line.split()[0] for line in lines] == ["y_param_0", "y_param_1", "d_param_0", "d"]
    again = asking.quantize(spec, config="cpu", table=str(table)).model.producers["y"].op
    np.testing.assert_allclose(again.read("state_weight_scale").ravel(), np.float32(lines[1].split()[1:]))
    table.write_text("\n".join(lines[1:]))
    partial = asking.quantize(spec, config="cpu", table=str(table))
    assert not is_int8(partial.model.producers["y"])
    assert 'Left in float, since the table lacks a line: "y".' in partial.steps
    assert "These lines of the table were not used: 1 (y)." in partial.steps


@pytest.mark.parametrize(("after", "warned"), [(8 << 20, True), (2 << 20, False)])
def test_growing_memory_gets_a_warning(tmp_path, monkeypatch, after, warned):
    def measured(*given):
        runs = zip(measure(*given), (4 << 20, after), strict=True)
        return [replace(run, peak_bytes=peak) for run, peak in runs]

    measure = Study.measure
    monkeypatch.setattr(Study, "measure", measured)
    outcome = asking.quantize(Spec(str(saved(tmp_path, ROWS, LSTM))), config="cpu")
    assert ("The peak memory grows, from 4.00 MiB to 8.00 MiB." in outcome.warnings) == warned


def test_layers_without_arithmetic_can_be_ranked(tmp_path):
    path = write_graph(tmp_path / "net.param", "Input x >x 0=5", "Embed y x>y 0=8 1=20 3=160")
    inputs = [{"x": np.arange(start, start + 5, dtype=np.int32)} for start in range(4)]
    assert not layerscope.quantize(layerscope.load(with_weights(path)), inputs, "cpu", max_error=1e-9).reached
