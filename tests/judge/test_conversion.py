"""Other files as baselines: which blobs pair, and which layer is blamed."""

import re
import tracemalloc

import asking
import numpy as np
import onnx
import pytest
from asking import export_case
from graphs import conv, layer_rows, noise, source, write_graph
from onnx import helper, numpy_helper

import layerscope
from layerscope.engine.formats.write import write_weights
from layerscope.engine.judge.pairing.twins import Twin
from layerscope.engine.judge.pairing.walk import pair
from layerscope.engine.model.graph import Encoding
from layerscope.engine.model.spec import Spec
from layerscope.engine.runners.original import NcnnOriginal
from layerscope.engine.study import baselines
from layerscope.engine.tasks.tensors import BlobSource, NoTwin

X = noise((4, 8, 8))
NET = (
    source((4, 8, 8)),
    conv("a", "x", 4, 8, more="9=1"),
    "Split s a>a1,a2",
    conv("b", "a1", 8, 8),
    "BinaryOp add b,a2>add 0=0",
    "ReLU relu add>relu",
    "Pooling pool relu>pool 0=0 1=2 2=2",
    conv("c", "pool", 8, 6, more="9=1"),
    "Permute turn c>turn 0=3",
    "Flatten flat turn>flat",
    "InnerProduct fc flat>fc 0=10 1=1 2=960",
    "Sigmoid y fc>y",
)
# A layer, what changes in its line, and what the finding says of it.
FAULTS = [
    ("a", " 9=1", "", "lacks.*Relu|activation .parameter 9. is identity, against relu"),
    ("b", " 4=1", " 4=1 18=2.0", "pad_value .parameter 18. is 2, against 0"),
    ("add", "0=0", "0=4", "Add|parameter 0"),
    ("relu", "ReLU", "Noop", "lacks"),
    ("relu", "ReLU", "Swish", "original has Re"),
    ("pool", "0=0", "0=1", "kind .parameter 0. is average, against max"),
    ("c", " 9=1", "", "lacks.*Relu|activation"),
    ("turn", "0=3", "0=4", "Transpose|Permute"),
    ("y", "Sigmoid", "Noop", "lacks.*Sigmoid"),
    ("y", "Sigmoid", "TanH", "original has Sigmoid"),
]


def saved(folder, name, lines, weights_of=None, encoding=None):
    path = write_graph(folder / f"{name}.param", *lines)
    write_weights(weights_of or layerscope.load(path), path.with_suffix(".bin"), encoding=encoding)
    return layerscope.load(path)


def renamed(lines):
    """Blobs are numbered, as pnnx numbers them."""
    numbers = {}
    for line in lines:
        type, name, wiring, *params = line.split()
        wiring = re.sub(r"\w+", lambda blob: str(numbers.setdefault(blob[0], len(numbers))), wiring)
        yield " ".join([type, name, wiring, *params])


def edited(layer, old, new, lines=NET):
    return [line.replace(old, new) if line.split()[1] == layer else line for line in lines]


def as_onnx(model, path, channels_last=False, **options):
    weights = {f"{x.name}.{block.name}": block.read() for x in model.layers for block in x.blocks}
    weights["rest"] = np.array([-1])

    def node(type, inputs, output, **attributes):
        return helper.make_node(type, inputs.split(), [output], f"/{output}", **attributes)

    nodes = [
        node("Transpose", "image", "t0", perm=[0, 3, 1, 2] if channels_last else [0, 1, 2, 3]),
        node("Conv", "t0 a.weight a.bias", "t1", pads=[1] * 4),
        node("Relu", "t1", "t2"),
        node("Conv", "t2 b.weight b.bias", "t3", pads=[1] * 4),
        node("Add", "t3 t2", "t4"),
        node("Relu", "t4", "t5"),
        node("MaxPool", "t5", "t6", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "t6 c.weight c.bias", "t7", pads=[1] * 4),
        node("Relu", "t7", "t8"),
        node("Transpose", "t8", "t9", perm=[0, 2, 3, 1]),
        node("Shape", "t9", "batch", end=1),
        node("Concat", "batch rest", "shape", axis=0),
        node("Reshape", "t9 shape", "t10"),
        node("Gemm", "t10 fc.weight fc.bias", "t11", transB=1),
        node("Sigmoid", "t11", "scores"),
    ]
    image = helper.make_tensor_value_info("image", 1, ["N", 8, 8, 4] if channels_last else ["N", 4, 8, 8])
    initializers = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "net", [image], [helper.make_tensor_value_info("scores", 1, None)], initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path, **options)
    return path


def checked(model, baseline, config="cpu", **options):
    return layerscope.profile(model, {model.inputs[0]: X}, config, baseline=baseline, runs=1, **options).runs[0]


