"""The optimizer drops nothing unasked, lists all that it changes, and refuses a faulty model at once."""

import pytest
from formats.test_text import FORGIVEN
from formats.tiny import GRAPH, WEIGHTS, changed, opened
from graphs import conv, source, write_graph

from layerscope.engine.formats.load import load
from layerscope.engine.formats.write import write_model
from layerscope.engine.improve.optimizer import optimized, repaired
from layerscope.engine.model.checks import check_request
from layerscope.engine.support.errors import ModelError

SHAPE = (4, 6, 8)
MERGEABLE = conv("c", "x", 4, 4), "ReLU y c>y"
METADATA = 'SherpaMetaData meta > 0=2 1=0.5 -23302=2,3,4 3="two words"'


def model_of(folder, *lines):
    return load(write_graph(folder / "net.param", source(SHAPE), *lines))


def rewritten(model, blobs=()):
    """The model as it is read back from its new files, and the changes."""
    first = repaired(model, blobs)
    second = optimized(first.model, {}, blobs)
    return load(write_model(second.model, model.path.with_name("new.param"))[0]), first.changes + second.changes


def files(model):
    return model.path.read_bytes(), model.weights_path.read_bytes()


@pytest.mark.parametrize("blobs", [(), ("y",)])
@pytest.mark.parametrize("line", [METADATA, "Input spare >spare"])
def test_settings_and_unread_inputs_stay_even_in_a_cut(tmp_path, line, blobs):
    model = model_of(tmp_path, line, *MERGEABLE, "TanH z y>z")
    kept, old = rewritten(model, blobs)[0].layers[1], model.layers[1]
    assert (kept.type, kept.name, kept.outputs, kept.params) == (old.type, old.name, old.outputs, old.params)


@pytest.mark.parametrize(
    "lines",
    [
        ["MemoryData anchors >anchors 0=6"],
        ["MemoryData m >m 0=6", "TanH anchors m>anchors"],
        ["Input like >like 0=2", 'Reshape r y,like>r 6="1w,-1"', "Flatten f r>f"],
    ],
)
def test_every_input_and_output_keeps_its_name(tmp_path, lines):
    model = model_of(tmp_path, *MERGEABLE, *lines)
    new = rewritten(model)[0]
    assert new.inputs == model.inputs
    assert set(new.outputs) >= set(model.outputs)


@pytest.mark.parametrize("type", ["Noop", "Mystery"])
def test_a_layer_without_outputs_stays(tmp_path, type):
    new = rewritten(model_of(tmp_path, *MERGEABLE, "TanH t x>t", f"{type} end t>"))[0]
    assert [layer.type for layer in new.layers] == ["Input", "Split", "Convolution", "TanH", type]


def test_an_unknown_layer_that_may_own_weights_is_not_written_without_them(tmp_path):
    graph = changed("8 9\n", "9 9\n") + "Table table 0 0 0=2\n"
    assert rewritten(opened(tmp_path, graph))[0].layers[-1].type == "Table"
    with pytest.raises(ModelError, match='size of the weights of Table "table" is not known'):
        repaired(opened(tmp_path, graph, WEIGHTS + bytes(8)))


def test_an_unknown_layer_is_not_written_without_a_parameter(tmp_path):
    with pytest.raises(ModelError, match="1x"):
        repaired(model_of(tmp_path, "SherpaMetaData meta > 0=1x", *MERGEABLE))


PLAIN = changed("8 9", "7 8", changed('Reshape rows 1 1 blended flat 6="*(0w,0h),0c"\n', ""))
PLAIN = changed("1 1 flat", "1 1 blended", PLAIN)


@pytest.mark.parametrize(
    "graph",
    [
        PLAIN,
        changed("40.0", "4.000000e+01", PLAIN),
        changed("7 8", "7 80", PLAIN),
        changed("-23301=2,0.5,2.0", "1=0.5,2.0", PLAIN),
        changed("7 8", "8 9", PLAIN) + "BinaryOp square 2 1 scores scores y 0=2\n",
    ],
)
def test_without_changes_the_files_are_equal(tmp_path, graph):
    model = opened(tmp_path, graph)
    new, changes = rewritten(model)
    assert not changes
    assert files(new) == files(model)


