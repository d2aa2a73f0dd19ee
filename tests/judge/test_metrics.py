import math

import asking
import numpy as np
import pytest
from graphs import conv, graph, noise, point, source, with_weights

import layerscope
from layerscope import InputError
from layerscope.engine.findings.evidence import Evidence
from layerscope.engine.findings.results import findings
from layerscope.engine.inputs.dataset import Sample
from layerscope.engine.judge.answers.guessing import reader_for
from layerscope.engine.judge.answers.marginal import settled
from layerscope.engine.judge.decoders import DECODERS
from layerscope.engine.judge.judge import Judge, scored
from layerscope.engine.measure.difference import worst_error
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.results.metrics import METRICS

INPUTS = {"x": np.zeros((3, 64, 96), np.float32)}
CELLS = 8 * 12 + 4 * 6 + 2 * 3
CAT, DOG = [1, 0.9, 0.1, 0.1, 0.4, 0.4], [70, 0.8, 0.5, 0.5, 0.9, 0.9]
YOLO = source((3, 64, 96)), conv("head", "x", 3, 7, 1), "YoloDetectionOutput y head>y 0=2 1=1 2=0.5 -23304=2,1.0,1.0"


def tallied(folder, task, *pairs, lines=("Input x >x", "Noop y x>y")):
    """Returns a run with the metrics of these outputs and the baseline's."""
    judge, marks = Judge(graph(folder, *lines), Spec("net.param", task=task)), []
    for number, sides in enumerate(pairs):
        marks.append(judge.mark(Sample(str(number), INPUTS, {}), *({"y": np.array(x, np.float32)} for x in sides)))
    return scored(point("cpu", 1), marks, judge.reader)


def heat(*peaks):
    """Returns an 8x8 map for each peak's place and height."""
    return np.array([np.eye(64)[place].reshape(8, 8) * height for place, height in peaks])


def steps(*best):
    return np.eye(4)[list(best)]


HALF = np.repeat([[[0.9, 0.1]]], 2, 1)
EXAMPLES = [
    (
        "classify",
        [([1, 2], [1, 3]), ([2, 1], [1, 3]), ([1, math.nan], [1, 3]), ([4, 1], [4, 2])],
        {"top1_agreement": 0.5},
    ),
    ("embed", [([3, 4], [3, 4]), ([0, 5], [3, 4])], {"cosine": 0.8}),
    ("embed", [([math.nan, 4], [3, 4])], {"cosine": 0}),
    ("detect", [([DOG, CAT], [CAT, DOG]), ([CAT], [DOG, CAT])], {"detection_recall": 0.75, "detection_precision": 1}),
    ("detect", [([[2, *CAT[1:]]], [CAT])], {"detection_recall": 0, "detection_precision": 0}),
    ("detect", [([], [CAT])], {"detection_recall": 0, "detection_precision": None}),
    ("detect", [([CAT], []), ([], [])], {"detection_recall": None, "detection_precision": 0}),
    ("segment", [(HALF, HALF), (np.ones((1, 2, 2)), HALF)], {"iou": 4 / 6}),
    ("segment", [([[[1, 1]], [[0, 0]]], [[[1, 0]], [[0, 1]]])], {"iou": 0.25}),
    ("segment", [(HALF * 0, HALF * 0)], {}),
    ("segment", [([[[1, 1]], [[0, 0]]], [[[1, 1]], [[0, 0]]])], {}),
    ("segment", [([[[0.9, 0.499, 0.1]]], [[[0.9, 0.501, 0.1]]])], {"iou": 1}),
    ("classify", [([5, 5.01, 0], [5.01, 5, 0])], {"top1_agreement": 1}),
    ("classify", [([0, 0.01, 0], [5.01, 5, 0])], {"top1_agreement": 0}),
    ("keypoints", [([0.2, 0.2, 0.5, 0.57, 0.9, 0.8], [0.2, 0.2, 0.5, 0.5, 0.8, 0.8])], {"keypoint_agreement": 2 / 3}),
    ("keypoints", [([20, 20, 50, 57, math.nan, 8], [20, 20, 50, 50, 80, 8])], {"keypoint_agreement": 1 / 3}),
    ("keypoints", [(heat((2, 1), (40, 1), (9, 0.1)), heat((2, 1), (5, 1), (60, 0.1)))], {"keypoint_agreement": 0.5}),
    ("keypoints", [(heat((2, 0.05)), heat((2, 1)))], {"keypoint_agreement": 0}),
    ("keypoints", [(heat((2, 0.9)) + heat((60, 0.901)), heat((2, 0.9)) + heat((60, 0.9)))], {"keypoint_agreement": 1}),
    ("keypoints", [(heat((2, 0.1)), heat((9, 0.1)))], {}),
    ("text", [(steps(0, 1, 1, 0, 1, 2), steps(1, 0, 0, 1, 2, 2))], {"text_agreement": 1}),
    ("text", [(steps(0, 1, 1, 2), steps(1, 0, 1, 2)), (steps(0, 3, 0, 2), steps(0, 3, 0, 1))], {"text_agreement": 0.6}),
    ("text", [(steps(1, 2, 1, 2), steps(0, 0, 3, 0))], {"text_agreement": 0}),
    ("text", [(steps(3, 0, 3, 3), steps(3, 3, 0, 3))], {"text_agreement": 1}),
    ("text", [(steps(0, 1) + 1.001 * steps(0, 2), steps(0, 1) + steps(0, 2))], {"text_agreement": 1}),
    ("text", [(steps(0, 0), steps(0, 0))], {}),
    ("image", [(HALF + 2.55, HALF), (255 * HALF + 2.55, 255 * HALF)], {"psnr_db": 40}),
    ("image", [(10 * HALF + 0.08, 10 * HALF)], {"psnr_db": 40}),
    ("image", [(HALF + 0.01, HALF)], {"psnr_db": 40}),
    ("image", [(255 * HALF + 2.55, 255 * HALF)], {"psnr_db": 40}),
    ("image", [(2 * HALF - 0.98, 2 * HALF - 1)], {"psnr_db": 40}),
    ("image", [([[[7, 0]]], [[[1, 0]]])], {"psnr_db": math.inf}),
    ("image", [(HALF * math.nan, HALF)], {"psnr_db": 0}),
    ("image", [(HALF, HALF), (HALF, HALF * math.nan)], {}),
]


