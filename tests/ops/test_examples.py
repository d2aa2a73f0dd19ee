"""Worked examples, for what ncnn cannot judge on a random case."""

from dataclasses import replace

import ncnn
import numpy as np
import pytest
from harness import CASES, assert_close, chain, check, conv, expected, layer
from oracle import loaded, run_in_ncnn

from layerscope.engine.model.shapes import infer


def result(case):
    return expected(case)[case.model.outputs[0]]


def test_argmax():
    x = np.float32([[3, 9, -1], [7, 2, 8]])
    assert result(layer("ArgMax", x)).tolist() == [[1]]
    assert result(layer("ArgMax", x, topk=3, out_max_val=1)).tolist() == [[9, 8, 7], [1, 5, 3]]


def test_pyramid():
    """At the second level, 3 x 3 gets a row and a column of zeros in front."""
    x = np.float32([[[1, 2, 3], [4, 5, 6], [7, 8, 9]]])
    x = np.concatenate([x, -x])
    assert result(layer("SPP", x, pyramid_height=2)).tolist() == [9, -1, 1, 3, 7, 9, 0, 0, 0, -5]
    averages = [5, -5, 0.25, 1.25, 2.75, 7, -0.25, -1.25, -2.75, -7]
    assert result(layer("SPP", x, kind=1, pyramid_height=2)).tolist() == averages


def test_attention_cache_continues_a_sequence_as_in_ncnn():
    """ncnn's caches are opaque, so it gets those of its own first step."""
    case = layer("SDPA", (4, 2, 8), (2, 2, 8), (2, 2, 6), (2, 5, 8), (2, 5, 6), outputs=3, kv_cache=1)
    q, k, v, past_k, past_v = (ncnn.Mat(x) for x in case.inputs.values())
    earlier_queries = np.zeros((4, 5, 8), np.float32)
    caches = ncnn.Mat(), ncnn.Mat()
    with loaded(case) as net:
        for step in ((ncnn.Mat(earlier_queries), past_k, past_v), (q, k, v)):
            with net.create_extractor() as extractor:
                for blob, mat in zip(case.inputs, (*step, *caches), strict=True):
                    extractor.input(blob, mat)
                y = np.array(extractor.extract("y0")[1])
                caches = [extractor.extract(blob, 1)[1] for blob in ("y1", "y2")]
        del caches
    assert_close(result(case), y, 2e-5)
    assert np.array_equal(expected(case)["y1"], np.concatenate([case.inputs["x3"], case.inputs["x1"]], 1))


@pytest.mark.parametrize("type", ["YoloDetectionOutput", "Yolov3DetectionOutput"])
def test_no_detections_have_rank_2(type):
    more = {"mask": [0], "anchors_scale": [32]} if "v3" in type else {}
    case = layer(type, np.full((6, 3, 3), -9, np.float32), num_class=1, num_box=1, biases=[1, 1], **more)
    assert result(case).shape == (0, 6)


def test_a_window_wholly_in_the_padding_gives_the_lowest_float():
    case = layer("Pooling", (1, 2, 5), kernel_w=2, stride_w=2, pad_left=1, pad_top=0)
    assert result(case)[0, 0, -1] == np.finfo(np.float32).min
    assert np.array_equal(result(case), run_in_ncnn(case)["y0"])


def test_halves_round_away_from_zero():
    case = replace(layer("Quantize", np.float32([0.5, 1.5, 2.5, -0.5, -2.5, 300, -300])), weights={"scale": [1]})
    assert result(case).tolist() == run_in_ncnn(case)["y0"].tolist() == [1, 2, 3, -1, -3, 127, -127]


def test_long_int8_sums_are_exact():
    """Partial sums pass 2^24, where fp32 would lose the odd units."""
    x = np.float32([127] * 5001 + [-127] * 5000)
    weights = {"weight": np.full((1, x.size), 127, np.int8), "weight_scale": [1], "input_scale": [1]}
    case = layer("InnerProduct", x, num_output=1, weight_data_size=x.size, int8_scale_term=2)
    assert result(replace(case, weights=weights)).tolist() == [127 * 127]


