import math
import random
import re
from dataclasses import replace
from pathlib import Path

import asking
import numpy as np
import pytest
from asking import fix
from graphs import conv, noise, with_weights
from troubled import big_product, big_sum, crash_ncnn, hide_ncnn, loud_convolution, need, open_model, saved_model, scale

import layerscope
from layerscope import Error
from layerscope.app.session import tasks
from layerscope.app.session.tasks import save_model
from layerscope.engine.config import Config
from layerscope.engine.formats.write import write_model
from layerscope.engine.improve import masking
from layerscope.engine.improve.saving import drafted
from layerscope.engine.improve.search import Search
from layerscope.engine.judge.limits import Limit
from layerscope.engine.measure.difference import worst_error
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.runners.ncnn.loading import check_loads
from layerscope.engine.runners.ncnn.net import Net
from layerscope.engine.support.errors import EngineError

HALF, PHONE, GPU = "cpu,precision=fp16s,threads=1", "cpu,precision=fp16a,threads=1", "vulkan,precision=fp16a"
UP_AND_DOWN = "ReLU first x>first", "ReLU before first>before", scale("up", "before", 1e4), scale("down", "up", 1e-4)


@pytest.fixture
def without_ncnn(monkeypatch):
    hide_ncnn(monkeypatch)


def overflowing(folder, *more):
    return saved_model(folder, 20 + noise((4, 4, 4)), *UP_AND_DOWN, *more)


def masks_of(result):
    return {layer.name: layer.mask for layer in result.masks}


def inferences_of(result):
    return int(re.search(r"found in (\d+) inferences", result.headline)[1])


def error_of(case, config):
    return worst_error(asking.infer(case, config), asking.infer(case, "reference"))


def test_the_masks_span_producer_and_consumer(tmp_path):
    need(GPU)
    case, out = big_sum(tmp_path), tmp_path / "fixed.param"
    result = fix(case, GPU, 0.01, str(out))
    assert masks_of(result) == {"sum": 19, "between": 19, "down": 19}
    assert (result.reached, result.before.error) == (True, math.inf)
    assert "ncnn's Vulkan engine" in result.headline
    assert result.after.error == error_of(replace(case, path=str(out)), GPU) < 0.01
    assert out.read_text().replace(" 31=19", "") == Path(case.path).read_text()
    masks = {(layer.index, layer.mask) for layer in result.masks}
    for dropped in masks:
        assert error_of(replace(case, masks=tuple(masks - {dropped})), GPU) > 0.01


def test_the_written_file_is_verified_in_ncnn(tmp_path):
    need(GPU)
    need("ncnn-vulkan,precision=fp16a")
    result = fix(big_sum(tmp_path), GPU, 0.01, str(tmp_path / "fixed.param"))
    assert (result.verified, "from ∞ without" in result.verification) == (True, True)


def test_the_cheapest_mask_is_preferred(tmp_path, without_ncnn):
    need(GPU)
    result = fix(big_product(tmp_path), GPU, 0.01)
    assert masks_of(result) == {"dot": 1}
    assert "pip install" in result.verification
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.bin", "net.param", "x.npy"]


@pytest.mark.parametrize("config", [HALF, PHONE])
def test_on_the_cpu_a_neutral_layer_spares_the_layers_before(tmp_path, config):
    case, out = overflowing(tmp_path, conv("last", "down", 4, 4)), tmp_path / "fixed.param"
    with_weights(Path(case.path))
    result = fix(case, config, 0.01, str(out))
    assert [(x.name, x.mask, x.widened) for x in result.masks] == [("up", 3, ("before",)), ("down", 3, ())]
    old, new = (set(Path(path).read_text().splitlines()) for path in (case.path, out))
    assert sorted(line.split()[0] for line in new - old) == ["7", "BinaryOp", "BinaryOp", "Power"]
    run = asking.profile(result.spec, config, runs=1)
    assert (run.info.path, run.output_error < 0.01) == (str(out), True)
    assert not [finding for finding in run.findings if finding.fixable or "overflow" in finding.text]
    np.testing.assert_equal(asking.infer(result.spec, "reference"), asking.infer(case, "reference"))
    assert "ncnnoptimize and ncnn2int8 delete masks" in result.warnings[-1]
    assert not fix(result.spec, config, 0.01).masks