@pytest.mark.parametrize("case", [name for name, (_, warning) in FORGIVEN.items() if warning])
def test_each_slip_is_listed_and_mended(tmp_path, case):
    result = repaired(opened(tmp_path, FORGIVEN[case][0]))
    assert result.changes
    assert not result.model.source
    assert not load(write_model(result.model, tmp_path / "new.param")[0]).problems


@pytest.mark.parametrize(
    ("graph", "weights", "blobs", "word"),
    [
        (changed("8 9", "3 9"), WEIGHTS, (), "header"),
        ("# mine\n" + GRAPH, WEIGHTS, (), "comments"),
        (changed("0=3 ", "0=3.0 "), WEIGHTS, (), "respelt"),
        (changed("40.0", "40.f"), WEIGHTS, (), "respelt"),
        (changed("1=40.0", "1=40.0 -23330=4,3,6,5,3"), WEIGHTS, (), "hints"),
        (changed("8 9", "8 10", changed("1 1 left bounded", "1 2 left bounded stray")), WEIGHTS, (), "ignore"),
        (FORGIVEN["no Split"][0], WEIGHTS, (), "missing Split"),
        (GRAPH, WEIGHTS + bytes(8), (), "no layer reads"),
        (GRAPH, WEIGHTS, ("vector",), "do not need"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_change_is_listed_as_what_it_is(tmp_path, graph, weights, blobs, word):
    (sentence,) = repaired(opened(tmp_path, graph, weights), blobs).changes
    assert word in sentence


def test_dropped_splits_and_constants_are_listed(tmp_path):
    lines = "Split s x>a,b", "Split t a>c,d", "MemoryData m >m 0=1", "BinaryOp e b,m>e 0=4", "Concat y c,d,e>y"
    changes = rewritten(model_of(tmp_path, *lines))[1]
    assert changes["A needless Split was dropped"] == 1
    assert changes["A layer that nothing reads any more was dropped"] == 1


def test_the_names_of_a_wide_split_stay_short(tmp_path):
    model = model_of(tmp_path, *MERGEABLE, "Split s y>" + ",".join(f"y{n}" for n in range(400)))
    assert not rewritten(model)[0].problems


def residual_blocks(count):
    for n in range(count):
        yield from (f"Split s{n} x{n}>a{n},b{n}", f"ReLU r{n} a{n}>c{n}", f"BinaryOp p{n} c{n},b{n}>x{n + 1}")


@pytest.mark.parametrize(
    "lines",
    [
        [conv("x0", "x", 3, 4)],
        ["Mystery m x>x0"],
        ["Mystery m x>t", "BinaryOp a t,t>u", "BinaryOp b t,u>x0"],
        ["Split s x,x>x0,t"],
        ["TanH t nowhere>x0"],
        ["Convolution c x>x0 0=4 1=3 6=5"],
        ["Concat c x,nowhere,x,x>x0"],
        ["Reduction r x>x0 1=0 -23303=1,0"],
    ],
    ids=lambda lines: lines[0],
)
def test_a_faulty_model_gets_the_error_that_a_run_gives(tmp_path, lines):
    model = model_of(tmp_path, *lines, *residual_blocks(60))
    with pytest.raises(ModelError) as expected:
        check_request(model, {}, ())
    for rewrite in (rewritten, lambda model: optimized(model, {})):
        with pytest.raises(ModelError) as found:
            rewrite(model)
        assert [x.message for x in found.value.problems] == [x.message for x in expected.value.problems]


@pytest.mark.parametrize("line", ["Split s >", "Split s x,x>", "TanH t nowhere>"])
def test_a_faulty_layer_that_never_runs_stops_writing_but_no_dry_run(tmp_path, line):
    model = model_of(tmp_path, *MERGEABLE, line)
    assert not optimized(model, {}).places[2]
    with pytest.raises(ModelError):
        repaired(model)
