import sys
from dataclasses import replace

import asking
import numpy as np
import pytest
from graphs import conv, graph, layer_rows, noise, source
from troubled import big_sum, need, open_model, quantized, saved_model

from layerscope import Error, prepare
from layerscope.engine.formats.write import write_model
from layerscope.engine.ir.backend import Unavailable
from layerscope.engine.measure.difference import worst_error
from layerscope.engine.model.spec import Spec
from layerscope.engine.runners.ncnn import runner
from layerscope.engine.runners.registry import engine

CPU = "ncnn,threads=1"


@pytest.fixture(params=["Python agent", pytest.param("C agent", marks=pytest.mark.exhaustive)])
def cpu(request):
    need(CPU)
    if request.param == "C agent":
        request.getfixturevalue("phone_with_ncnn")
        return f"{CPU},on=adb"
    return CPU


@pytest.fixture
def branching(tmp_path):
    lines = [conv("a", "x", 16, 16), "Split s a>l,r", "ReLU relu l>relu", "BinaryOp add relu,r>add 0=0"]
    return saved_model(tmp_path, noise((16, 12, 12)), *lines, "Pooling pool add>pool 0=1 4=1")


@pytest.mark.parametrize("walk_bytes", [0, runner.WALK_BYTES])
def test_every_blob_is_compared(branching, monkeypatch, cpu, walk_bytes):
    check_every_blob(branching, monkeypatch, cpu, walk_bytes)


@pytest.mark.parametrize("walk_bytes", [0, runner.WALK_BYTES])
def test_every_blob_is_compared_on_vulkan(branching, monkeypatch, walk_bytes):
    need("ncnn-vulkan")
    check_every_blob(branching, monkeypatch, "ncnn-vulkan", walk_bytes)


def check_every_blob(branching, monkeypatch, config, walk_bytes):
    monkeypatch.setattr(runner, "WALK_BYTES", walk_bytes)
    run = asking.profile(branching, config, runs=1)
    rows = layer_rows(run).values()
    assert all(row.rel_error < 1e-4 and row.local_rel_error < 1e-4 for row in rows)
    assert layer_rows(run)["relu"].rel_error > layer_rows(run)["relu"].local_rel_error == 0
    assert all(row.time_ms >= 0 for row in rows)
    assert min(run.load_ms, run.total_ms) > 0


def test_intermediate_blobs_survive_layers_that_work_in_place(branching, cpu):
    case = replace(branching, blobs=("pool", "l", "x", "relu"))
    found = asking.infer(case, cpu)
    assert list(found) == list(case.blobs)
    assert worst_error(found, asking.infer(case, "reference")) < 1e-4


def test_options_and_masks_reach_ncnn(branching, cpu):
    case = replace(branching, blobs=("a",))
    results = {
        kind: asking.infer(case, f"{cpu},conv={kind}")["a"].tobytes() for kind in ("gemm", "winograd23", "winograd43")
    }
    assert len(set(results.values())) == 3
    assert asking.infer(replace(case, masks=((1, 64),)), cpu)["a"].tobytes() == results["gemm"]
    packs = [layer_rows(asking.profile(case, config, runs=1))["a"].pack for config in (f"{cpu},pack=1", cpu)]
    assert packs[0] == 1 < packs[1]


def test_the_masks_do_in_ncnn_what_the_fix_relies_on(tmp_path):
    config = "ncnn-vulkan,precision=fp16s"
    need(config)
    case = big_sum(tmp_path)
    expected = asking.infer(case, "reference")
    errors = {
        mask: worst_error(asking.infer(replace(case, masks=tuple((n, mask) for n in (2, 3, 4))), config), expected)
        for mask in (0, 19)
    }
    assert errors[19] < 1e-3 < errors[0]


def test_binary_graphs_and_int8_run(tmp_path):
    need(CPU)
    case = quantized(tmp_path, [300] * 4)
    graph, _ = write_model(open_model(case), tmp_path / "packed.param.bin")
    assert asking.profile(replace(case, path=str(graph)), CPU, runs=1).output_error < 1e-5
    lines = [conv("a", "x", 8, 8, more="8=102"), conv("b", "a", 8, 8, more="8=2")]
    (tmp_path / "net.bin").unlink()
    rows = layer_rows(asking.profile(saved_model(tmp_path, noise((8, 6, 6)), *lines), CPU, runs=1))
    assert rows["b"].local_rel_error < 1e-5


def test_a_layer_that_ncnn_lacks_runs_on_the_reference_and_says_so(tmp_path, cpu):
    case = saved_model(tmp_path, noise((3, 8, 8)), "ReLU a x>a", "YoloV5Focus focus a>focus", conv("c", "focus", 12, 4))
    run = asking.profile(case, cpu, runs=1)
    assert run.output_error < 1e-4
    assert [row.engine for row in layer_rows(run).values()] == ["ncnn", "ncnn", "reference", "ncnn"]
    assert worst_error(asking.infer(case, cpu), asking.infer(case, "reference")) < 1e-4


def test_a_file_that_ncnn_refuses_is_not_tidied_behind_the_users_back(tmp_path, cpu):
    path = tmp_path / "marked.param"
    path.write_text("7767517\n2 2\nInput x 0 1 x 0=4\nReLU r 1 1 x y\n", encoding="utf-8-sig")
    with pytest.raises(Error, match=r"marked\.param: ncnn cannot load"):
        asking.infer(Spec(str(path)), cpu)


def test_what_the_device_lacks_is_refused_by_name(branching):
    need(CPU)
    for setting in engine("ncnn").devices()[0].lacks:
        with pytest.raises(Error, match=setting):
            asking.infer(branching, f"ncnn,{setting}")


def test_without_the_package_there_are_no_devices_and_advice(branching, monkeypatch):
    monkeypatch.setitem(sys.modules, "ncnn", None)
    assert engine("ncnn").devices() == engine("ncnn-vulkan").devices() == []
    with pytest.raises(Unavailable, match="pip install"):
        asking.infer(branching, CPU)


def test_the_feature_map_that_yolov2_leaves_is_not_read_as_detections(tmp_path, cpu):
    model = graph(tmp_path, source((14, 3, 3)), "YoloDetectionOutput d x>y 0=2 1=2 2=1.5 -23304=4,1.0,1.0,2.0,2.0")
    assert prepare(model, "ncnn").run({"x": noise((14, 3, 3))})["y"].shape == (0, 6)


def test_no_detections_are_an_empty_blob(tmp_path, cpu):
    detect = "Yolov3DetectionOutput d x>d 0=1 1=1 2=0.9 3=0.5 -23304=2,1.0,1.0 -23305=1,0.0 -23306=1,32.0"
    case = saved_model(tmp_path, np.full((6, 4, 4), -9), detect)
    assert asking.infer(case, cpu)["d"].shape == (0, 6)
    assert asking.profile(case, cpu, runs=1).output_error == 0
