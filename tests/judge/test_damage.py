"""No damaged model passes, whatever its task, its baseline and its limit; and the undamaged one does."""

from itertools import product

import numpy as np
import onnx
import pytest
from graphs import noise, source, with_weights, write_graph

import layerscope
from layerscope.engine import api
from layerscope.engine.config import Config
from layerscope.engine.judge.limits import Limit, limits_of, unmet
from layerscope.engine.study.baselines import open_baseline
from layerscope.engine.study.candidate import Candidate
from layerscope.engine.study.study import Study

SHAPE = (3, 64, 64)
CELLS = np.array([((x + 0.5) * s, (y + 0.5) * s, s, s) for s in (8, 16, 32) for y, x in np.ndindex(64 // s, 64 // s)])
BRIGHT = 1.5  # only the last photo has such a value


def photo(seed):
    """Smooth blobs from 0 to 1."""
    x = np.kron(np.random.default_rng(seed).random((3, 8, 8), np.float32), np.ones((8, 8), np.float32))
    x[0, 0, 0] = BRIGHT if seed == 2 else 1
    return x


PHOTOS = [{"x": photo(seed)} for seed in range(3)]


def projected(x, count):
    return (noise((count, 192), 7) @ (x[:, 4::8, 4::8].ravel() - 0.5) / 2).astype(np.float32)


def boxes_and_scores(x):
    """As Ultralytics exports a detector: boxes in pixels, and then a row of scores for each class."""
    logits = np.full((2, len(CELLS)), -8.0)
    logits[:, :64] = 60 * (x[:2, 4::8, 4::8].reshape(2, -1) - 0.93)
    return np.vstack([CELLS.T, 1 / (1 + np.exp(-logits))])


def with_keypoints(x):
    """Each box has two keypoints beside it."""
    beside = np.vstack([CELLS.T[:2] + 3, np.full(len(CELLS), 0.9), CELLS.T[:2] - 3, np.full(len(CELLS), 0.8)])
    return np.vstack([boxes_and_scores(x), beside])


def with_angles(x):
    """The boxes are long, so that their angles matter."""
    table = boxes_and_scores(x)
    table[2] *= 5
    return np.vstack([table, 1.1 + np.arange(len(CELLS)) % 2])


def heat_maps(x):
    places = np.argsort(x[:, 4::8, 4::8].ravel())[:9] % 64
    return np.kron(np.eye(64)[places].reshape(9, 8, 8), np.outer([0.5, 1], [0.5, 1]))


def text_scores(x):
    """Logits for a line of 16 steps, every other of which is a blank."""
    characters = 1 + (x[0, 4::8, 4] * 11).astype(int)
    return 8 * np.eye(12)[np.column_stack([characters, 0 * characters]).ravel()] - 1


# What each kind of model computes, and the limit in its task's own terms.
TASKS = {
    "classify": (lambda x: projected(x, 12), "top1_agreement>=0.9"),
    "embed": (lambda x: projected(x, 64), "cosine>=0.99"),
    "detect": (boxes_and_scores, "detection_recall>=0.9"),
    "segment": (lambda x: 8 * x - 4, "iou>=0.95"),
    "keypoints": (lambda x: (projected(x, 20) / 4 + 0.5).clip(0, 1), "keypoint_agreement>=0.9"),
    "keypoints in heat maps": (heat_maps, "keypoint_agreement>=0.9"),
    "detect with keypoints": (with_keypoints, "keypoint_agreement>=0.9"),
    "detect with angles": (with_angles, "detection_recall>=0.9"),
    "text": (text_scores, "text_agreement>=0.9"),
    "image": (lambda x: x.clip(0, 1), "psnr_db>=35"),
    "tensor": (lambda x: np.vstack([500 * x[0, ::8, ::16].T, x[1, ::8, ::32].T / 100]), "output_error<=0.1"),
}


def without_the_last_third(y, x):
    return np.concatenate([y[: len(y) * 2 // 3], 0 * y[len(y) * 2 // 3 :]])


DAMAGES = {
    "zeroed": lambda y, x: 0 * y,
    "halved": lambda y, x: y / 2,
    "negated": lambda y, x: -y,
    "raised": lambda y, x: y + y.std(),
    "rolled": lambda y, x: np.roll(y, max(y.shape[-1] // 8, 1), -1),
    "channels swapped": lambda y, x: np.concatenate([y[:-2], y[:-3:-1]]) if y.ndim > 1 else y[::-1],
    "transposed": lambda y, x: y.mT.reshape(y.shape) if y.ndim > 1 else y.reshape(4, -1).T.ravel(),
    "one part zeroed": without_the_last_third,
    "one photo zeroed": lambda y, x: y * (x.max() < BRIGHT),
    "one NaN": lambda y, x: np.where(np.arange(y.size).reshape(y.shape) == y.argmax(), np.nan, y),
    "constant": lambda y, x: np.full_like(y, y.mean()),
    "noise": lambda y, x: y.std() * noise(y.shape, 3),
}
# These leave the answers as they are, so a limit on those alone rightly holds.
HARMLESS = {
    "classify": {"halved", "raised", "one part zeroed"},
    "embed": {"halved"},
    "detect": {"rolled"},
    "segment": {"halved", "raised"},
    "keypoints in heat maps": {"halved", "raised"},
    "detect with keypoints": {"rolled"},
    "detect with angles": {"rolled"},
    "text": {"halved", "raised", "channels swapped"},
}


def model_of(folder, task, damage=None, name="net"):
    compute = TASKS[task][0]

    class Head(layerscope.CustomLayer):
        def output_shapes(self, x):
            return compute(photo(0)).shape

        def forward(self, x):
            y = compute(x).astype(np.float32)
            return DAMAGES[damage](y, x).astype(np.float32) if damage else y

    return layerscope.load(write_graph(folder / f"{name}.param", source(SHAPE), "Head y x>y"), plugins=[Head])


def constant_onnx(path, outputs):
    """Writes a model that gives these outputs, whatever its input is."""
    make, floats = onnx.helper, onnx.TensorProto.FLOAT
    nodes = [make.make_node("ReduceMin", ["x"], ["least"], keepdims=0), make.make_node("Sub", ["least"] * 2, ["zero"])]
    nodes += [make.make_node("Add", [f"{blob} saved", "zero"], [blob]) for blob in outputs]
    ends = [make.make_tensor_value_info(blob, floats, (1, *y.shape)) for blob, y in outputs.items()]
    saved = [onnx.numpy_helper.from_array(y[None], f"{blob} saved") for blob, y in outputs.items()]
    graph = make.make_graph(nodes, "original", [make.make_tensor_value_info("x", floats, (1, *SHAPE))], ends, saved)
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 13)], ir_version=8), path)
    return path


def guard(folder, task, kind, good):
    """Returns a function that tells whether a model passes a limit against this kind of baseline."""
    task = task.split()[0]
    inputs, options = PHOTOS[2:] if kind in ("npz", "onnx") else PHOTOS, {"runs": 1, "task": task}
    with layerscope.prepare(good) as runner:
        outputs = runner.run(PHOTOS[2])
    if kind == "npz":
        np.savez(folder / "good.npz", **outputs)
        options["baseline"] = folder / "good.npz"
    elif kind == "onnx":
        options["baseline"] = constant_onnx(folder / "good.onnx", outputs)
    elif kind == "model":
        options["baseline"] = good

    def passes(model, limit, config="cpu,threads=1"):
        if kind == "configuration":  # there the damage stands for a faulty kernel
            workload = api._workload(good, inputs, None, None, task)
            with Study(workload, open_baseline(workload, "reference")) as study:
                return not unmet(study.score(Candidate(model, Config.parse(config))), [Limit.parse(limit)])
        if kind == "report":
            options["against"], options["baseline"] = folder / f"{config}.json", "none"
            if not options["against"].exists():
                layerscope.profile(good, inputs, config, runs=1, task=task).to_json(options["against"])
        try:
            return layerscope.profile(model, inputs, config, require=limit, **options).reached
        except layerscope.InputError as error:  # without a baseline, a damaged detector may not look like one
            assert "No decoder knows" in str(error)  # noqa: PT017
            return False

    return passes


KINDS = ("configuration", "model", "npz", "onnx", "report")


@pytest.mark.parametrize(
    ("task", "kind"),
    [(task, kind) for task in TASKS for kind in KINDS if " " not in task or kind in ("configuration", "report")],
)
def test_no_damage_passes_and_the_sound_model_does(tmp_path, task, kind):
    good = model_of(tmp_path, task, name="good")
    passes, limits = guard(tmp_path, task, kind, good), ("output_error<=0.02", TASKS[task][1])
    for limit in limits:
        assert passes(good, limit)
        assert passes(good, limit, "cpu,precision=fp16s,threads=1")
    passed = [
        (damage, limit)
        for damage in DAMAGES
        for limit in (limits[:1] if damage in HARMLESS.get(task, ()) else limits)
        if passes(model_of(tmp_path, task, damage), limit)
    ]
    assert passed == []


def masker(folder, damage=None, name="net"):
    """Returns a detector with masks, whose coefficients or prototypes may be damaged."""

    class Head(layerscope.CustomLayer):
        def output_shapes(self, x):
            return [(8, len(CELLS)), (2, 32, 32)]

        def forward(self, x):
            parts = {"coefficients": np.ones((2, len(CELLS))) * [[2], [-1]], "prototypes": noise((2, 32, 32))}
            if damage:
                parts[damage[0]] = DAMAGES[damage[1]](parts[damage[0]], x)
            table = np.vstack([boxes_and_scores(x), parts["coefficients"]])
            return [table.astype(np.float32), parts["prototypes"].astype(np.float32)]

    return layerscope.load(write_graph(folder / f"{name}.param", source(SHAPE), "Head y x>y,z"), plugins=[Head])


@pytest.mark.parametrize("kind", ["configuration", "report"])
def test_no_damage_to_masks_passes_though_the_boxes_are_kept(tmp_path, kind):
    good = masker(tmp_path, name="good")
    passes, limits = guard(tmp_path, "detect", kind, good), ("output_error<=0.02", "iou>=0.9")
    assert all(passes(good, limit, "cpu,precision=fp16s,threads=1") for limit in limits)
    damages = product(("coefficients", "prototypes"), ("zeroed", "negated", "channels swapped", "one NaN", "noise"))
    assert [(damage, x) for damage in damages for x in limits if passes(masker(tmp_path, damage), x)] == []


FORK = source(SHAPE), "Split s x>a,b", "Convolution c a>c 0=2 1=1 6=6", "Convolution d b>d 0=2 1=1 6=6"
MISWIRED = {
    "swapped": (*FORK, "Sigmoid f c>z", "TanH g d>y"),
    "one missing": (*FORK, "Sigmoid f c>y", "TanH g d>t", "Noop end t>"),
    "an inner blob in its place": (*FORK[:3], "Convolution d b>z 0=2 1=1 6=6", "Sigmoid f c>y"),
    "both the same": (*FORK, "Sigmoid f c>t", "Split g t>y,z", "Noop end d>"),
    "nothing computed": (source(SHAPE), "Split s x>y,z"),
    "axes in another order": (*FORK, "Sigmoid f c>y", "TanH g d>t", "Permute p t>z 0=3"),
}


@pytest.mark.parametrize("kind", KINDS[1:])
def test_each_output_needs_its_own_counterpart(tmp_path, kind):
    good = with_weights(write_graph(tmp_path / "good.param", *FORK, "Sigmoid f c>y", "TanH g d>z"))
    passes = guard(tmp_path, "tensor", kind, layerscope.load(good))
    assert passes(layerscope.load(good), "output_error<=0.001")
    for name, lines in MISWIRED.items():
        weights = good.with_suffix(".bin") if len(lines) > 2 else None
        model = layerscope.load(write_graph(tmp_path / "net.param", *lines), weights)
        assert not passes(model, "output_error<=0.001"), name


def test_only_a_limit_of_the_users_own_allows_changed_answers(tmp_path):
    good, flipped = model_of(tmp_path, "classify", name="good"), model_of(tmp_path, "classify", "negated")
    (run,) = layerscope.profile(flipped, PHOTOS, baseline=good, runs=1, task="classify").runs
    (verdict,) = unmet(run, limits_of(10))
    assert "The answers change seriously" in str(verdict)
    assert not unmet(run, limits_of(10, [Limit.parse("top1_agreement>=0")]))
    assert not unmet(run, [Limit.parse("flops<=1G")])