@pytest.mark.parametrize(("task", "pairs", "figures"), EXAMPLES)
def test_metrics_cover_the_set_and_are_absent_if_they_cannot_be_judged(tmp_path, task, pairs, figures):
    """An example names only the metrics that it is about, with None for one that is absent. {} means that all are."""
    found = tallied(tmp_path, task, *pairs).metrics
    assert ({key: found.get(key) for key in figures} or found) == pytest.approx(figures, abs=1e-4)


def test_a_box_that_a_higher_threshold_drops_is_not_marginal():
    sure, none = np.array([[1, 0.99, *CAT[2:]]]), np.zeros((0, 6))
    assert len(settled(none, sure, sure - [0, 0.01, 0, 0, 0, 0], sure, threshold=0.985)[0]) == 1
    assert len(settled(none, sure, sure, sure, threshold=1)[0]) == 0


def test_every_metric_has_an_example():
    assert {key for _, _, figures in EXAMPLES for key in figures} == METRICS.keys()


def test_detections_are_paired_before_their_error_is_taken(tmp_path):
    model = graph(tmp_path, *YOLO)

    def error(own, expected):
        return worst_error({"y": np.array(own, "f4")}, {"y": np.array(expected, "f4")}, model)

    assert error([DOG, CAT], [CAT, DOG]) == 0
    assert error([[70, 0.7, *DOG[2:]]], [DOG]) == pytest.approx(0.1 / np.linalg.norm(DOG[1:]))
    assert error([DOG], [DOG, CAT]) == pytest.approx(np.linalg.norm(CAT[1:]) / np.linalg.norm(CAT[1:] + DOG[1:]))
    assert error([], [CAT]) == 1
    assert error([DOG], [DOG, [1, 0.501, *CAT[2:]]]) < 0.001
    assert error([[70, math.nan, *DOG[2:]]], [DOG]) == math.inf


