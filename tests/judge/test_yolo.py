"""Ultralytics' outputs give the same boxes, masks, keypoints and angles, whether they are decoded or raw."""

import math
from dataclasses import replace

import numpy as np
import pytest
from graphs import conv, graph, source

from layerscope.engine.inputs.dataset import Sample
from layerscope.engine.judge.answers.guessing import reader_for
from layerscope.engine.model.boxes import covered, rotated_overlaps
from layerscope.engine.model.metadata import Metadata
from layerscope.engine.model.spec import Spec

SAMPLE = Sample("", {"x": np.zeros((3, 64, 128), np.float32)}, {})
CELLS, CELL = 128 + 32 + 8, 2 * 16 + 3  # that cell's centre is at 28, 20
SIDES = 1, 2, 3, 2  # in strides: left, top, right and bottom
BINS = np.where(np.arange(16) == np.array(SIDES)[:, None], 30, 0).ravel()
PROTOTYPES = np.stack([np.where(np.arange(32) < 9, 1.0, -1.0) * np.ones((16, 1)), np.ones((16, 32))])


def table(usual, found, cells=CELLS):
    """Returns a row for each cell, of which one has found something."""
    rows = np.tile(np.float32(usual), (cells, 1))
    rows[CELL] = found
    return rows


def decoded(*extras, box=(36, 20, 32, 32), cells=CELLS):
    return table([50, 30, 4, 4, 0, 0, *extras], [*box, 0, 0.9, *extras], cells).T


def raw(box):
    return table([*np.ones_like(box), -9, -9], [*box, -9, math.log(9)])


def read(folder, *arrays, metadata=None, lines=("Input in >0,1,2",), task="auto"):
    outputs = {str(number): np.float32(values) for number, values in enumerate(arrays)}
    model = replace(graph(folder, *lines), metadata=metadata)
    reader = reader_for(model, SAMPLE.arrays, outputs, Spec("net.param", task=task))
    return reader, reader.answer(SAMPLE, outputs, outputs)


def in_pixels(values):
    return np.reshape(values, (-1, 2)) * [128, 64]


@pytest.mark.parametrize(("cells", "task"), [(CELLS, ""), (512 + CELLS, ""), (CELLS + 2, ""), (512 + 32, "detect")])
def test_customary_strides_are_read_and_with_metadata_any(tmp_path, cells, task):
    _, (found,) = read(tmp_path, decoded(cells=cells), metadata=Metadata(task=task))
    np.testing.assert_allclose(in_pixels(found["box"][2:]), [[20, 4], [52, 36]], atol=1e-3)


@pytest.mark.parametrize(
    "arrays",
    [
        [decoded(40, 24, 0.9, 24, 16, 0.1)],
        [raw(BINS), table([0] * 6, [1, 0.5, math.log(9), 0, 0, -math.log(9)])],
        [raw(SIDES), table([0] * 6, [1.5, 0.5, math.log(9), -0.5, -0.5, -math.log(9)])],
    ],
)
def test_keypoints(tmp_path, arrays):
    reader, (found,) = read(tmp_path, *arrays, task="keypoints")
    assert (reader.task, reader.extras) == ("detect", "keypoints")
    np.testing.assert_allclose(found["points"] * [128, 64, 1], [[40, 24, 0.9], [24, 16, 0.1]], atol=1e-3)


@pytest.mark.parametrize(
    "arrays",
    [
        [decoded(math.pi / 2, box=(28, 28, 32, 32))],
        [raw(BINS), table([0], [math.log(3)])],
        [raw(SIDES), table([0], [math.pi / 2])],
    ],
)
def test_angles(tmp_path, arrays):
    _, (found,) = read(tmp_path, *arrays)
    np.testing.assert_allclose(in_pixels(found["box"][2:]).mean(0), [28, 28], atol=1e-3)
    np.testing.assert_allclose(in_pixels(found["axes"]), [[0, 16], [-16, 0]], atol=1e-3)


@pytest.mark.parametrize(
    "arrays",
    [
        [decoded(2, 0), PROTOTYPES],
        [PROTOTYPES, table([0, 0], [2, 0]), raw(BINS)],
        [np.hstack([raw(BINS), table([0, 0], [2, 0])]), PROTOTYPES.reshape(2, -1)],
    ],
)
def test_masks_are_cut_to_their_boxes(tmp_path, arrays):
    _, (found,) = read(tmp_path, *arrays)
    np.testing.assert_array_equal(covered(found, (64, 128)), np.tile(np.arange(20, 52) < 36, (32, 1)))


def test_a_box_with_an_empty_mask_is_dropped(tmp_path):
    assert len(read(tmp_path, decoded(0, -1), PROTOTYPES)[1]) == 0


def test_an_angle_that_looks_like_a_score_is_told_by_the_metadata_or_the_graph(tmp_path):
    heads = conv("box", "a", 3, 4), conv("classes", "b", 3, 2), "Sigmoid p classes>p", conv("angle", "c", 3, 1)
    lines = source((3, 64, 128)), "Split s x>a,b,c", *heads, "Concat all box,p,angle>0"
    for evidence in ({"lines": lines}, {"metadata": Metadata(task="obb", classes=2)}):
        reader, found = read(tmp_path, decoded(0.95), **evidence)
        assert reader.extras == "angles"
        assert found["box"][:, :2].tolist() == [pytest.approx([1, 0.9])]


@pytest.mark.parametrize(("box", "decoder"), [(4, "yolo26"), (64, "yolov8")])
def test_the_graph_tells_distances_from_bins(tmp_path, box, decoder):
    heads = conv("box", "a", 3, box), conv("classes", "b", 3, 84 - box)
    lines = source((3, 64, 128)), "Split s x>a,b", *heads, "Concat all box,classes>0"
    assert read(tmp_path, np.full((CELLS, 84), -1), lines=lines)[0].decoder == decoder


def test_a_softmax_is_no_detector_though_it_has_a_row_for_each_cell(tmp_path):
    assert read(tmp_path, np.full((CELLS, 8), 1 / 8), lines=("Input x >x", "Softmax y x>0"))[0].task == "classify"


def test_metadata_sets_the_suppression(tmp_path):
    outputs = decoded()
    outputs[:, 0] = [44, 20, 32, 32, 0, 0.8]  # it overlaps the other by 0.6
    assert len(read(tmp_path, outputs)[1]) == 1
    reader, found = read(tmp_path, outputs, metadata=Metadata(task="detect", classes=2))
    assert len(found) == 2
    assert not reader.is_guess


def test_crossed_boxes_hardly_overlap_though_they_have_the_same_bounds():
    rising, falling = ([0, 1, 0, 0, 1, 1, 0.45, sign * 0.45, -0.05 * sign, 0.05] for sign in (1, -1))
    same, crossed = rotated_overlaps(np.array([rising]), np.array([rising, falling]))[0]
    assert same == 1
    assert crossed == pytest.approx(1 - math.sqrt(1 - 9 / 41))