def test_a_cure_with_new_layers_can_be_run_again_and_saved_later(tmp_path):
    case = overflowing(tmp_path)
    cured = fix(case, PHONE, 0.01).spec
    assert (cured.origin, Path(cured.path).name, error_of(cured, PHONE) < 0.01) == (case.path, "net-fixed.param", True)
    assert Path(save_model(cured, str(tmp_path / "out.param")).path).read_bytes() == Path(cured.path).read_bytes()
    with pytest.raises(Error, match="reads it"):
        save_model(cured, case.path)


def test_a_model_without_files_is_cured_kept_and_saved(tmp_path):
    case = overflowing(tmp_path, conv("c", "down", 4, 4))
    model = replace(open_model(case), source=b"")
    cure = layerscope.fix(model, {"x": np.load(tmp_path / "x.npy")}, PHONE)
    cure.save(tmp_path / "out.param")
    for spec in (replace(case, path=str(tmp_path / "out.param")), drafted(cure.workload, "new").spec):
        assert worst_error(asking.infer(spec, PHONE), asking.infer(case, "reference")) < 0.01


def test_a_binary_graph_gets_a_neutral_layer_and_keeps_its_blobs_numbers(tmp_path):
    case = overflowing(tmp_path)
    case = replace(case, path=str(write_model(open_model(case), tmp_path / "packed.param.bin")[0]))
    for name in ("out.param.bin", "text.param"):
        cured = open_model(fix(case, PHONE, 0.01, str(tmp_path / name)).spec)
        assert (cured.layers[3].type, cured.layers[3].inputs, cured.outputs) == ("Power", ("2",), ("4",))


def test_a_mask_that_ncnn_would_misread_is_mended(tmp_path):
    result = fix(saved_model(tmp_path, noise((4, 4, 4)), "ReLU a x>a", "ReLU b a>b 31=3"), PHONE, 0.01)
    assert [(layer.name, layer.widened) for layer in result.masks] == [("b", ("a",))]


def test_an_int8_blob_is_not_widened(tmp_path):
    lines = conv("a", "x", 8, 8, more="8=102"), conv("b", "a", 8, 8, more="8=2 31=3")
    assert not fix(saved_model(tmp_path, noise((8, 4, 4)), *lines), PHONE, 0.05).masks


def test_on_vulkan_a_layer_that_falls_back_to_an_arm_cpu_is_masked_too(tmp_path):
    need(GPU)
    lines = "Split s x>a,b", "MatMul product a,b>product", scale("up", "product", 1e5), scale("down", "up", 1e-5)
    result = fix(saved_model(tmp_path, 2 + noise((4, 4, 4)), *lines), GPU, 0.01, str(tmp_path / "fixed.param"))
    assert masks_of(result) == {"product": 19, "up": 19, "down": 19}
    assert [layer.name for layer in result.masks if layer.for_ncnn] == ["product"]


def test_an_overflow_on_the_arm_host_is_cured_though_this_host_has_none(tmp_path):
    config = "ncnn-vulkan,precision=fp16s"
    need(config)
    lines = "Split s x>a,b", "MatMul product a,b>product", "Power down product>down 1=1e-4"
    assert masks_of(fix(saved_model(tmp_path, 200 + noise((4, 4, 4)), *lines), config, 0.01)) == {"product": 19}


def test_winograd_in_half_is_cured(tmp_path):
    assert masks_of(fix(loud_convolution(tmp_path), PHONE, 0.01, str(tmp_path / "fixed.param"))) == {"conv": 1}


def test_it_searches_and_verifies_on_a_device(tmp_path, arm):
    config = f"ncnn,precision=fp16a,on={arm}"
    result = fix(overflowing(tmp_path), config, 0.01, str(tmp_path / "fixed.param"))
    assert (masks_of(result), result.before.error, "aarch64" in result.after.device) == (
        {"up": 3, "down": 3},
        math.inf,
        True,
    )
    assert (result.verified, config in result.verification) == (True, True)


