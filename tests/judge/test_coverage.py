"""A limit holds only if everything that it is taken to cover was measured, and held."""

import shutil
from dataclasses import replace

import asking
import numpy as np
import pytest
from cases import layer
from graphs import conv, noise, point, source, with_weights, write_graph
from PIL import Image

import layerscope
from layerscope.app.session import tasks
from layerscope.engine.config import Config
from layerscope.engine.formats.write import write_model
from layerscope.engine.improve.optimizer.draft import Draft
from layerscope.engine.improve.optimizer.extents import proven_extents
from layerscope.engine.improve.tuner import applied, proposals
from layerscope.engine.inputs.dataset import Dataset, Sample
from layerscope.engine.judge.judge import Judge, scored
from layerscope.engine.judge.limits import limits_of, unmet
from layerscope.engine.model.shapes import infer
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.results.run import Opinion

SHAPE = (3, 16, 16)
INPUTS = {"x": noise(SHAPE)}


def model_of(folder, *lines, name="net"):
    return layerscope.load(with_weights(write_graph(folder / f"{name}.param", *lines)))


def objections(report):
    return " ".join(ruling.text for ruling in report.rulings)


def photos(folder, count):
    (folder := folder / "photos").mkdir()
    for seed in range(count):
        pixels = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
        Image.fromarray(pixels).resize((64, 64), Image.BILINEAR).save(folder / f"{seed}.png")
    return folder


@pytest.mark.parametrize(
    ("opinion", "reason"),
    [
        (Opinion("ncnn-vulkan", "20250503", {"output_error": 0.2}), "is not met in ncnn 20250503"),
        (Opinion("cpu,mimic=on", figures={"output_error": 0.001, "iou": 0.5}), "answers change seriously under cpu"),
        (Opinion("ncnn-vulkan", failure="It crashed."), "it did not run: It crashed."),
    ],
)
def test_ncnn_must_keep_the_limit_too(opinion, reason):
    run = point("vulkan,precision=fp16a", 1, 0.001)
    assert not unmet(run, limits_of(0.02))
    assert [reason in str(verdict) for verdict in unmet(replace(run, opinions=(opinion,)), limits_of(0.02))] == [True]


def test_a_softmax_that_only_ncnn_gets_wrong_fails(tmp_path):
    model, inputs = model_of(tmp_path, "Input x >x", "Softmax y x>y 0=1 1=1"), {"x": 0.3 * noise((8, 4096))}
    report = layerscope.profile(model, inputs, "cpu,precision=fp16s", runs=1, max_error=0.02)
    assert report.runs[0].output_error < 0.002
    assert "is not met under cpu,precision=fp16s,mimic=on" in objections(report)


def test_a_file_that_ncnn_misreads_fails_on_any_engine_until_it_is_repaired(tmp_path):
    model = model_of(tmp_path, source(SHAPE), "BinaryOp y x>y 0=2.0 1=1 2=2.0")
    assert "rejects or misreads" in objections(layerscope.profile(model, INPUTS, runs=1, max_error=1))
    assert not layerscope.fix(model, INPUTS, "cpu").reached
    repaired = layerscope.optimize(model, INPUTS)
    assert repaired.reached
    assert layerscope.profile(repaired.model, INPUTS, baseline=model, runs=1, max_error=1e-6).reached


def test_an_unreadable_photo_fails_a_limit_on_accuracy_only(tmp_path):
    model, folder = model_of(tmp_path, source(SHAPE), conv("y", "x", 3, 4)), photos(tmp_path, 3)
    (folder / "1.png").write_text("not downloaded")
    assert '"1.png" could not be read' in objections(layerscope.profile(model, folder, runs=1, max_error=1))
    assert layerscope.profile(model, folder, runs=1, require="flops<=1G").reached


