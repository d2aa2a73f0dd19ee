import struct
from dataclasses import replace

import ncnn
import numpy as np
import pytest
from formats.test_text import FORGIVEN
from formats.tiny import GRAPH, WEIGHTS, X, changed, errors, opened, run, scores, seeded
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from layerscope.engine.formats.binary import TYPES, format_binary, parse_binary
from layerscope.engine.formats.edit import edited, masked_source
from layerscope.engine.formats.load import load
from layerscope.engine.formats.records import Notes, Record
from layerscope.engine.formats.text import parse_text
from layerscope.engine.formats.write import format_text, write_model
from layerscope.engine.model.graph import Encoding
from layerscope.engine.model.shapes import declared_shapes, infer
from layerscope.engine.ops import OPS
from layerscope.engine.support.errors import InputError, ModelError

QUICK = settings(
    max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
INTEGERS = st.integers(-(2**31), 2**31 - 1)
FLOATS = st.floats(width=32, allow_nan=False, allow_infinity=False)
STRINGS = st.text(st.characters(min_codepoint=32, max_codepoint=126, exclude_characters='"'), max_size=12)
NAMES = st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=6)
WHOLE_VALUES = INTEGERS | STRINGS | st.lists(INTEGERS, max_size=4).map(tuple)
VALUES = WHOLE_VALUES | FLOATS | st.lists(FLOATS, max_size=4).map(tuple)


@st.composite
def graphs(draw, values):
    records, blobs = [], []
    for index in range(draw(st.integers(1, 4))):
        inputs = draw(st.lists(st.sampled_from(blobs), max_size=3)) if blobs else []
        outputs = [str(len(blobs) + n) for n in range(draw(st.integers(1, 3)))]
        params = draw(st.dictionaries(st.integers(0, 31), values, max_size=4))
        records.append(Record(index, draw(st.sampled_from(list(TYPES.values()))), draw(NAMES), inputs, outputs, params))
        blobs += outputs
    return records


def in_single_precision(value):
    if isinstance(value, tuple):
        return tuple(map(in_single_precision, value))
    return struct.pack("<f", value) if isinstance(value, float) else value


def essence(records):
    return [(r.type, r.inputs, r.outputs, {id: in_single_precision(v) for id, v in r.params.items()}) for r in records]


@QUICK
@given(graphs(VALUES))
def test_a_text_graph_reads_back(records):
    notes = Notes("net.param")
    read = parse_text(format_text(records).encode(), notes).records
    assert essence(read) == essence(records)
    assert [record.name for record in read] == [record.name for record in records]
    assert notes.problems() == []


@QUICK
@given(graphs(WHOLE_VALUES))
def test_a_binary_graph_reads_back(records):
    assert essence(parse_binary(format_binary(records), {}, Notes("net.param.bin")).records) == essence(records)


@QUICK
@given(st.lists(st.floats(width=32), min_size=1, max_size=9), st.sampled_from(["fp32", "fp16", "bf16"]))
def test_weights_read_back_as_the_nearest_value(tmp_path_factory, numbers, encoding):
    folder, values = tmp_path_factory.mktemp("weights"), np.array(numbers, np.float32)
    graph = f"7767517\n2 2\nMemoryData a 0 1 a 0={len(values)} 21=0\nMemoryData b 0 1 b 0=1\n"
    model = opened(folder, graph, bytes(4) + values.tobytes() + struct.pack("<f", 0.1))
    copy = load(write_model(model, folder / "copy.param", encoding=Encoding(encoding))[0])
    got, after = (layer.blocks[0].read() for layer in copy.layers)
    assert (copy.problems, after[0]) == ((), np.float32(0.1))
    if encoding == "bf16":
        in_range = ~(np.isfinite(values) & (np.abs(values) > 3.38e38))
        np.testing.assert_allclose(got[in_range], values[in_range], rtol=2**-8, atol=2**-134)
    else:
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(got, values.astype("f2" if encoding == "fp16" else "f4"))


def ncnn_scores(graph, weights):
    net = ncnn.Net()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    is_binary = graph.suffix == ".bin"
    assert (net.load_param_bin if is_binary else net.load_param)(str(graph)) == 0
    assert net.load_model(str(weights)) == 0
    with net.create_extractor() as extractor:
        extractor.input(0, ncnn.Mat(X).clone())
        status, result = extractor.extract(net.output_indexes()[0])
        assert status == 0
        return np.array(result)