DAMAGES = {
    "too many layers": lambda text: text.replace(b"5 5", b"11 13"),
    "too few": lambda text: text.replace(b"5 5", b"3 5"),
    "too few blobs": lambda text: text.replace(b"5 5", b"5 2"),
    "no magic": lambda text: text.removeprefix(b"7767517\n"),
    "mark": lambda text: b"\xef\xbb\xbf" + text,
    "utf-16": lambda text: text.decode().encode("utf-16"),
    "comment": lambda text: text.replace(b"ReLU", b"# a note\nReLU"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_what_ncnn_would_reject_is_repaired(tmp_path, damage):
    need("ncnn")
    case, outs = overflowing(tmp_path), [tmp_path / "clean.param", tmp_path / "repaired.param"]
    fix(case, PHONE, 0.01, str(outs[0]))
    Path(case.path).write_bytes(DAMAGES[damage](Path(case.path).read_bytes()))
    result = fix(case, PHONE, 0.01, str(outs[1]))
    assert (outs[1].read_bytes(), "repaired" in result.warnings[0]) == (outs[0].read_bytes(), True)


def test_ncnn_is_given_the_bytes_that_are_written(tmp_path, monkeypatch):
    need("ncnn")
    case, out, loaded, load = overflowing(tmp_path), tmp_path / "fixed.param", [], Net.load_graph
    monkeypatch.setattr(Net, "load_graph", lambda net, graph: loaded.append(graph) or load(net, graph))
    name = "之前".encode("gbk")
    Path(case.path).write_bytes(Path(case.path).read_bytes().replace(b"before", name).replace(b"\n", b"\r\n"))
    fix(case, PHONE, 0.01, str(out))
    written = out.read_bytes()
    assert (written in loaded, written.count(name), written.count(b"\r\n")) == (True, 3, 8)


@pytest.mark.parametrize("last", ["ReLU last down>y", "YoloV5Focus last down>y"])
def test_a_file_that_ncnn_rejects_is_not_written(tmp_path, last):
    need("ncnn")
    case, out = overflowing(tmp_path, f"{last} -23330=4,9,1,1,1"), tmp_path / "fixed.param"
    result = fix(case, PHONE, 0.01, str(out))
    assert (result.reached, result.verified, out.exists()) == (False, False, False)
    assert result.lines()[0].startswith("No cure was found")
    assert not [line for line in result.lines() if line.startswith(("Masked", "No mask is", "Verified", "Wrote"))]


def test_a_custom_layer_is_loaded_with_its_weights(tmp_path):
    need("ncnn")
    (tmp_path / "gain.py").write_text(
        "import layerscope\nclass Gain(layerscope.CustomLayer):\n"
        "    def weight_shapes(self): return {'by': (3,)}\n"
        "    def forward(self, x): return x * self.weights['by'].sum()\n"
    )
    weights = [np.float32([1, 2, 3]), bytes(4), noise(16), noise(4)]
    case = saved_model(tmp_path, noise((4, 4, 4)), "Gain g x>g", conv("c", "g", 4, 4, kernel=1), weights=weights)
    workload = asking.opened(replace(case, plugins=(str(tmp_path / "gain.py"),)))
    assert check_loads(workload.model, Config("ncnn")) == ""
    (tmp_path / "net.bin").write_bytes((tmp_path / "net.bin").read_bytes()[:-12])
    with pytest.raises(EngineError, match="rejects"):
        check_loads(workload.model, Config("ncnn"))


def test_a_model_with_a_custom_layer_is_verified(tmp_path):
    need("ncnn-vulkan,precision=fp16a")
    case = saved_model(tmp_path, 20 + noise((2, 8, 8)), "YoloV5Focus before x>before", *UP_AND_DOWN[2:])
    assert fix(case, GPU, 0.01, str(tmp_path / "fixed.param")).verified


def test_a_split_that_hands_on_large_values_is_masked_even_without_ncnn(tmp_path, without_ncnn):
    need(GPU)
    lines = [scale("up", "x", 1e4), "Split s up>a,b", "BinaryOp sum a,b>sum 0=0", scale("down", "sum", 1e-4)]
    result = fix(saved_model(tmp_path, 20 + noise((4, 4, 4)), *lines), GPU, 0.01)
    assert masks_of(result) == dict.fromkeys(["up", "s", "sum", "down"], 19)


def test_what_only_ncnn_needs_is_added(tmp_path):
    """ncnn's PriorBox multiplies its sizes in half precision; ours is computed once, in fp32."""
    need(GPU)
    need("ncnn-vulkan,precision=fp16a")
    prior = "PriorBox prior a,b>prior -23300=1,300.0 -23301=1,400.0 -23302=1,2.0 9=-233 10=-233 11=-233.0 12=-233.0"
    result = fix(saved_model(tmp_path, noise((4, 4, 4)), "Split s x>a,b", prior), GPU, 0.01)
    assert [(layer.name, layer.mask, layer.for_ncnn) for layer in result.masks] == [("prior", 1, True)]
    assert (result.verified, "from ∞ without" in result.verification) == (True, True)


def test_a_check_that_dies_is_a_failure(tmp_path, monkeypatch):
    need("ncnn")
    crash_ncnn(monkeypatch)
    result = fix(overflowing(tmp_path), PHONE, 0.01, str(tmp_path / "fixed.param"))
    assert (result.verified, result.reached, (tmp_path / "fixed.param").exists()) == (False, False, False)


def test_many_culprits_cost_a_bounded_number_of_trials(tmp_path, monkeypatch, without_ncnn):
    monkeypatch.setattr(masking, "_MOST_LAYER_TRIALS", 0)
    chain = [f"ReLU b{n} b{n - 1}>b{n}" for n in range(1, 60)]
    chain[49] = scale("b50", "b49", 1e-4)
    result = fix(saved_model(tmp_path, 20 + noise((4, 2, 2)), scale("b0", "x", 1e4), *chain), PHONE, 0.01)
    assert (len(result.masks), inferences_of(result) < 30, "cut short" in result.warnings[0]) == (51, True, True)


@pytest.mark.parametrize("count", [60, pytest.param(300, marks=pytest.mark.exhaustive)])
def test_one_culprit_among_many_layers_takes_a_few_dozen_inferences(tmp_path, without_ncnn, count):
    need(GPU)
    lines = [f"ReLU b{n} {f'b{n - 1}' if n else 'x'}>b{n}" for n in range(count)]
    at = count * 17 // 30
    lines[at : at + 2] = [scale(f"b{at}", f"b{at - 1}", 1e4), scale(f"b{at + 1}", f"b{at}", 1e-4)]
    result = fix(saved_model(tmp_path, 20 + noise((4, 2, 2)), *lines), GPU, 0.01)
    assert masks_of(result) == {f"b{at}": 19, f"b{at + 1}": 19}
    assert inferences_of(result) <= 24


@pytest.mark.parametrize("seed", range(10))
def test_the_search_needs_no_good_ranking(seed):
    layers = range(1, 301)
    options = [dict.fromkeys(layers, mask) for mask in (1, 19)]
    dice, tried = random.Random(seed), set()
    needs = dict(zip(dice.sample(range(1, 301), 1 + seed % 3), [19, 1, 19], strict=False))

    def passes(masks):
        tried.add(frozenset(masks.items()))
        return all(masks.get(index, 0) & mask == mask for index, mask in needs.items())

    assert Search(options, passes, lambda: True).extended({}, layers) == needs
    assert len(tried) <= 12 + 16 * len(needs)


def test_it_searches_for_a_required_figure_and_holds_the_cure_to_a_cost(tmp_path, without_ncnn):
    case, out = replace(overflowing(tmp_path), task="embed"), tmp_path / "out.param"

    def requiring(*limits):
        return fix(case, PHONE, None, str(out), required=list(map(Limit.parse, limits)))

    assert "could not be judged" in requiring("iou>=0.9").lines()[0]
    assert "flops<=1 is not met" in requiring("cosine>=0.999", "flops<=1").lines()[0]
    assert not out.exists()
    assert (masks_of(requiring("cosine>=0.999", "flops<=1k")), out.exists()) == ({"up": 3, "down": 3}, True)
    with pytest.raises(Error, match="needs a limit"):
        requiring("flops<=1k")


def test_every_input_is_judged(tmp_path, without_ncnn):
    case = saved_model(tmp_path, noise((4, 4, 4)), scale("up", "x", 1e3), scale("down", "up", 1e-3))
    np.save(tmp_path / "loud.npy", 500 * noise((4, 6, 6)))
    assert not fix(case, HALF, 0.01).masks
    result = fix(replace(case, more_inputs=((InputSpec(file=str(tmp_path / "loud.npy")),),)), HALF, 0.01)
    assert masks_of(result) == {"up": 3, "down": 3}


def test_a_limit_out_of_reach_writes_nothing(tmp_path):
    """The baseline is rounded to bf16, so that no processor's fp32 can equal it to the bit."""
    case = saved_model(tmp_path, 20 + noise((8, 8, 8)), scale("up", "x", 1e4), scale("down", "up", 1e-4))
    result = fix(case, HALF, 1e-6, str(tmp_path / "out.param"), baseline="cpu,precision=bf16")
    assert (result.reached, result.masks) == (False, ())
    assert 1e-4 < result.after.error < 1e-2 < result.before.error
    assert not (tmp_path / "out.param").exists()


@pytest.mark.parametrize(("line", "reason"), [("ReLU r x>y", "all zero"), ("UnaryOp root x>y 0=5", "NaN")])
def test_what_cannot_be_judged_is_not_written(tmp_path, without_ncnn, line, reason):
    result = fix(saved_model(tmp_path, -np.ones((4, 4, 4)), line), HALF, 0.01, str(tmp_path / "out.param"))
    [verdict] = result.lines()
    assert (result.reached, reason in verdict, (tmp_path / "out.param").exists()) == (False, True, False)


@pytest.mark.parametrize("name", ["net.param", "net.bin", "x.npy", "other.bin", "missing/out.param", "."])
def test_a_name_that_would_lose_a_file_or_cannot_work_is_refused(tmp_path, name):
    case = big_product(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(Error, match=tmp_path.name):
        fix(case, HALF, 0.01, str(tmp_path / name))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_saved_graph_finds_its_weights_and_spares_other_files(tmp_path):
    case = replace(big_product(tmp_path), masks=((2, 3),))
    saved = save_model(case, str(tmp_path / "new.param"))
    assert (tmp_path / "new.bin").read_bytes() == (tmp_path / "net.bin").read_bytes()
    assert [layer.mask for layer in open_model(Spec(saved.path)).layers] == [0, 0, 3, 0]
    assert ["CPU" in saved.warnings[0], "Vulkan" in saved.warnings[1], "ncnn2int8" in saved.warnings[2]] == [True] * 3
    (tmp_path / "taken.bin").write_bytes(b"precious")
    with pytest.raises(Error, match=r"taken\.bin: this file would be lost"):
        save_model(case, str(tmp_path / "taken.param"))
    assert (tmp_path / "taken.bin").read_bytes() == b"precious"


@pytest.mark.parametrize(("name", "binary"), [("out.param.bin", True), ("out.param", False)])
def test_a_binary_graph_is_saved_in_the_form_that_its_name_asks_for(tmp_path, name, binary):
    graph, _ = write_model(open_model(big_product(tmp_path)), tmp_path / "packed.param.bin")
    model = open_model(Spec(save_model(Spec(str(graph), masks=((2, 1),)), str(tmp_path / name)).path))
    assert (model.layers[2].mask, model.weights_path.name) == (1, "out.bin")
    assert model.source.startswith(b"7767517") != binary


def test_the_overflow_sample_is_cured(tmp_path):
    need(GPU)
    assert masks_of(fix(tasks.sample("overflow", str(tmp_path)), GPU, 0.02)) == {"softplus_exp": 19, "softplus_log": 19}


@pytest.mark.exhaustive
def test_the_prior_box_of_a_published_detector_is_named_and_cured(shared, tmp_path):
    config, culprit = "ncnn-vulkan,precision=fp16a", "stage8_2/sum/prior_box"
    need(config)
    case = Spec(str(shared / "models/trained/wechat_qr_ssd/model.param"), blobs=("mbox_priorbox",))
    first = asking.profile(case, config, runs=1).findings[0]
    assert (first.topic, culprit in first.text) == ("nonfinite", True)
    result = fix(case, config, 0.01, str(tmp_path / "fixed.param"))
    assert (masks_of(result), result.verified) == ({culprit: 1}, True)