def test_a_metric_covers_every_output_of_its_kind(tmp_path):
    heads = source(SHAPE), "Split s x>a,b", "InnerProduct c a>c 0=10 2=7680", "InnerProduct d b>d 0=10 2=7680"
    good = model_of(tmp_path, *heads, "Softmax y c>y", "Softmax z d>z", name="good")
    lines = *heads, "UnaryOp n d>n 0=1", "Softmax y c>y", "Softmax z n>z"
    bad = layerscope.load(write_graph(tmp_path / "bad.param", *lines), tmp_path / "good.bin")
    layerscope.profile(good, INPUTS, runs=1).to_json(tmp_path / "old.json")
    for guard in ({"baseline": good}, {"against": tmp_path / "old.json"}):
        assert layerscope.profile(good, INPUTS, runs=1, require="top1_agreement>=0.9", **guard).reached
        assert not layerscope.profile(bad, INPUTS, runs=1, require="top1_agreement>=0.9", **guard).reached


HINTED = "Input x >x -23330=4,3,16,16,3", conv("y", "x", 3, 4, more="-23330=4,3,16,16,4")


def test_stale_hints_are_named_and_deleted(tmp_path):
    model, other = model_of(tmp_path, *HINTED), {"x": noise((3, 24, 40))}
    assert not layerscope.profile(model, INPUTS, runs=1).runs[0].info.problems
    on_cpu, on_gpu = (layerscope.profile(model, other, x, runs=1, max_error=0.01) for x in ("cpu", "vulkan"))
    assert on_cpu.reached
    assert "shape hints" in on_cpu.runs[0].info.problems[0].message
    assert not on_gpu.reached
    assert on_gpu.runs[0].findings[0].topic == "hints"
    assert "shape hints" in layerscope.sweep(model, None, "cpu,threads=1", sizes=[{"x": (3, 8, 8)}]).lines()[-1]
    cure = layerscope.fix(model, other, "vulkan")
    cure.save(tmp_path / "cured.param")
    assert not cure.masks
    assert "-23330" not in (tmp_path / "cured.param").read_text()
    assert tasks.describe(Spec(str(tmp_path / "cured.param"))).blobs["x"].shape == SHAPE


def test_interps_positions_are_named_as_the_cause(tmp_path):
    model, inputs = model_of(tmp_path, "Input x >x", "Interp y x>y 0=2 1=2.0 2=2.0"), {"x": noise((4, 2, 1500))}
    (run,) = layerscope.profile(model, inputs, "vulkan,precision=fp16a,mimic=on", runs=1).runs
    assert "positions in fp16" in next(finding.text for finding in run.findings if finding.topic == "diverges")


@pytest.mark.parametrize("precision", ["fp32", "fp16a"])
def test_an_undefined_result_is_named_as_the_cause(precision):
    case = layer("Normalize", SHAPE, across_spatial=0, across_channel=0, channel_shared=1, scale_size=1)
    (run,) = layerscope.profile(case.model, case.inputs, f"vulkan,precision={precision},mimic=on", runs=1).runs
    assert "undefined" in next(finding.text for finding in run.findings if finding.topic == "diverges")


def test_our_own_int8_file_is_no_faulty_conversion(tmp_path):
    path = write_graph(
        tmp_path / "net.param", source(SHAPE), "Convolution a x>a 0=8 1=1 6=24", "Convolution y a>y 0=4 1=1 6=32"
    )
    gains, tag = np.geomspace(1, 0.01, 8, dtype=np.float32), bytes(4)
    blocks = noise((8, 3)) * gains[:, None], noise((4, 8), 1) / gains
    path.with_suffix(".bin").write_bytes(b"".join(tag + block.tobytes() for block in blocks))
    model, inputs = layerscope.load(path), [{"x": noise(SHAPE, seed)} for seed in range(12)]
    quantized = layerscope.quantize(model, inputs, "cpu", task="tensor")
    assert "Equalised channel ranges: kept" in str(quantized)
    quantized.save(tmp_path / "int8.param")
    report = layerscope.profile(layerscope.load(tmp_path / "int8.param"), INPUTS, baseline=path, runs=1, task="tensor")
    assert [finding.text for finding in report.runs[0].findings if finding.topic == "diverges"] == []


