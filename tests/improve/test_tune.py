"""`tune` on a clock that a test scripts. Real ncnn still loads and runs every model."""

from dataclasses import replace

import numpy as np
import pytest
from graphs import conv, noise, source, with_weights, write_graph
from troubled import need

import layerscope
from layerscope.engine.improve import racing, tuning
from layerscope.engine.improve.tuner import proposal
from layerscope.engine.measure.crowding import Crowding
from layerscope.engine.model.rewrite import with_weights as reweighted
from layerscope.engine.runners.ncnn.runner import NcnnRunner

SHAPE, CONFIG = (8, 16, 16), "ncnn,threads=1"
LINES = conv("a", "x", 8, 6, 1), "ReLU r a>r", conv("b", "r", 6, 16, more="9=1"), conv("y", "b", 16, 16, 1)


@pytest.fixture
def model(tmp_path):
    need("ncnn")
    return layerscope.load(with_weights(write_graph(tmp_path / "net.param", source(SHAPE), *LINES)))


@pytest.fixture
def clock(monkeypatch):
    """Takes a function from a layer and a configuration to its time. A whole run may take `more` on top."""
    monkeypatch.setattr(racing, "_MOST_RUNS", 5)
    real = NcnnRunner.timed

    def script(cost, more=lambda runner, inputs: 0):
        def timed(runner, inputs, times_ms=None):
            real(runner, inputs, times_ms)
            times = [0 if x.type in ("Input", "Split") else cost(x, runner._config) for x in runner.layers]
            if times_ms is not None:
                times_ms[:] = times
            return sum(times) + more(runner, inputs)

        monkeypatch.setattr(NcnnRunner, "timed", timed)

    return script


def likes_eights(layer, _):
    return 3 if getattr(layer.op, "num_output", 8) % 8 else 1


def widths(outcome):
    return [layer.op.num_output for layer in outcome.model.layers if layer.type == "Convolution"]


def inputs(count):
    return [{"x": noise(SHAPE, seed)} for seed in range(count)]


def test_only_what_is_faster_is_kept_and_the_result_says_so(model, clock, tmp_path):
    clock(likes_eights)
    outcome = layerscope.tune(model, inputs(1), CONFIG)
    assert widths(outcome) == [8, 16, 16]
    assert not any(layer.mask for layer in outcome.model.layers)
    assert outcome.steps[-1].startswith('Channels were padded to suit the packing, at "a": 2.00 ms less, with ')
    assert "Time: 6.00 ms before, 3.00 ms after (2.0× as fast), on ncnn" in str(outcome)
    assert [outcome.model.layers[place].name for place in outcome.places[3]] == ["b"]
    outcome.save(tmp_path / "fast.param")
    x, fast = {"x": noise((8, 7, 9))}, layerscope.load(tmp_path / "fast.param")
    old, new = (layerscope.prepare(one, CONFIG, {"x": (8, 7, 9)}).run(x)["y"] for one in (model, fast))
    np.testing.assert_allclose(new, old, atol=1e-5)


def test_a_gain_that_the_next_layer_pays_for_is_none(model, clock):
    def cost(layer, config):
        return likes_eights(layer, config) + 5 * (layer.name == "y" and layer.inputs != ("b",)) - (layer.mask > 0) / 2

    def converts(layer, config):
        is_after_mask.append(bool(layer.mask))
        return cost(layer, config) + 2 * (layer.name == "y" and is_after_mask[-2])

    is_after_mask = [False]
    clock(converts)
    assert [layer.name for layer in layerscope.tune(model, inputs(1), CONFIG).model.layers if layer.mask] == []


def test_a_model_that_loses_the_race_as_a_whole_is_not_written(model, clock):
    clock(likes_eights, lambda runner, _: 10 * any("padded" in layer.outputs[0] for layer in runner.layers))
    assert widths(layerscope.tune(model, inputs(1), CONFIG)) == [6, 16, 16]
    clock(lambda *_: 1, lambda runner, _: 10 * (len(runner.layers) < len(model.layers)))
    outcome = layerscope.tune(model, inputs(1), CONFIG)
    assert len(outcome.model.layers) == len(model.layers)
    assert outcome.headline == "Nothing faster was found."


def test_a_model_that_did_not_change_is_never_called_faster(tmp_path, clock):
    need("ncnn")
    model = layerscope.load(with_weights(write_graph(tmp_path / "net.param", source(SHAPE), "TanH y x>y")))
    order = {}
    clock(lambda *_: 1, lambda runner, _: 10 / order.setdefault(runner, len(order) + 1))  # each load is luckier
    outcome = layerscope.tune(model, inputs(1), CONFIG)
    assert outcome.headline == "Nothing faster was found."
    assert "(no clear change)" in str(outcome)


