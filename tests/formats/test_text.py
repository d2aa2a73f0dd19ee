import re

import numpy as np
import pytest
from formats.tiny import GRAPH, WEIGHTS, changed, errors, graph_of, opened, save, scores, seeded

from layerscope.engine.formats import load as loading
from layerscope.engine.formats import text
from layerscope.engine.formats.load import load
from layerscope.engine.formats.values import parse_pair
from layerscope.engine.model.shapes import declared_shapes, infer
from layerscope.engine.ops.base import LayerFault
from layerscope.engine.support.errors import ModelError

UNSPLIT = changed("8 9", "7 7", changed("Split copy 1 2 wide left right\n", ""))

# The text, and what its warning says; None if ncnn reads it as we do.
FORGIVEN = {
    "no final newline": (GRAPH.rstrip(), None),
    "blank lines and padding": ("\n" + GRAPH.replace("\n", "   \n\n "), None),
    "header on one line": (changed("7767517\n", "7767517 "), None),
    "surplus blobs": (changed("8 9", "8 90"), None),
    "comma array": (changed("-23301=2,0.5,2.0", "1=0.5,2.0"), None),
    "other float spellings": (changed("0=-0.25 1=40.0", "0=-.25 1=+4E1"), None),
    "repeated id": (changed("1=40.0", "1=0.0 1=40.0"), None),
    "unknown id": (changed("1=40.0", "1=40.0 17=3"), None),
    "odd names": (GRAPH.replace("left", "#a=b\u3000c").replace("right", '"//'), None),
    "another code page": (GRAPH.replace("left", "左").replace("right", "右").encode("gbk"), None),
    "NUL terminator": (GRAPH + "\0", None),
    "BOM": (GRAPH.encode("utf-8-sig"), "byte-order mark"),
    "UTF-16": (GRAPH.encode("utf-16"), "UTF-16"),
    "UTF-16 without a mark": (GRAPH.encode("utf-16-be"), "UTF-16"),
    "UTF-32": (GRAPH.encode("utf-32"), "UTF-32"),
    "CRLF": (GRAPH.replace("\n", "\r\n"), "CRLF"),
    "CR": (GRAPH.replace("\n", "\r"), "CR"),
    "tabs": (GRAPH.replace(" ", "\t"), "tabs"),
    "comment line": ("# mine\n" + GRAPH, r":1: .*comment"),
    "comment after pairs": (changed("1=40.0", '1=40.0 // was 1=0.1, "low"'), r":6: .*comment"),
    "comment in header": (changed("8 9", "8 9 # layers, blobs"), r":2: .*comment"),
    "no magic": (changed("7767517\n", ""), "magic"),
    "no counts": (changed("8 9\n", ""), "counts"),
    "too few layers": (changed("8 9", "3 9"), r":2: .*3 layers.*8"),
    "too many layers": (changed("8 9", "99 99"), r":2: .*99 layers.*8"),
    "too few blobs": (changed("8 9", "8 4"), r"4 blobs.*9"),
    "trailing text": (GRAPH + "made on Tuesday\n", r":11: .*ignored"),
    "wrapped line": (changed(" 4=1", "\n   4=1"), r":5: .*first"),
    "blanks in pairs": (changed("-23301=2,0.5,2.0", "-23301 = 2, 0.5, 2.0"), r":7: .*blanks"),
    "pasted": (changed("0=-0.25 1=40.0", "0=\u22120.25\xa01=40.0"), r":6: .*typographic"),
    "float for integer": (changed("0=3 ", "0=3.0 "), r':4: .*"first".*num_output'),
    "integer for float": (changed("40.0", "40"), "add a decimal point"),
    "mixed array": (changed("0.5,2.0", "0.5,2"), "add a decimal point"),
    "infinity": (changed("40.0", "inf"), "inf"),
    "no Split": (UNSPLIT.replace("left", "wide").replace("right", "wide"), r':6: .*"wide".*Split'),
}

# The text, the index of the layer that it stops (None: every run), and the error.
REFUSED = {
    "misspelt type": (changed("Clip", "Clipp"), 3, r':6: .*"Clipp".*Did you mean "Clip"'),
    "type in lower case": (changed("InnerProduct", "innerproduct"), 7, 'Did you mean "InnerProduct"'),
    "unconverted operator": (changed("Clip", "aten::clamp"), 3, "pnnx"),
    "dangling blob": (changed("1 1 left", "1 1 lefft"), 3, r':6: .*"lefft".*Did you mean "left"'),
    "cycle": (changed("1 1 left", "1 1 blended"), 3, r':6: .*before Eltwise "blend"'),
    "reused blob name": (GRAPH.replace("bounded", "left"), 3, r':6: .*reuses.*"left"'),
    "junk in a number": (changed("40.0", "40.0x"), 3, r':6: .*parameter 1.*"40.0x"'),
    "decimal comma": (changed("40.0", "40,5"), 3, "one number"),
    "fraction for integer": (changed("0=3 ", "0=3.5 "), 1, "integer"),
    "id past 31": (changed("1=40.0", "32=40.0"), 3, "0 to 31"),
    "short array": (changed("2,0.5,2.0", "3,0.5,2.0"), 4, "3 values.*has 2"),
    "bare expression": (changed('"*(0w,0h),0c"', "*(0w,0h),0c"), 5, "double quotes"),
    "open quote": (changed('0c"', "0c"), 5, "closing quote"),
    "name too many": (changed("1 1 left", "1 1 left right"), 3, "counts of inputs"),
    "name too few": (changed("left bounded", "left"), None, r":6: .*not a whole layer"),
    "merge conflict": (changed("Clip", "<<<<<<< HEAD\nClip"), None, r":6: .*<<<<<<<"),
    "cut in mid-line": (GRAPH[: GRAPH.index("0.0\nEltwise")], None, "truncated"),
    "cut after a line": (GRAPH[: GRAPH.index("Flatten")], None, "truncated"),
    "huge weights": (changed("0=5 1=1 2=450", "0=5 1=1 2=45000000000"), 7, "32-bit"),
}