def said(run, topic):
    return [finding for finding in run.findings if finding.topic == topic]


@pytest.fixture
def good(tmp_path):
    return saved(tmp_path, "good", NET)


@pytest.fixture(params=["ncnn", "onnx"])
def original(request, good, tmp_path):
    return good.path if request.param == "ncnn" else as_onnx(good, tmp_path / "good.onnx")


@pytest.mark.parametrize("encoding", [Encoding.FP32, Encoding.FP16])
def test_a_clean_conversion_pairs_every_blob_and_raises_no_alarm(tmp_path, good, original, encoding):
    run = checked(saved(tmp_path, "net", renamed(NET), good, encoding), original)
    assert (run.baseline, run.unjudged, said(run, "diverges")) == (str(original), "", [])
    assert said(run, "twins")[0].text == f"13 of 13 blobs have a twin in {original.name}."
    assert ("fp16 weights" in said(run, "rounding")[0].text) == (encoding is Encoding.FP16)
    assert max(row.local_rel_error for row in layer_rows(run).values()) < (1e-3 if encoding is Encoding.FP16 else 1e-5)


@pytest.mark.parametrize(("layer", "old", "new", "words"), FAULTS)
def test_a_fault_is_blamed_on_its_layer_alone(tmp_path, good, original, layer, old, new, words):
    run = checked(saved(tmp_path, "net", renamed(edited(layer, old, new)), good), original)
    rows, (finding,) = layer_rows(run), said(run, "diverges")
    assert (run.findings[0], finding.layer_index, said(run, "rounding")) == (finding, rows[layer].layer_index, [])
    assert re.search(words, finding.text), finding.text
    assert [name for name, row in rows.items() if (row.local_rel_error or 0) > 1e-4] == [layer]
    assert all(row.rel_error is not None for row in rows.values())


def test_two_faults_are_both_found_and_changed_weights_are_named(tmp_path, good, original):
    model = saved(tmp_path, "net", renamed(edited("pool", "0=0", "0=1")), good)
    data = np.fromfile(model.weights_path, np.float32)
    data[1 : 1 + 288] *= 1.05
    data.tofile(model.weights_path)
    first, second = said(checked(layerscope.load(model.path), original), "diverges")
    assert (first.layer_index, second.layer_index) == (1, 6)
    assert "Its weight values differ by 5.0e-02." in first.text


def test_faint_scores_are_not_blamed_for_the_rough_sigmoid_of_onnx_runtime(tmp_path):
    model = saved(tmp_path, "net", [source((4, 8, 8)), "Sigmoid y x>y"])
    text = '<ir_version: 9, opset_import: ["": 17]> net (float[1,4,8,8] x) => (float[1,4,8,8] y) { y = Sigmoid(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    logits = [{"x": X - 16}, {"x": X - 14}]  # as a detector gives them where it finds nothing
    report = layerscope.profile(model, logits, baseline=tmp_path / "net.onnx", runs=1, max_error=1e-5)
    assert (report.reached, said(report.runs[0], "diverges")) == (True, [])


@pytest.mark.parametrize("also_scaled", [False, True])
def test_small_weights_that_a_converter_zeroed_for_fp16_are_named(tmp_path, also_scaled):
    lines = [source((4, 8, 8)), "Convolution y x>y 0=8 1=1 6=32"]
    weights = noise((32,)) * 1e-4
    zeroed = np.where(abs(weights) < 2**-14, 0, weights) * (1.5 if also_scaled else 1)
    original, converted = (write_graph(tmp_path / f"{name}.param", *lines) for name in ("original", "net"))
    original.with_suffix(".bin").write_bytes(bytes(4) + weights.astype("<f4").tobytes())
    converted.with_suffix(".bin").write_bytes((0x01306B47).to_bytes(4, "little") + zeroed.astype("<f2").tobytes())
    (finding,) = said(checked(layerscope.load(converted), original), "diverges")
    assert "Its weight values differ by" in finding.text
    assert ("pnnx's fp16=0" in finding.text) != also_scaled


def test_a_fault_that_changes_a_shape_is_survived(tmp_path):
    lines = source((4, 8, 8)), conv("a", "x", 4, 8), conv("b", "a", 8, 8), conv("c", "b", 8, 8), conv("d", "c", 8, 8)
    good = saved(tmp_path, "good", lines)
    run = checked(saved(tmp_path, "net", renamed(edited("b", " 4=1", " 4=0", lines)), good), good)
    (finding,) = said(run, "diverges")
    assert (finding.layer_index, run.output_error) == (2, np.inf)
    assert "giving 8x6x6 in place of 8x8x8" in finding.text


def test_names_that_lie_are_not_believed(tmp_path, good):
    swapped = [re.sub(r"\b(b|add)\b", lambda x: {"b": "add", "add": "b"}[x[0]], line) for line in NET]
    assert checked(saved(tmp_path, "net", swapped, good), good).output_error < 1e-5