@pytest.mark.parametrize("broken", [False, True])
def test_a_respelt_model_is_no_faulty_conversion_unless_its_outputs_differ(tmp_path, broken):
    doubling = "Interp i a>i 0=1 1=2.0 2=2.0", "Padding p i>p 0=1 1=1 2=1 3=1 4=2"
    lines = conv("a", "x", 3, 8), *doubling, "Convolution b p>b 0=8 1=3 6=576", "Sigmoid y b>y"
    model = layerscope.load(with_weights(write_graph(tmp_path / "net.param", source(SHAPE), *lines)))
    draft = Draft(model, model.outputs, proven_extents(model, infer(model, {"x": SHAPE}).shapes))
    (doubled,) = [x for x in proposals(draft, Config("ncnn")) if x.sentence.startswith("An Interp and its")]
    path, _ = write_model(applied(draft, [doubled]).model, tmp_path / "tuned.param")
    if broken:
        path.write_text(path.read_text().replace("Sigmoid", "TanH"))
    report = layerscope.profile(layerscope.load(path), INPUTS, baseline=model.path, task="tensor", max_error=0.001)
    assert report.reached != broken
    assert any(finding.topic == "diverges" for finding in report.runs[0].findings) == broken


def box(score, left, label=0):
    return [label, score, left, 10, left + 40, 50]


class Table(layerscope.Decoder):
    def decode(self, outputs, height, width):
        return outputs["y"]


@pytest.mark.parametrize(
    ("own", "expected", "recall", "marginal"),
    [
        ([box(0.249, 0)], [box(0.251, 0)], 1, 1),  # the threshold
        ([box(0.801, 0), box(0.8, 14)], [box(0.8, 0), box(0.801, 14)], 1, 1),  # a tie
        ([box(0.9, 0), box(0.8, 15.1)], [box(0.9, 0), box(0.8, 15.3)], 1, 1),  # the suppression
        ([box(0.2, 0)], [box(0.9, 0)], 0, 0),
        ([box(0.9, 20)], [box(0.9, 0)], 0, 0),
        ([box(0.8, 0), box(0.95, 14)], [box(0.8, 0), box(0.1, 14)], 0, 0),  # a new box hides it
    ],
)
def test_a_box_that_rounding_tips_is_marginal_and_a_confident_one_counts(tmp_path, own, expected, recall, marginal):
    model = layerscope.load(write_graph(tmp_path / "net.param", "Input x >x", "Noop y x>y"), plugins=[Table])
    judge, sample = Judge(model, Spec("net.param")), Sample("", {"x": np.zeros((3, 64, 96), np.float32)}, {})
    mark = judge.mark(sample, {"y": np.float32(own)}, {"y": np.float32(expected)})
    run = scored(point("cpu", 1), [mark], judge.reader)
    assert (run.metrics["detection_recall"], run.marginal) == (recall, marginal)


@pytest.mark.parametrize(("nudge", "passes"), [(1e-3, True), (3, False)])
def test_a_tie_inside_a_detection_layer_is_marginal(tmp_path, nudge, passes):
    """Two neighbouring cells give large boxes with one score, and a nudge decides which suppresses the other."""
    x, nudges = np.full((6, 1, 4), -9, np.float32), np.zeros((6, 1, 4), np.float32)
    x[:4], x[4:, 0, 1:3], nudges[4, 0, 1:3] = 0, 2, (1, -1)
    x[4, 0, 2] += 5e-4
    lines = "Input x >x", "MemoryData m >m 0=4 1=1 2=6", "BinaryOp t x,m>t"
    lines += ("YoloDetectionOutput y t>y 0=1 1=1 2=0.1 3=0.3 -23304=2,2.5,1.0",)
    for name, amount in (("good", 0), ("net", nudge)):
        write_graph(tmp_path / f"{name}.param", *lines).with_suffix(".bin").write_bytes((nudges * amount).tobytes())
    model, good = (layerscope.load(tmp_path / f"{name}.param") for name in ("net", "good"))
    report = layerscope.profile(model, {"x": x}, baseline=good, runs=1, max_error=0.01)
    assert (report.reached, report.runs[0].marginal) == (passes, passes)