@pytest.mark.parametrize("case", FORGIVEN)
def test_a_plain_meaning_gives_the_clean_result(tmp_path, case):
    graph, warning = FORGIVEN[case]
    want = scores(opened(tmp_path))
    model = opened(tmp_path, graph)
    np.testing.assert_array_equal(scores(model), want)
    assert not errors(model.problems)
    assert len(model.problems) == (warning is not None)
    assert warning is None or re.search(warning, str(model.problems[0]))


@pytest.mark.parametrize("case", REFUSED)
def test_a_mistake_is_named_and_the_rest_still_opens(tmp_path, case):
    graph, index, message = REFUSED[case]
    model = opened(tmp_path, graph)
    error = errors(model.problems)[0]
    assert re.search(message, str(error))
    assert error.layer_index == index
    assert [layer.name for layer in model.layers[:3]] == ["image", "first", "copy"]
    made = set()
    for layer in model.layers:
        assert all(blob in made or blob not in model.producers for blob in layer.inputs)
        assert not made & set(layer.outputs)
        made.update(layer.outputs)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf\r\n", "empty"),
        (b"7767517\n8 9\n", "no layers"),
        (changed("7767517", "7767518").encode(), "magic"),
        (b"Dear reader,\n", '"Dear reader,"'),
        (b"\n\n<!doctype html>\n<p>7767517", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b"404: Not Found", "server"),
        (b"\x1f\x8b\x08\0\0\0", "archive"),
        (b"PK\x03\x04cut", "damaged zip"),
        (b"\x89PNG\r\n\x1a\n", "image"),
        (b'name: "net"\nlayer {', "Caffe"),
        (b"7767517\n1 1\npnnx.Input in 0 1 0 #0=(1,3)f32\n", r"\.ncnn\.param"),
        (WEIGHTS, "binary data"),
    ],
    ids=range(14),
)
def test_other_files_are_recognised_by_content(tmp_path, content, message):
    with pytest.raises(ModelError, match=message):
        opened(tmp_path, content)


def test_mixed_up_paths_are_explained(tmp_path):
    graph = save(tmp_path)
    with pytest.raises(ModelError, match="swapped"):
        load(tmp_path / "net.bin", graph)
    with pytest.raises(ModelError, match=r'Open "net\.param" instead'):
        load(tmp_path / "net.bin")
    assert load(tmp_path).path == graph
    with pytest.raises(ModelError, match="no such file"):
        load(tmp_path / "absent.param")


@pytest.mark.parametrize("name", ["net.param", "net.PARAM", "net.param.txt", "net.proto", "net"])
def test_the_weights_beside_a_graph_are_found(tmp_path, name):
    assert load(save(tmp_path, name=name)).weights_path == tmp_path / "net.bin"


@pytest.mark.parametrize(
    ("token", "pair"),
    [
        ("3=-7", (3, -7)),
        ("3=1e-2", (3, 0.01)),
        ("3=1,", (3, (1,))),
        ("-23303=0", (3, ())),
        ("-23300=2,1,2", (0, (1, 2))),
        ("6=max(0w,1)", (6, "max(0w,1)")),
        ('6="a b"', (6, "a b")),
        ("1=-inf", (1, -np.inf)),
    ],
)
def test_values(token, pair):
    assert parse_pair(token) == pair


@pytest.mark.parametrize("token", ["3=", "3=1,,2", "3=0x10", "3=1_000", "3=٣", "-1=2", "-23332=0", "6=" + "a" * 256])
def test_bad_values(token):
    with pytest.raises(LayerFault):
        parse_pair(token)


def test_a_mistake_on_every_line_is_counted(tmp_path):
    model = seeded(tmp_path, "Input in 0 1 0", *(f"Clip c 1 1 {n} {n + 1} 1=6" for n in range(50)))
    assert len(model.problems) == 6
    assert "45 more" in model.problems[-1].message


def test_limits(tmp_path, monkeypatch):
    with (tmp_path / "huge.param").open("wb") as file:
        file.write(GRAPH.encode() * 3)
        file.truncate(loading.MAX_GRAPH_BYTES + 1)
    with pytest.raises(ModelError, match="limit"):
        load(tmp_path / "huge.param")
    monkeypatch.setattr(text, "MAX_LAYERS", 7)
    with pytest.raises(ModelError, match="limit"):
        opened(tmp_path)


def test_a_chain_far_past_the_recursion_limit(tmp_path):
    model = opened(tmp_path, graph_of("Input in 0 1 0 0=4", *(f"ReLU r 1 1 {n} {n + 1}" for n in range(5000))), None)
    assert infer(model, declared_shapes(model)).shapes["5000"] == (4,)
    assert len(model.ancestors(model.outputs)) == 5001