def test_a_retrained_model_pairs_by_its_graph(tmp_path, good):
    model = saved(tmp_path, "net", renamed(NET), good)
    data = np.fromfile(model.weights_path, np.float32)
    (data * (1 + 0.2 * noise(data.shape))).tofile(model.weights_path)
    run = checked(layerscope.load(model.path), good)
    assert said(run, "diverges")[0].text.endswith("In all, 4 layers depart.")
    assert said(run, "twins")[0].text.startswith("13 of 13")


def test_a_blob_that_the_original_lacks_is_shown_as_unpaired(tmp_path, good, original):
    detour = [*NET[:6], "BinaryOp up relu>up 0=2 1=1 2=1.1", NET[6].replace("relu>pool", "up>high")]
    run = checked(saved(tmp_path, "net", [*detour, "BinaryOp down high>pool 0=3 1=1 2=1.1", *NET[7:]], good), original)
    unpaired = {name: row.note for name, row in layer_rows(run).items() if row.rel_error is None}
    assert (unpaired, said(run, "diverges")) == (dict.fromkeys(["up", "pool"], f"no twin in {original.name}"), [])


def test_strangers_are_called_no_twins(tmp_path, original):
    lines = [source((4, 8, 8)), *(conv(f"k{n + 1}", f"k{n}" if n else "x", 5 if n else 4, 5, 1) for n in range(8))]
    run = checked(saved(tmp_path, "net", lines), original)
    assert "are no twins" in run.findings[0].text
    assert (run.output_error, said(run, "diverges"), run.unjudged) == (None, [], f'{original.name} has no twin of "k8"')


def test_an_engines_own_fault_is_still_the_engines(tmp_path):
    lines = source((4, 8, 8)), "BinaryOp big x>big 0=2 1=1 2=1e5", "BinaryOp y big>y 0=3 1=1 2=1e5"
    model, good = saved(tmp_path, "net", renamed(lines)), saved(tmp_path, "good", lines)
    run, alone = (checked(model, baseline, "cpu,precision=fp16s") for baseline in (good, "reference"))
    assert (run.findings[0].topic, said(run, "rounding")) == ("nonfinite", [])
    assert run.findings[0] == alone.findings[0]


def test_an_int8_model_pairs_with_its_float_twin_through_int8_blobs(tmp_path):
    lines = source((4, 8, 8)), conv("a", "x", 4, 8, more="9=1"), conv("y", "a", 8, 8)
    good = saved(tmp_path, "good", lines)
    write_graph(tmp_path / "net.param", *renamed([lines[0], lines[1] + " 8=101", lines[2] + " 8=1"]))
    with open(tmp_path / "net.bin", "wb") as file:
        for layer, scales in zip(good.layers[1:], ([30, 25], [25]), strict=True):
            kernel, bias = (block.read() for block in layer.blocks)
            file.write(b"\0\0\0\0" + kernel.tobytes() + bias.tobytes())
            file.write(np.float32([*127 / np.abs(kernel).max((1, 2, 3)), *scales]).tobytes())
    run = checked(layerscope.load(tmp_path / "net.param"), good)
    assert all(0 < layer_rows(run)[name].rel_error < 0.05 for name in "ay")
    assert said(run, "rounding")[0].text.endswith("That is ordinary rounding for int8.")


def test_onnx_may_have_its_channels_last_and_its_weights_outside(tmp_path, good):
    options = {"save_as_external_data": True, "size_threshold": 100, "location": "weights.data"}
    original = as_onnx(good, tmp_path / "good.onnx", channels_last=True, **options)
    assert checked(good, original).output_error < 1e-5
    assert layerscope.sweep(good, configs="cpu,threads=1", baseline=original, budget_s=0.1).points[0].error < 1e-5


def test_saved_blobs_pair_by_name_or_by_value(tmp_path, good):
    blobs = layerscope.prepare(good, "reference", blobs=["a", "pool", "c", "y"]).run({"x": X})
    bad = saved(tmp_path, "net", edited("c", " 4=1", " 4=1 18=1.0"), good)
    np.savez(tmp_path / "named.npz", **blobs)
    np.savez(tmp_path / "other.npz", *(np.moveaxis(values, 0, -1)[None] for values in blobs.values()))
    np.savez(tmp_path / "last.npz", y=blobs["y"], notes=np.array("from PyTorch"))
    for name in ("named", "other", "last"):
        run = checked(good, tmp_path / f"{name}.npz")
        assert (run.output_error < 1e-5, said(run, "diverges")) == (True, [])
    assert said(checked(bad, tmp_path / "named.npz"), "diverges")[0].layer_index == 7
    assert "may also lie in 9 layers before it" in said(checked(bad, tmp_path / "last.npz"), "diverges")[0].text


