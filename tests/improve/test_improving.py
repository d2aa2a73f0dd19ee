from dataclasses import replace

import asking
import numpy as np
import pytest
from graphs import conv, noise, source, with_weights, write_graph
from troubled import FP32_TAG, need, open_model, saved_model, scale

import layerscope
from layerscope.app.session import tasks
from layerscope.engine.improve import rewrites
from layerscope.engine.improve.quantizer.calibration import Calibration, Recipe
from layerscope.engine.improve.quantizer.layers import with_layers
from layerscope.engine.improve.quantizer.rounding import compensated
from layerscope.engine.judge.limits import ROUNDING, Limit
from layerscope.engine.measure.difference import worst_error
from layerscope.engine.model.rewrite import with_weights as reweighted
from layerscope.engine.model.shapes import infer
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.results.metrics import METRICS
from layerscope.engine.tasks import tune

SHAPE = (8, 10, 10)
LINES = (
    conv("a", "x", 8, 16, kernel=1),
    "ReLU r a>r",
    "ConvolutionDepthWise d r>d 0=16 1=3 4=1 6=144 7=16",
    conv("p", "d", 16, 8, kernel=1),
    conv("q", "d", 16, 8),
    "Concat j p,q>j",
    "Pooling v j>v 0=1 4=1",
    "InnerProduct y v>y 0=6 2=96",
)


@pytest.fixture
def uneven(tmp_path):
    """A model whose first layer's channels differ a hundredfold in range, with a folder of inputs."""
    dice, gains = np.random.default_rng(0), np.geomspace(1, 0.01, 16)[:, None]
    blocks = [dice.normal(size=(16, 8)) * gains, np.zeros(16), dice.normal(size=(16, 9)) / gains]
    blocks += [dice.normal(size=128), np.zeros(8), dice.normal(size=1152), np.zeros(8), dice.normal(size=96)]
    path = write_graph(tmp_path / "net.param", source(SHAPE), *LINES)
    path.with_suffix(".bin").write_bytes(b"".join(FP32_TAG * bool(x.any()) + np.float32(x).tobytes() for x in blocks))
    (tmp_path / "inputs").mkdir()
    for seed in range(12):
        np.save(tmp_path / "inputs" / f"{seed}.npy", noise(SHAPE, seed))
    return Spec(str(path), inputs=(InputSpec(file=str(tmp_path / "inputs")),))


def error_of(path, spec):
    x = {"x": noise(SHAPE, 99)}
    return worst_error(*(layerscope.prepare(layerscope.load(file), "reference").run(x) for file in (path, spec.path)))


def int8_layers(path):
    return {x.name: x.params[8] for x in layerscope.load(path).layers if x.op.quantizes}


def test_an_optimized_model_is_checked_in_ncnn_and_written_with_its_weights(uneven, tmp_path):
    need("ncnn")
    result = asking.optimize(uneven, str(tmp_path / "lean.param"), halve_weights=True)
    assert (result.verified, len(result.after.inputs), len(result.after.info.layers)) == (True, 12, 9)
    assert result.after.info.weight_bytes < 0.55 * result.before.info.weight_bytes
    assert 1e-5 < error_of(tmp_path / "lean.param", uneven) < 5e-3


@pytest.mark.parametrize("task", [layerscope.optimize, layerscope.tune])
@pytest.mark.parametrize("broken", [False, True])
def test_an_input_without_detections_still_tells_a_right_rewrite_from_a_wrong_one(tmp_path, monkeypatch, task, broken):
    def doubled(result):
        first = result.model.layers[1]
        wrong = reweighted(first, {"weight": 2 * first.op.read("weight")})
        return replace(result, model=result.model.rewritten({1: [wrong]})[0])

    need("ncnn")
    detect = "YoloDetectionOutput d r>found 0=2 1=2 2=1.5 -23304=4,1.0,1.0,2.0,2.0"
    path = write_graph(tmp_path / "net.param", source((8, 3, 3)), conv("c", "x", 8, 14), "ReLU r c>r", detect)
    if broken:
        simplify = rewrites.simplify
        monkeypatch.setattr(rewrites, "simplify", lambda *given: lambda model: doubled(simplify(*given)(model)))
    monkeypatch.setattr(tune, "_final_race", lambda *_: None)  # it might prefer the original
    assert task(layerscope.load(with_weights(path)), {"x": noise((8, 3, 3))}).reached != broken


def test_a_model_that_moves_too_far_is_not_written(uneven, tmp_path):
    before = set(tmp_path.iterdir())
    result = asking.optimize(uneven, str(tmp_path / "lean.param"), halve_weights=True, max_error=1e-7)
    assert (result.reached, "Nothing was written" in result.lines()[0], set(tmp_path.iterdir())) == (
        False,
        True,
        before,
    )


@pytest.mark.parametrize("name", ["net.param", "net.PARAM.bin", "precious.param", "lean.txt", "missing/lean.param"])
@pytest.mark.parametrize("task", [asking.optimize, asking.quantize])
def test_no_file_is_lost(uneven, tmp_path, task, name):
    (tmp_path / "precious.bin").write_bytes(b"precious")
    with pytest.raises(layerscope.InputError, match=tmp_path.name):
        task(uneven, str(tmp_path / name))