@pytest.mark.parametrize("name", ["copy.param", "copy.param.bin"])
@pytest.mark.parametrize("case", ["no Split", "float for integer", "infinity", "mixed array", "UTF-16", "odd names"])
def test_ncnn_runs_what_is_written_even_where_it_would_misread_the_original(tmp_path, name, case):
    model = opened(tmp_path, FORGIVEN[case][0], None)
    files = write_model(model, tmp_path / name)
    copy = load(files[0])
    assert copy.problems == ()
    np.testing.assert_array_equal(scores(copy), scores(model))
    np.testing.assert_allclose(ncnn_scores(*files), scores(model), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("encoding", [Encoding.FP16, Encoding.BF16])
def test_ncnn_reads_compressed_weights_as_we_do(tmp_path, encoding):
    files = write_model(opened(tmp_path), tmp_path / "copy.param", encoding=encoding)
    copy = load(files[0])
    np.testing.assert_allclose(ncnn_scores(*files), scores(copy), rtol=1e-4, atol=1e-4)
    assert write_model(copy, tmp_path / "again.param")[1].read_bytes() == files[1].read_bytes()


def test_a_range_of_layers_is_a_model_of_its_own(tmp_path):
    model = opened(tmp_path).with_masks({4: 3})
    shapes, blobs = infer(model, declared_shapes(model)).shapes, run(model, {"image": X})
    part = load(write_model(model, tmp_path / "part.param", model.layers[4:], shapes)[0])
    assert declared_shapes(part) == {"bounded": (3, 5, 6), "right": (3, 5, 6)}
    assert part.producers["blended"].mask == 3
    np.testing.assert_array_equal(run(part, {blob: blobs[blob] for blob in part.inputs})["scores"], blobs["scores"])


def test_a_model_can_be_written_over_itself(tmp_path):
    model = opened(tmp_path)
    assert write_model(model, model.path)[1].read_bytes() == WEIGHTS


def test_a_failed_write_leaves_both_files(tmp_path):
    model = opened(tmp_path)
    files = write_model(model, tmp_path / "copy.param")
    before = [file.read_bytes() for file in files]
    model.weights_path.unlink()
    with pytest.raises(ModelError):
        write_model(model, files[0], model.layers[:2])
    with pytest.raises(ModelError, match="Mystery"):
        write_model(opened(tmp_path, changed("Clip", "Mystery")), files[0])
    assert [file.read_bytes() for file in files] == before


@pytest.mark.parametrize("case", FORGIVEN)
def test_an_edit_adds_its_bytes_and_changes_no_others(tmp_path, case):
    model = opened(tmp_path, FORGIVEN[case][0])
    everywhere = range(len(model.layers))
    (tmp_path / "masked.param").write_bytes(masked_source(model.with_masks(dict.fromkeys(everywhere, 3))))
    masked = load(tmp_path / "masked.param", model.weights_path)
    assert [layer.params for layer in masked.layers] == [layer.params | {31: 3} for layer in model.layers]
    assert masked_source(masked.with_masks(dict.fromkeys(everywhere, 0))) == model.source


def test_an_edit_replaces_values_in_place(tmp_path):
    graph = changed("0=-0.25 1=40.0\n", "1=3.0\t0=-0.25  1=40.0 # 1=2.0 \r\n")
    result = edited(opened(tmp_path, graph), {3: {1: 6.0, 31: 1}, 4: {1: (1.0, 0.5)}})
    want = changed("1=3.0\t0=-0.25  1=40.0 #", "1=6.0\t0=-0.25 31=1 #", graph).replace("2,0.5,2.0", "2,1.0,0.5")
    assert result == want.encode()


@QUICK
@given(st.integers(0, 7), st.dictionaries(st.integers(0, 31), st.none() | VALUES, max_size=3))
def test_any_edit_reads_back(tmp_path_factory, index, changes):
    model = opened(tmp_path_factory.mktemp("edit"))
    want = parse_text(model.source, Notes("net.param")).records
    params = {id: value for id, value in (want[index].params | changes).items() if value is not None}
    want[index] = replace(want[index], params=params)
    result = edited(model, {index: changes})
    assert essence(parse_text(result, Notes("net.param")).records) == essence(want)
    assert sum(a != b for a, b in zip(result.decode().split("\n"), GRAPH.split("\n"), strict=True)) <= 1


def test_an_edit_that_would_garble_a_line_is_refused(tmp_path):
    with pytest.raises(InputError, match="tidied"):
        edited(opened(tmp_path, FORGIVEN["blanks in pairs"][0]), {4: {1: None}})


def test_a_binary_graph_is_edited_too(tmp_path):
    model = load(write_model(opened(tmp_path), tmp_path / "net.param.bin")[0])
    model.path.write_bytes(edited(model, {1: {31: 3}, 3: {1: 6.0}}))
    copy = load(model.path)
    assert (copy.layers[1].mask, copy.layers[3].params) == (3, {0: -0.25, 1: 6.0})
    assert edited(copy, {1: {31: None}, 3: {1: 40.0}}) == model.source


def test_a_truncated_binary_graph_keeps_its_whole_layers(tmp_path):
    path = write_model(opened(tmp_path), tmp_path / "net.param.bin")[0]
    last = load(path).layers[-1]
    path.write_bytes(path.read_bytes()[:-6])
    model = load(path)
    (error,) = errors(model.problems)
    assert (len(model.layers), error.offset, error.layer_index) == (7, last.offset, None)
    assert "truncated" in error.message


def test_every_numbered_type_is_known():
    assert len(TYPES) == 110
    assert set(TYPES.values()) <= set(OPS)


def test_masks_change_only_the_copy(tmp_path):
    model = seeded(tmp_path, "Input x 0 1 x", "ReLU a 1 1 x a 31=16", "ReLU b 1 1 a b")
    assert [layer.mask for layer in model.with_masks({1: 0, 2: 3}).layers] == [0, 0, 3]
    assert [layer.mask for layer in model.layers] == [0, 16, 0]