def test_a_cast_to_fp16_overflows_on_the_engines_too():
    case = chain(np.float32([65504, 65519, 65521, -1e9, np.inf, 1 + 2**-12]), "Cast 0=1 1=2", "Cast 0=2 1=1")
    assert result(case).tolist() == [65504, 65504, np.inf, -np.inf, np.inf, 1]
    check(case, "cpu")


def test_the_reference_convolves_large_images_in_bands():
    case = chain((8, 150, 160), conv(8, 4, 3, pad_left=1))
    assert_close(result(case), run_in_ncnn(case)["y0"], 2e-5)


@pytest.mark.parametrize(
    ("case", "flops"),
    [
        (chain((6, 9, 9), conv(6, 4, 3, group=2)), 2 * (4 * 7 * 7) * (3 * 9)),
        (chain((6, 5, 5), conv(6, 4, 2, type="Deconvolution", stride_w=2)), 2 * (6 * 5 * 5) * (4 * 4)),
        (layer("InnerProduct", (5, 8), num_output=3, weight_data_size=24), 2 * 5 * 8 * 3),
        (layer("Gemm", (3, 4), (5, 4), transpose_b=1), 2 * 3 * 4 * 5),
        (layer("MatMul", (2, 3, 4), (4, 5)), 2 * 2 * 3 * 4 * 5),
        (layer("MultiHeadAttention", (5, 8), embed_dim=8, heads=2, weight_data_size=64), 2 * (4 * 5 * 64 + 2 * 25 * 8)),
        (layer("LSTM", (5, 3), num_output=2, weight_data_size=24), 2 * 5 * 8 * (3 + 2)),
        (layer("Pooling", (3, 4, 4), kernel_w=2, stride_w=2), 48),
        (layer("Permute", (3, 4, 4), order=3), 0),
    ],
)
def test_flops(case, flops):
    assert sum(infer(case.model, case.shapes).flops.values()) == flops


X = np.float32([[[5, -2], [3, -10]]])


@pytest.mark.parametrize(
    ("case", "largest"),
    [
        (layer("Pooling", X, kind=1, global_pooling=1), 12),
        (layer("Pooling", X, kind=1, kernel_w=1, kernel_h=2), 12),
        (layer("Pooling", X, kernel_w=2), None),
        (layer("Reduction", X, operation=2), 138),
        (layer("InstanceNorm", X, affine=0), 134),
        (layer("MatMul", X, np.float32([2, -1])), 16),
        (layer("ReLU", X), None),
    ],
)
def test_largest_partial_sum(case, largest):
    assert case.model.layers[-1].op.largest_partial_sum(*case.inputs.values()) == largest


def test_every_type_answers_for_its_partial_sums():
    answers = []
    for case in CASES:
        last = case.model.layers[-1]
        answers.append(last.op.largest_partial_sum(*(expected(case)[blob] for blob in last.inputs)))
    assert all(answer is None or 0 <= answer < np.inf for answer in answers)
    assert sum(answer is not None for answer in answers) > len(CASES) / 4


@pytest.mark.parametrize("states", [[(4,), (4,)], [(1, 1, 4), (1, 4)]])
def test_a_last_state_has_the_shape_of_the_first_as_in_ncnn(states):
    case = layer("LSTM", (5, 3), *states, outputs=3, num_output=4, weight_data_size=48)
    for blob, found in run_in_ncnn(case).items():
        assert_close(expected(case)[blob], found, 2e-5)
    check(case, "cpu")


def test_a_flag_that_ncnn_reads_otherwise_gets_a_warning():
    sound = layer("Gemm", (3, 8), (5, 8), transpose_b=1, m=3, n=5, constant_c=1, c_layout=4)
    odd = replace(sound, text=f"{sound.text} 6=2")
    assert not np.allclose(run_in_ncnn(odd)["y0"], result(odd))
    assert (sound.model.problems, ["write 0 or 1" in problem.advice for problem in odd.model.problems]) == ((), [True])