@pytest.mark.parametrize(
    ("task", "lines"),
    [
        ("classify", ["Pooling p x>p 0=1 4=1", "InnerProduct f p>f 0=2 2=6", "Softmax y f>y"]),
        ("embed", ["Pooling p x>p 0=1 4=1", "InnerProduct y p>y 0=128 2=384"]),
        ("detect", YOLO[1:]),
        ("segment", [conv("y", "x", 3, 21)]),
        ("segment", [conv("y", "x", 3, 1, more="9=4")]),
        ("image", [conv("y", "x", 3, 3)]),
        ("tensor", [conv("y", "x", 3, 85, more="3=16")]),
    ],
)
def test_the_task_is_guessed(tmp_path, task, lines):
    (run,) = layerscope.profile(graph(tmp_path, YOLO[0], *lines), configs="reference", runs=1).runs
    assert run.task == task


POINTS = np.random.default_rng(0).uniform(0.2, 0.8, 212)
SPOTS = np.random.default_rng(0).normal(0, 0.002, (17, 16, 24)) + np.eye(17, 384).reshape(17, 16, 24) * 0.8
REGIONS = 9 * np.eye(17)[np.arange(24) // 12].T[:, None].repeat(16, 1) - 2
LINE = np.eye(40)[np.arange(24) % 3]
DENSE, MAPS = "InnerProduct y x>y 0=1 2=18432", conv("y", "x", 3, 1)
RECURRENT = "Reshape r x>r 0=8 1=-1", "LSTM l r>l 0=1 1=32", "InnerProduct y l>y 0=1 2=1"


@pytest.mark.parametrize(
    ("lines", "values", "trained", "seeded"),
    [
        ([DENSE], POINTS, "keypoints", "tensor"),
        ([DENSE], 96 * POINTS[:63], "keypoints", "tensor"),
        ([DENSE], POINTS[:20], "keypoints", "tensor"),
        ([DENSE], noise(196), "tensor", "tensor"),
        ([DENSE], noise(20), "classify", "classify"),
        ([f"{DENSE} 9=4"], POINTS[:20], "tensor", "tensor"),
        ([MAPS], SPOTS, "keypoints", "tensor"),
        ([MAPS], REGIONS, "segment", "tensor"),
        ([MAPS], noise((17, 16, 24)), "tensor", "tensor"),
        (RECURRENT, LINE, "text", "text"),
        (RECURRENT, noise((24, 40)), "tensor", "text"),
        ([DENSE], LINE, "tensor", "tensor"),
    ],
)
def test_a_guess_needs_evidence_from_the_graph_and_from_trained_values(tmp_path, lines, values, trained, seeded):
    def guess(model):
        return reader_for(model, INPUTS, {"y": values.astype(np.float32)}, Spec("net.param"))

    model = graph(tmp_path, YOLO[0], *lines)
    assert guess(model).task == seeded
    reader = guess(layerscope.load(with_weights(model.path)))
    assert reader.task == trained
    assert reader.is_guess == (trained != "tensor")


def table(rows, columns, fill, at, values):
    made = np.full((rows, columns), fill, np.float32)
    made[at] = values
    return made


# Each holds one box of class 1, 16 wide and 30 high unless it says otherwise, centred on the cell in row 2, column 3.
CELL = 2 * 12 + 3
V5 = [table(3 * 96, 7, -9, 96 + CELL, [0, 0, 0, 0, 9, -9, 9]), np.full((72, 7), -9.0), np.full((18, 7), -9.0)]
BINS = np.where(np.arange(16) == np.array([[1], [2], [1], [2]]), 30, 0).ravel()
NANO = np.where(np.arange(8) == np.array([[1], [2], [1], [2]]), 30, 0).ravel()
NANO_PLUS = np.where(np.abs(np.arange(8) - np.array([[0.5], [1.5], [1.5], [2.5]])) < 1, 30, 0).ravel()
SCORES = table(5, 3, 0, slice(None), [1, 0, 0]) + table(5, 3, 0, 2, [-1, 0, 1])
PRIORS = 3 * 96 + 2 * 24 + 2 * 6 + 3 * 2
DECODED = [
    ("rows", [np.array([[2, 1, 20 / 96, 5 / 64, 36 / 96, 35 / 64]])], 30),
    ("yolov5", [x.reshape(3, -1, 7) for x in V5[::-1]], 30),
    ("yolov5", [x.reshape(3, -1, 7).mT.reshape(21, 8 >> n, -1) for n, x in enumerate(V5)], 30),
    ("yolov5", [table(3 * CELLS, 7, 0, [5, 6], [[28, 20, 16, 30, 1, 0, 1], [28, 21, 16, 30, 0.9, 0, 1]])], 30),
    ("yolov8", [table(CELLS, 6, 0, 5, [28, 20, 16, 30, 0, 1]).T], 30),
    ("yolov8", [table(CELLS, 66, -9, CELL, [*BINS, -9, 9])], 32),
    ("yolo26", [table(CELLS, 84, -9, CELL, [1, 2, 1, 2, -9, 9, *[-9] * 78]).clip([1] * 4 + [-9] * 80)], 32),
    ("nanodet", [table(CELLS + 2, 34, -9, CELL, [0, 1, *NANO_PLUS]).clip([0] * 2 + [-9] * 32)], 32),
    ("nanodet", [table(96, 2, 0, CELL, [0, 1]), table(96, 32, -9, CELL, NANO), np.zeros((24, 2)),
                 np.ones((24, 32))], 32),
    ("yolox", [table(CELLS, 7, [48, 9, 9, 9, 0, 0, 0], CELL, [28, 20, 16, 30, 1, 0, 1])], 30),
    ("yolox", [table(CELLS, 7, 0, CELL, [0.5, 0.5, math.log(2), math.log(30 / 8), 1, 0, 1])], 30),
    ("boxes-scores", [SCORES, table(5, 4, 0, 2, [20, 5, 36, 35])], 30),
    ("boxes-scores", [table(PRIORS, 4, 0, slice(None), [1, 1, 0, 0]) * (np.arange(PRIORS) != 3 * CELL + 1)[:, None],
                      table(PRIORS, 2, 0, 3 * CELL + 1, [0, 1]) * 0.99], 16),
]  # fmt: skip


@pytest.mark.parametrize(("name", "arrays", "height"), DECODED)
def test_each_decoder_is_guessed_and_finds_its_box(tmp_path, name, arrays, height):
    outputs = {str(number): values.astype(np.float32) for number, values in enumerate(arrays)}
    reader = reader_for(graph(tmp_path, "Input in >0,1,2,3"), INPUTS, outputs, Spec("net.param"))
    assert reader.decoder == name
    boxes = reader.answer(Sample("", INPUTS, {}), outputs, outputs)
    np.testing.assert_allclose(
        boxes["box"] * [1, 1, 96, 64, 96, 64], [[1, 1, 20, 20 - height / 2, 36, 20 + height / 2]], atol=0.01
    )


def test_every_decoder_has_an_example():
    assert {name for name, *_ in DECODED} == DECODERS.keys()


def test_a_plugin_decodes_and_its_faults_are_named(tmp_path):
    class Brightest(layerscope.Decoder):
        def decode(self, outputs, height, width):
            return [[int(outputs["y"].argmax()), 1, 0, 0, width, height]]

    class Broken(layerscope.Decoder):
        name = "broken"

    model = graph(tmp_path, source((3, 4, 4)), "Noop y x>y", plugins=[Brightest, Broken])
    (run,) = layerscope.profile(model, [{"x": noise((3, 4, 4), n)} for n in range(2)], runs=1).runs
    assert (run.decoder, run.metrics["detection_recall"], run.metrics["detection_precision"]) == ("Brightest", 1, 1)
    faults = {"broken": "failed in decode", "yolox": "does not know the outputs", "yolo": "no decoder"}
    for decoder, message in faults.items():
        with pytest.raises(InputError, match=message):
            layerscope.profile(model, decoder=decoder, runs=1)


def test_the_finding_counts_lost_detections_and_photos(tmp_path):
    run = tallied(tmp_path, "detect", ([CAT], [CAT]), ([], [DOG, CAT]), ([DOG], [DOG]), lines=YOLO)
    photos = Spec(str(tmp_path / "net.param"), inputs=(InputSpec(file="photos"),))
    (finding,) = findings(Evidence(asking.opened(photos), run))
    assert finding.text.startswith("2 of 4 detections are lost, on 1 of 3 photos. ")
    assert finding.importance == "serious"