@pytest.mark.parametrize("reason", ["emulated", "busy", "budget"])
def test_times_that_cannot_be_trusted_or_taken_decide_nothing(model, clock, monkeypatch, reason):
    clock(likes_eights)
    if reason == "emulated":
        monkeypatch.setattr(NcnnRunner, "emulated", True)
    elif reason == "busy":
        monkeypatch.setattr(Crowding, "lacked_cores", lambda *_: True)
        monkeypatch.setattr(NcnnRunner, "leaves_out_waits", property(lambda _: False, lambda *_: None))
        monkeypatch.setattr(racing, "_PATIENCE", 0)
    outcome = layerscope.tune(model, inputs(1), CONFIG, budget_s=0.001 if reason == "budget" else 1000)
    assert outcome.reached
    assert widths(outcome) == [6, 16, 16]
    assert reason in outcome.warnings[0]


@pytest.mark.parametrize("factor", [1.01, 1e5], ids=["wrong", "overflows in fp16"])
def test_a_faster_spelling_is_dropped_if_it_is_less_accurate(model, clock, monkeypatch, factor):
    def harmful(draft, layer):
        if layer.name == "y" and layer.inputs == ("b",):
            new = proposal.Replacement(draft, layer)
            large = new.add("BinaryOp", "b", operation=2, with_scalar=1, b=factor)
            back = new.add("BinaryOp", large, operation=3, with_scalar=1, b=1.0 if factor < 2 else factor)
            yield [layer], [*new.finished([back]), reweighted(replace(layer, inputs=(back,), name="quick"), {})]

    monkeypatch.setitem(proposal.RULES, harmful, "Harm")
    clock(lambda layer, config: 9 if (layer.name, layer.type) == ("y", "Convolution") else likes_eights(layer, config))
    offered, check = [], tuning.Tuner._is_as_accurate
    monkeypatch.setattr(
        tuning.Tuner, "_is_as_accurate", lambda *given: offered.append(given[2].model.layers[-1].name) or check(*given)
    )
    outcome = layerscope.tune(model, inputs(1), CONFIG)
    assert "quick" in offered
    assert outcome.model.layers[-1].name == "y"
    assert widths(outcome) == [8, 16, 16]


def test_int8_goes_only_where_it_is_faster_and_the_ladder_names_the_settings(model, clock):
    def cost(layer, config):
        in_int8 = 0.25 if layer.name == "b" else 2
        return (in_int8 if layer.op.quantizes else 1) * (0.8 if config.conv == "gemm" else 1)

    clock(cost)
    outcome = layerscope.tune(model, inputs(12), CONFIG, max_error=0.2)
    assert [layer.name for layer in outcome.model.layers if layer.op.quantizes] == ["b"]
    ladder = [step.strip().split(". ")[0].rstrip(".") for step in outcome.steps if step.startswith("  ")]
    assert ladder == [
        "The original: 4.00 ms",
        "The same outputs: 3.00 ms",
        "With conv=gemm: 2.40 ms",
        "With int8 in 1 of 3 layers: 1.80 ms",
    ]
    assert outcome.before.config == CONFIG
    assert "net.opt.use_winograd_convolution = false;" in outcome.advice
    strict = layerscope.tune(model, inputs(12), CONFIG, max_error=1e-4)
    assert strict.reached
    assert not any(layer.op.quantizes for layer in strict.model.layers)


def test_a_smaller_input_is_advised_as_far_as_the_answers_hold(tmp_path, clock):
    need("ncnn")
    lines = conv("a", "x", 3, 8, 1), "Pooling v a>v 0=1 4=1", "InnerProduct s v>s 0=5 2=40", "Softmax y s>y"
    model = layerscope.load(with_weights(write_graph(tmp_path / "net.param", source((3, 16, 16)), *lines)))
    (tmp_path / "photos").mkdir()
    for number, colour in enumerate(["red", "green", "blue"]):
        pytest.importorskip("PIL.Image").new("RGB", (16, 16), colour).save(tmp_path / "photos" / f"{number}.png")
    clock(lambda *_: 0.01, lambda _, given: given["x"].size / 100)
    photos = layerscope.Images(tmp_path / "photos", (3, 16, 16), norm=(1 / 255,))
    outcome = layerscope.tune(model, photos, CONFIG, require="top1_agreement>=1", smaller=True)
    assert outcome.advice == 'Feed "x" at 3x8x8.'
    assert outcome.before.time_ms > 3 * outcome.after.time_ms
    assert outcome.metrics["top1_agreement"] == 1
    with pytest.raises(layerscope.InputError, match="needs a limit on the answers"):
        layerscope.tune(model, photos, CONFIG, max_error=0.1, smaller=True)
