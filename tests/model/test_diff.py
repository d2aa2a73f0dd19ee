"""What differs between two models, with and without the help of names."""

from dataclasses import replace

import numpy as np
import pytest
from graphs import conv, source, write_graph

import layerscope
from layerscope.engine.formats.write import write_model
from layerscope.engine.improve.optimizer import optimized
from layerscope.engine.model.diff import diff
from layerscope.engine.model.graph import Encoding
from layerscope.engine.model.rewrite import with_weights

X = source((4, 8, 8))
OLD = (X, conv("a", "x", 4, 4), "ReLU r a>r", conv("b", "r", 4, 4), "Sigmoid s b>y")


def model(folder, name, *lines):
    return layerscope.load(write_graph(folder / f"{name}.param", *lines))


def said(found):
    return {change.name: str(change) for change in found.listed}


def edited(old, new):
    return [line.replace(old, new) for line in OLD]


@pytest.mark.parametrize(
    ("lines", "changes"),
    [
        (OLD, {}),
        (edited("a>r", "a>r 0=0.0"), {}),
        (edited("a>r", "a>r 0=0.1"), {"r": "slope 0 → 0.1"}),
        (edited("a>r", "a>r 31=19"), {"r": "mask 0 → 19"}),
        (edited("ReLU r", "Swish r"), {"r": "type ReLU → Swish"}),
        (edited("ReLU r", "Swish q"), {"q": "type ReLU → Swish; name r → q"}),
        (edited("b>y", "b>out"), {"s": "blob y → out"}),
        (edited("b r>b", "b a>b"), {"b": "reads r → a"}),
        ((*OLD[:2], conv("b", "a", 4, 4), OLD[4]), {"r": 'removed ReLU "r"'}),
        ((*OLD[:3], "BatchNorm m r>m 0=4", conv("b", "m", 4, 4), OLD[4]), {"m": "added"}),
        (
            (*OLD[:3], conv("b", "r", 4, 4, 1), OLD[4]),
            {"b": "kernel_w 3 → 1; pad_left 1 → 0; weight 4x4x3x3 → 4x4x1x1"},
        ),
    ],
)
def test_only_what_was_edited_is_listed(tmp_path, lines, changes):
    assert said(diff(model(tmp_path, "old", *OLD), model(tmp_path, "new", *lines))) == changes


def test_an_unknown_type_is_compared_by_its_numbers(tmp_path):
    old, new = (model(tmp_path, f"m{value}", X, f"Custom c x>y 3={value}") for value in (1, 2))
    assert said(diff(old, new)) == {"c": "3 1 → 2"}


def numbered(*types):
    """A chain whose layers and blobs are numbered, as pnnx writes them."""
    lines = [X.replace(">x", ">0")]
    for at, kind in enumerate(types):
        more = "0=4 1=1 6=16" if kind == "Convolution" else ""
        lines.append(f"{kind} {kind.lower()}_{at} {at}>{'y' if at == len(types) - 1 else at + 1} {more}")
    return lines


def test_a_converters_new_numbers_are_no_changes(tmp_path):
    pairs = ("Convolution", "ReLU") * 5
    old, new = model(tmp_path, "old", *numbered(*pairs)), numbered(*pairs[:4], "Mish", "TanH", *pairs[4:])
    found = diff(old, model(tmp_path, "new", *new))
    assert said(found) == {"mish_4": "added", "tanh_5": "added"}
    assert found.summary == "2 added, 6 renamed"


def test_a_binary_graph_equals_its_text(tmp_path):
    text = layerscope.load(write_model(model(tmp_path, "m", *OLD), tmp_path / "text.param")[0])
    found = diff(text, layerscope.load(write_model(text, tmp_path / "binary.param.bin")[0]))
    assert found.pairs == {index: index for index in range(len(OLD))}
    assert {detail.what for change in found.changes for detail in change.details} == {"name", "blob"}


def test_weights_are_compared_by_value_and_rounding_is_no_new_value(tmp_path):
    old = layerscope.load(write_model(model(tmp_path, "m", *OLD), tmp_path / "old.param")[0])
    values = old.layers[3].op.read("bias").copy()
    before, values[2] = values[2], 5
    new = replace(old, layers=(*old.layers[:3], with_weights(old.layers[3], {"bias": values}), old.layers[4]))
    assert said(diff(old, new)) == {"b": f"bias {before:.7g} → 5 (the largest change, at 2; 1 of 4 values differ)"}
    halved = layerscope.load(write_model(old, tmp_path / "half.param", encoding=Encoding.FP16)[0])
    assert not np.array_equal(halved.layers[1].op.read("weight"), old.layers[1].op.read("weight"))
    assert said(diff(old, halved)) == dict.fromkeys("ab", "weight encoding fp32 → fp16")
    assert "not compared" in diff(old, model(tmp_path, "seeded", *OLD)).notes[0]


def test_a_rewrites_own_map_beats_the_names(tmp_path):
    old = model(tmp_path, "old", X, "ReLU one x>a", "ReLU two a>y")
    new = model(tmp_path, "new", X, "ReLU two x>y")
    assert said(diff(old, new)) == {"one": 'removed ReLU "one"'}
    assert said(diff(old, new, {0: [0], 1: [1], 2: []})) == {"two": 'removed ReLU "two"'}


def test_a_split_that_a_rewrite_made_anew_is_no_change(tmp_path):
    old = model(tmp_path, "old", *OLD[:3], "Split fan r>p,q", "BinaryOp sum p,q>y 0=2")
    result = optimized(old, {})
    assert said(diff(old, result.model, result.places)).keys() == {"a", "r"}


def test_a_merged_layer_is_shown_at_the_layer_that_took_it_in(tmp_path):
    old = model(tmp_path, "old", *OLD)
    result = optimized(old, {})
    found = diff(old, result.model, result.places)
    assert list(map(str, found.by_layer[1])) == ["activation identity → relu", 'removed ReLU "r"']