def test_each_step_that_helps_is_kept_and_convolutions_hand_on_int8(uneven, tmp_path):
    result = asking.quantize(uneven, str(tmp_path / "int8.param"))
    assert int8_layers(tmp_path / "int8.param") == {"a": 102, "d": 101, "p": 2, "q": 2, "y": 2}
    assert any(step.startswith("Equalised channel ranges: kept") for step in result.steps)
    assert error_of(tmp_path / "int8.param", uneven) < 0.03
    assert np.abs(layerscope.load(tmp_path / "int8.param").producers["q"].op.read("weight")).max() == 31


def test_equalising_alone_changes_no_output(uneven):
    model, x = open_model(uneven), {"x": noise(SHAPE)}
    calibration = Calibration(model, infer(model, {"x": SHAPE}).shapes, ["y"])
    for blob, values in layerscope.prepare(model, "reference", blobs=list(model.producers)).run(x).items():
        calibration.add(blob, values)
    scaled = with_layers(model, {n: pair[0] for n, pair in calibration.layers(Recipe(equalising=1)).items()}, ("y",))
    old, new = (layerscope.prepare(one, "reference", blobs=["r", "y"]).run(x) for one in (model, scaled))
    np.testing.assert_allclose(new["y"], old["y"], rtol=1e-4)
    assert np.ptp(np.log(new["r"].max((1, 2)))) < np.ptp(np.log(old["r"].max((1, 2)))) / 3


def test_compensation_lowers_the_error_of_sums_of_terms_that_vary_together():
    dice = np.random.default_rng(0)
    terms = dice.normal(size=(24, 3)) @ dice.normal(size=(3, 500)) + 0.1 * dice.normal(size=(24, 500))
    weights = dice.uniform(-31, 31, (1, 8, 24))
    rounded = compensated(weights, 31, np.cov(terms)[None], 0)
    assert np.abs(rounded).max() <= 31
    assert np.std((rounded - weights) @ terms) < np.std((np.rint(weights) - weights) @ terms) / 2


def test_a_limit_keeps_some_layers_in_float_and_one_out_of_reach_writes_nothing(uneven, tmp_path):
    out, everything = tmp_path / "int8.param", asking.quantize(uneven)
    result = asking.quantize(uneven, str(out), max_error=everything.after.mean_error * 0.7)
    assert result.reached, result
    assert 0 < len(int8_layers(out)) < 5
    for limits in ({"max_error": 1e-7}, {"required": [Limit.parse("weight_bytes<=100")]}):
        assert not asking.quantize(uneven, str(tmp_path / "never.param"), **limits).reached
    assert not list(tmp_path.glob("never.*"))


def test_a_layer_that_clips_only_on_the_held_back_inputs_can_stay_in_float(tmp_path):
    lines = "Slice s x>u,v -23300=2,4,4", conv("a", "u", 4, 4, 1), conv("b", "v", 4, 4, 1), "Concat y a,b>y"
    spec = saved_model(tmp_path, noise(SHAPE), *lines, weights=[FP32_TAG, noise(16), np.zeros(4, np.float32)] * 2)
    (tmp_path / "inputs").mkdir()
    for seed in range(8):
        values = noise(SHAPE, seed).copy()
        if seed % 4 != 3:
            values[4:] *= 0.01
        np.save(tmp_path / "inputs" / f"{seed}.npy", values)
    spec = replace(spec, inputs=(InputSpec(file=str(tmp_path / "inputs")),), task="tensor")
    result = asking.quantize(spec, str(tmp_path / "int8.param"), config="cpu", max_error=0.1)
    assert result.reached, result
    assert int8_layers(tmp_path / "int8.param").keys() == {"a"}


def test_quantizing_needs_real_inputs(uneven):
    with pytest.raises(layerscope.InputError, match="--input FOLDER"):
        asking.quantize(replace(uneven, inputs=()))


def test_a_written_table_is_read_back_however_it_was_saved(uneven, tmp_path):
    table = tmp_path / "net.table"
    asking.quantize(uneven, str(tmp_path / "first.param"), table_out=str(table))
    kept = [line for line in table.read_text().splitlines() if not line.startswith("d ")]
    table.write_text("\r\n".join(["", *kept, "# d 1.0"]), "utf-16")
    asking.quantize(uneven, str(tmp_path / "int8.param"), table=str(table))
    assert int8_layers(tmp_path / "int8.param").keys() == {"a", "p", "q", "y"}
    op = layerscope.load(tmp_path / "int8.param").producers["q"].op
    scales = {name: np.float32(values) for name, *values in map(str.split, kept)}
    np.testing.assert_array_equal(
        np.append(op.read("weight_scale"), op.read("input_scale")), [*scales["q_param_0"], *scales["q"]]
    )
    assert error_of(tmp_path / "int8.param", uneven) < 0.2  # a table cannot equalise
    rows, warnings = tasks.explain_table(str(table))
    assert (rows[1], warnings) == (("d", 16, None), [])