def test_a_pictures_range_follows_the_preprocessing_and_the_flag(tmp_path):
    pixels = np.zeros((16, 16, 3), np.uint8)
    pixels[0, :4] = 200  # stars
    Image.fromarray(pixels).save(tmp_path / "night.png")
    good = model_of(tmp_path, source(SHAPE), "BinaryOp y x>y 1=1 2=0.0", name="good")
    model = model_of(tmp_path, source(SHAPE), "BinaryOp y x>y 1=1 2=2.55")
    for value_range, psnr in ((None, 40), ((0, 2550), 60)):
        options = {"baseline": good, "runs": 1, "task": "image", "value_range": value_range}
        (run,) = layerscope.profile(model, tmp_path / "night.png", **options).runs
        assert run.metrics["psnr_db"] == pytest.approx(psnr, abs=0.01)
    with pytest.raises(layerscope.InputError, match="black"):
        layerscope.profile(model, value_range=(1, 0))


def test_a_mask_without_a_foreground_cannot_be_judged(tmp_path):
    inputs = {"x": noise((1, 16, 16)) - 20}
    shares, logits = (model_of(tmp_path, "Input x >x", f"{last} y x>y", name=last) for last in ("Sigmoid", "Noop"))
    assert "no foreground" in objections(layerscope.profile(shares, inputs, runs=1, task="segment", max_error=1))
    assert layerscope.profile(logits, inputs, runs=1, task="segment", max_error=1).reached
    assert not layerscope.profile(logits, inputs, runs=1, task="segment", require="iou>=0").reached


def test_copies_and_blank_photos_are_not_held_back(tmp_path):
    model, folder = model_of(tmp_path, source(SHAPE), conv("y", "x", 3, 4)), photos(tmp_path, 4)
    for seed in range(4):
        shutil.copy(folder / f"{seed}.png", folder / f"{seed} copy.png")
        Image.open(folder / f"{seed}.png").save(folder / f"{seed} again.jpg", quality=97, subsampling=0)
        Image.new("RGB", (8, 8), (seed, 9, 90)).save(folder / f"{seed} blank.png")
    shaping, held = Dataset.of(model, Spec("", inputs=(InputSpec(file=str(folder)),))).split_for_judging()
    assert [name[0] for name in held.names] == ["3"]
    assert {name[0] for name in shaping.names} == {"0", "1", "2"}
    assert not [name for name in (*shaping.names, *held.names) if "blank" in name]
    assert "no input could be held back" in str(layerscope.quantize(model, folder / "0.png", "cpu", max_error=1))


def test_quantize_refuses_a_made_up_input(tmp_path):
    model = model_of(tmp_path, source(SHAPE), source(SHAPE, "right"), "BinaryOp t x,right>t", conv("y", "t", 3, 4))
    with pytest.raises(layerscope.InputError, match='none for "right"'):
        layerscope.quantize(model, INPUTS, "cpu")


def test_a_second_fix_writes_the_new_weights(tmp_path):
    path = with_weights(write_graph(tmp_path / "net.param", source(SHAPE), conv("y", "x", 3, 4)))
    for seed in (1, 2):
        path.with_suffix(".bin").write_bytes(weights := bytes(4) + noise(108 + 4, seed).tobytes())
        assert asking.fix(Spec(str(path)), "cpu", 0.01, str(tmp_path / "fixed.param")).reached
        assert (tmp_path / "fixed.bin").read_bytes() == weights


def test_a_wrong_shape_is_refused_at_once_however_many_blocks_follow(tmp_path):
    lines = ["Input x >x", "Convolution c x>t0 0=4 1=1 6=12"]
    for n in range(60):  # a walk that forgets where it has been would take 2**60 steps
        lines += [f"Split s{n} t{n}>a{n},b{n}", f"ReLU r{n} a{n}>c{n}", f"BinaryOp p{n} c{n},b{n}>t{n + 1}"]
    with pytest.raises(layerscope.ModelError, match='"c"'):
        layerscope.optimize(layerscope.load(write_graph(tmp_path / "net.param", *lines)), shapes={"x": (1, 8, 8)})
