import math
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import worker_tasks
from graphs import noise
from troubled import big_product, big_sum, need, open_model, saved_model, scale

from layerscope import Error
from layerscope.app.session import tasks
from layerscope.app.session.tasks import fix, save_masked
from layerscope.engine.formats.write import write_model
from layerscope.engine.measure.difference import worst_error
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.runners.registry import engine
from layerscope.engine.support.process import Worker
from layerscope.engine.tasks.search import grow, prune

HALF, GPU = "cpu,precision=fp16s,threads=1", "vulkan,precision=fp16a"


@pytest.fixture
def without_ncnn(monkeypatch):
    monkeypatch.setattr(engine("ncnn"), "devices", list)


def masks_of(result):
    return {layer.name: layer.mask for layer in result.masks}


def error_of(case, config):
    return worst_error(tasks.run(case, config), tasks.run(case, "reference"))


def test_the_masks_span_producer_and_consumer(tmp_path):
    need(GPU)
    case, out = big_sum(tmp_path), tmp_path / "fixed.param"
    result = fix(case, GPU, 0.01, str(out))
    assert masks_of(result) == {"sum": 19, "between": 19, "down": 19}
    assert (result.reached, result.before.error, result.target) == (True, math.inf, "ncnn's Vulkan engine")
    assert result.after.error == error_of(replace(case, path=str(out)), GPU) < 0.01
    assert out.read_text().replace(" 31=19", "") == Path(case.path).read_text()
    for dropped in result.spec.masks:
        assert error_of(replace(case, masks=tuple(set(result.spec.masks) - {dropped})), GPU) > 0.01


def test_the_written_file_is_verified_in_ncnn(tmp_path):
    need(GPU)
    need("ncnn-vulkan,precision=fp16a")
    result = fix(big_sum(tmp_path), GPU, 0.01, str(tmp_path / "fixed.param"))
    assert (result.verification.passed, "from ∞ without" in result.verification.text) == (True, True)


def test_the_cheapest_mask_is_preferred(tmp_path, without_ncnn):
    need(GPU)
    result = fix(big_product(tmp_path), GPU, 0.01)
    assert masks_of(result) == {"dot": 1}
    assert "pip install" in result.verification.text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.bin", "net.param", "x.npy"]


def test_on_the_cpu_every_layer_before_a_widened_one_is_masked(tmp_path):
    result = fix(big_sum(tmp_path), HALF, 0.01)
    assert masks_of(result) == {"before": 3, "sum": 3, "between": 3, "down": 3}
    assert [layer.name for layer in result.masks if layer.for_ncnn] == ["before"]
    assert not [finding for finding in tasks.profile(result.spec, HALF, runs=1).findings if finding.fixable]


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
    assert (result.verification.passed, "from ∞ without" in result.verification.text) == (True, True)


def test_a_crash_of_ncnn_costs_only_the_verification(tmp_path, monkeypatch):
    need("ncnn")
    monkeypatch.setenv("PYTHONPATH", str(Path(worker_tasks.__file__).parent))
    call = Worker.call
    monkeypatch.setattr(Worker, "call", lambda worker, *_: call(worker, worker_tasks.crash))
    result = fix(big_sum(tmp_path), "cpu", 0.01, str(tmp_path / "fixed.param"))
    assert (result.reached, result.verification.passed) == (True, None)
    assert "exit status 139" in result.verification.text
    assert (tmp_path / "fixed.param").exists()


def test_one_culprit_in_300_layers_takes_a_few_dozen_inferences(tmp_path, without_ncnn):
    need(GPU)
    lines = [f"AbsVal b{n} {f'b{n - 1}' if n else 'x'}>b{n}" for n in range(300)]
    lines[170:172] = [scale("b170", "b169", 1e4), scale("b171", "b170", 1e-4)]
    result = fix(saved_model(tmp_path, 20 + noise((4, 2, 2)), *lines), GPU, 0.01)
    assert masks_of(result) == {"b170": 19, "b171": 19}
    assert result.inferences <= 24


@pytest.mark.parametrize("seed", range(10))
def test_the_search_needs_no_good_ranking(seed):
    layers = range(1, 301)
    options = [dict.fromkeys(layers, mask) for mask in (1, 19)]
    dice, tried = random.Random(seed), set()
    needs = dict(zip(dice.sample(range(1, 301), 1 + seed % 3), [19, 1, 19], strict=False))

    def passes(masks):
        tried.add(frozenset(masks.items()))
        return all(masks.get(index, 0) & mask == mask for index, mask in needs.items())

    assert prune(grow({}, layers, options, passes), options, passes) == needs
    assert len(tried) <= 12 + 16 * len(needs)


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


def test_outputs_of_zero_are_no_proof(tmp_path, without_ncnn):
    assert "nothing to judge" in fix(saved_model(tmp_path, -np.ones((4, 4, 4)), "ReLU r x>y"), HALF, 0.01).warnings[0]


@pytest.mark.parametrize("name", ["net.param", "net.bin", "x.npy", "other.bin", "missing/out.param", "."])
def test_a_name_that_would_lose_a_file_or_cannot_work_is_refused(tmp_path, name):
    case = big_product(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(Error, match=tmp_path.name):
        fix(case, HALF, 0.01, str(tmp_path / name))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_saved_graph_finds_its_weights_and_spares_other_files(tmp_path):
    case = replace(big_product(tmp_path), masks=((2, 3),))
    saved = save_masked(case, str(tmp_path / "new.param"))
    assert (tmp_path / "new.bin").read_bytes() == (tmp_path / "net.bin").read_bytes()
    assert [layer.mask for layer in open_model(Spec(saved.path)).layers] == [0, 0, 3, 0]
    assert "31=19" in saved.warnings[0]
    (tmp_path / "taken.bin").write_bytes(b"precious")
    saved = save_masked(case, str(tmp_path / "taken.param"))
    assert ((tmp_path / "taken.bin").read_bytes(), saved.weights) == (b"precious", str(tmp_path / "net.bin"))
    assert "taken.bin" in saved.warnings[0]


@pytest.mark.parametrize(("name", "binary"), [("out.param.bin", True), ("out.param", False)])
def test_a_binary_graph_is_saved_in_the_form_that_its_name_asks_for(tmp_path, name, binary):
    graph, _ = write_model(open_model(big_product(tmp_path)), tmp_path / "packed.param.bin")
    model = open_model(Spec(save_masked(Spec(str(graph), masks=((2, 1),)), str(tmp_path / name)).path))
    assert (model.layers[2].mask, model.weights_path.name) == (1, "out.bin")
    assert model.source.startswith(b"7767517") != binary


def test_the_overflow_sample_is_cured(tmp_path, without_ncnn):
    need(GPU)
    assert masks_of(fix(tasks.sample("overflow", str(tmp_path)), GPU, 0.02)) == {"softplus_exp": 19, "softplus_log": 19}


@pytest.mark.exhaustive
def test_the_prior_box_of_a_published_detector_is_named_and_cured(shared, tmp_path):
    config, culprit = "ncnn-vulkan,precision=fp16a", "stage8_2/sum/prior_box"
    need(config)
    case = Spec(str(shared / "models/trained/wechat_qr_ssd/model.param"), blobs=("mbox_priorbox",))
    first = tasks.profile(case, config, runs=1).findings[0]
    assert (first.topic, culprit in first.text) == ("nonfinite", True)
    result = fix(case, config, 0.01, str(tmp_path / "fixed.param"))
    assert (masks_of(result), result.verification.passed) == ({culprit: 1}, True)