def test_a_missing_output_is_not_judged(tmp_path, good):
    np.savez(tmp_path / "part.npz", **layerscope.prepare(good, blobs=["y"]).run({"x": X}))
    assert checked(good, tmp_path / "part.npz", blobs=["y", "c"]).unjudged == 'part.npz has no twin of "c"'
    cure = layerscope.fix(good, {"x": X}, "cpu,precision=fp16s", baseline=tmp_path / "part.npz", blobs=["y", "c"])
    assert not cure.reached
    assert 'no twin of "c"' in str(cure)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("gone.onnx", None, "no such file"),
        ("cut.onnx", b"\x08\x09\x3a\xff\x7f", "cannot read"),
        ("cut.npz", b"PK\x03\x04", "truncated or damaged"),
        ("one.npy", b"\x93NUMPY", "truncated or damaged"),
        ("page.param", b"<html>", "web page"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, good, name, content, words):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(layerscope.Error, match=f"{name}.*{words}"):
        checked(good, tmp_path / name)


def test_a_converted_model_is_checked_against_its_onnx_file(tmp_path, good, monkeypatch):
    original = as_onnx(good, tmp_path / "my net.onnx")
    monkeypatch.setattr("layerscope.engine.formats.load.convert", lambda *_: good.path)
    run = checked(layerscope.load(original), "auto")
    assert (run.model, run.info.name, run.baseline) == ("my net.onnx", "my net.onnx", str(original))
    monkeypatch.setattr(baselines, "find_spec", lambda name: None)
    assert checked(layerscope.load(original), "auto").baseline == "reference"
    with pytest.raises(layerscope.Error, match="pip install onnx onnxruntime"):
        checked(good, original)


def test_fix_sweep_case_and_tensors_take_a_file(tmp_path, good, original):
    bad = saved(tmp_path, "net", renamed(edited("c", " 9=1", "")), good)
    error = checked(bad, original).output_error
    swept = layerscope.sweep(bad, {"0": X}, "cpu,threads=1", baseline=original, budget_s=0.1)
    cure = layerscope.fix(bad, {"0": X}, "cpu,precision=fp16s", baseline=original, max_error=1e-3)
    assert (cure.reached, [cure.error, swept.points[0].error]) == (False, pytest.approx([error] * 2, rel=0.01))
    workload = asking.opened(Spec(str(bad.path)))
    case = export_case(workload, "cpu", 7, 7, str(tmp_path / "case.param"), baseline=str(original))
    assert (case.error > 0.5, case.command.count("case.expected.npz")) == (True, 1)
    ours, theirs = (BlobSource(workload.spec, x, "8", True).read(lambda *_: None) for x in ("cpu", str(original)))
    assert np.allclose(np.maximum(ours, 0), theirs, atol=1e-5)
    with pytest.raises(NoTwin):
        BlobSource(workload.spec, "none", "8", True).read(lambda *_: None)
    with pytest.raises(layerscope.Error, match="no engine"):
        BlobSource(workload.spec, str(original), "8").read(lambda *_: None)


def test_pairing_holds_a_few_blobs_however_deep_the_model(tmp_path):
    lines = [source((16, 64, 64), "v0"), *(f"BinaryOp v{n + 1} v{n}>v{n + 1} 0=0 1=1 2=0.5" for n in range(100))]
    model, x = saved(tmp_path, "net", lines), noise((16, 64, 64))
    tracemalloc.start()
    pairing = pair(model, NcnnOriginal(model), {"v0": x}, model.outputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(pairing.twins), peak < 25 * x.nbytes) == (101, True)


def test_a_saved_output_pairs_with_the_last_of_the_blobs_that_hold_its_values(tmp_path):
    model = saved(tmp_path, "net", [*NET[:2], "Reshape flat a>flat 0=64 1=8", "Noop y flat>y"])
    np.savez(tmp_path / "golden.npz", **layerscope.prepare(model).run({"x": X}))
    run = checked(model, tmp_path / "golden.npz")
    assert (run.unjudged, run.output_error < 1e-5) == ("", True)


def test_a_model_that_ends_early_is_told_so(tmp_path, good, original):
    run = checked(saved(tmp_path, "net", NET[:7]), original)
    assert run.output_error < 1e-5
    assert 'The original goes on after output "pool"' in said(run, "twins")[0].text


def test_a_twin_of_another_size_loses_only_a_batch_axis():
    twin = Twin("rows", (3, 6), np.dtype(np.float32))
    assert [twin.as_blob(np.ones(shape)).shape for shape in [(1, 6), (1, 1, 6), (1, 18)]] == [(1, 6), (1, 6), (3, 6)]