@pytest.mark.parametrize(
    ("text", "message"),
    [("a_param_0 1 2\na 3", ":1: .* takes 16 scales"), ("b_param_0 1", ':1: .* no layer "b"'), ("\na x", ":2: ")],
)
def test_a_wrong_table_is_refused_at_its_line(uneven, tmp_path, text, message):
    (tmp_path / "net.table").write_text(text)
    with pytest.raises(layerscope.InputError, match=message):
        asking.quantize(uneven, table=str(tmp_path / "net.table"))


def test_wild_scales_are_flagged(tmp_path):
    (tmp_path / "net.table").write_text("a_param_0 50 inf\nb_param_0 50 60 9e9\na 0.00001\nb 30\n")
    warnings = tasks.explain_table(str(tmp_path / "net.table"))[1]
    assert [warning.removeprefix(str(tmp_path)).split(":")[1] for warning in warnings] == ["1", "2", "3"]


def test_python_gets_results_that_can_be_saved(uneven, tmp_path):
    model, inputs = layerscope.load(uneven.path), [{"x": noise(SHAPE, seed)} for seed in range(8)]
    for name, result in (("lean", layerscope.optimize(model)), ("int8", layerscope.quantize(model, inputs))):
        result.save(tmp_path / f"{name}.param")
        assert len(layerscope.load(tmp_path / f"{name}.param").layers) == len(result.model.layers) == 9
        assert error_of(tmp_path / f"{name}.param", uneven) < 2 * result.error + 1e-6


@pytest.mark.parametrize("level", [0.7, 0.9, 240.1, 1e4 / 3])
def test_flat_pictures_calibrate(tmp_path, level):
    model = layerscope.load(
        write_graph(tmp_path / "net.param", source((256, 20, 20)), conv("y", "x", 256, 8, kernel=1))
    )
    flat = [{"x": np.full((256, 20, 20), level, np.float32)} for _ in range(4)]
    assert layerscope.quantize(model, flat, "cpu,threads=1").error < 0.05


@pytest.mark.parametrize(("fair", "warned"), [(0, False), (2, True)])
def test_lost_answers_get_a_warning_where_no_limit_guards_them(uneven, monkeypatch, fair, warned):
    monkeypatch.setitem(METRICS, "top1_agreement", replace(METRICS["top1_agreement"], fair=fair))
    result = asking.quantize(replace(uneven, task="classify"), config="cpu,threads=1")
    assert any("The answers change visibly: Top-1" in warning for warning in result.warnings) == warned


def test_the_verdict_is_on_inputs_that_were_not_calibrated_on(uneven, monkeypatch):
    seen, add = set(), Calibration.add
    monkeypatch.setattr(Calibration, "add", lambda self, blob, x: seen.add(x.tobytes()) or add(self, blob, x))
    judged = {result.name for result in asking.quantize(uneven, config="cpu").after.inputs}
    assert judged == {f"{seed}.npy" for seed in range(12) if noise(SHAPE, seed).tobytes() not in seen}
    assert len(judged) == 3


@pytest.mark.parametrize("task", [asking.optimize, asking.quantize])
def test_a_changed_model_is_judged_in_the_precision_that_it_will_run_in(tmp_path, task):
    lines = conv("y", "x", 8, 4, 1), scale("up", "y", 1e5), "UnaryOp size up>size 0=0", "UnaryOp root size>root 0=5"
    spec = saved_model(tmp_path, noise(SHAPE), *lines, weights=[FP32_TAG, noise(36)])
    (tmp_path / "inputs").mkdir()
    for seed in range(8):
        np.save(tmp_path / "inputs" / f"{seed}.npy", noise(SHAPE, seed))
    spec = replace(spec, inputs=(InputSpec(file=str(tmp_path / "inputs")),))
    assert task(spec, config="cpu", max_error=0.1).reached
    assert not task(spec, config="cpu,precision=fp16s", max_error=0.1).reached


def test_the_map_of_layers_follows_every_rewrite(uneven):
    outcome = asking.quantize(uneven, config="cpu")
    old, new = open_model(uneven).layers, outcome.model.layers
    became = {old[index].name: [new[place].name for place in places] for index, places in outcome.places.items()}
    assert (became["a"], became["r"], became["y"]) == (["a"], [], ["y"])


def test_a_trained_model_keeps_its_outputs_in_int8_in_ncnn(shared, tmp_path):
    need("ncnn")
    original, photos = shared / "models/trained/mtcnn_pnet/model.param", shared / "models/photos"
    given = InputSpec(file=str(photos / "calibration"), shape=(3, 96, 96), mean=(127.5,), norm=(1 / 128,))
    outcome = asking.quantize(Spec(str(original), inputs=(given,)), str(tmp_path / "int8.param"))
    assert outcome.verified
    assert len(int8_layers(tmp_path / "int8.param")) == 5
    unseen = Spec(str(tmp_path / "int8.param"), inputs=(replace(given, file=str(photos / "test")),))
    assert (
        1e-3
        < asking.profile(unseen, "ncnn", str(original), runs=1).mean_error
        < 1.5 * outcome.after.mean_error
        < ROUNDING["int8"]
    )
