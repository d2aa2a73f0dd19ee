import os
import sys
import zipfile

import numpy as np
import pytest
from formats.tiny import GRAPH, WEIGHTS, errors, graph_of, opened, run, seeded
from troubled import open_model

from layerscope.engine.formats import convert
from layerscope.engine.formats.load import load
from layerscope.engine.formats.plugins import CustomLayer
from layerscope.engine.model.shapes import declared_shapes, infer
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.ops.base import LayerFault
from layerscope.engine.support.errors import InputError, ModelError

PLUGIN = """
from layerscope.engine.formats.plugins import CustomLayer

class Halves(CustomLayer):
    type = "my.Halves"
    tagged = ["gain"]

    def weight_shapes(self):
        return {"gain": (self.params[0],)}

    def output_shapes(self, x):
        return [(x[0] // 2,)] * 2

    def forward(self, x):
        return (x * self.weights["gain"]).reshape(2, -1)[0], x[len(x) // 2 :]
"""
HALVES = graph_of("Input x 0 1 x", "my.Halves h 1 2 x low high 0=4")
FOUR = np.arange(4, dtype=np.float32)


def test_a_plugin_file_adds_a_type_with_weights_and_is_loaded_only_on_request(tmp_path):
    (tmp_path / "net.py").write_text(PLUGIN)
    weights = bytes(4) + (FOUR + 5).tobytes()
    assert "unknown type" in errors(opened(tmp_path, HALVES, weights).problems)[0].message
    model = opened(tmp_path, HALVES, weights, plugins=[tmp_path / "net.py"])
    assert model.problems == ()
    assert infer(model, {"x": (4,)}).shapes["high"] == (2,)
    blobs = run(model, {"x": FOUR})
    assert (blobs["low"].tolist(), blobs["high"].tolist()) == ([0, 6], [2, 3])


def test_the_shortest_plugin_is_a_forward(tmp_path):
    class Double(CustomLayer):
        def forward(self, x):
            return 2 * x

    model = seeded(tmp_path, "Input x 0 1 x", "Double y 1 1 x y", plugins=[Double])
    assert run(model, {"x": FOUR})["y"].tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x: x[:1], "expects 4 .* but has 1"),
        (lambda self, x: x.fill(0), "read-only"),
        (lambda self, x: self.params[9], r"KeyError"),
    ],
)
def test_a_faulty_forward_is_the_layers_fault(tmp_path, forward, message):
    plugin = type("Faulty", (CustomLayer,), {"forward": forward})
    with pytest.raises(LayerFault, match=message):
        run(seeded(tmp_path, "Input x 0 1 x", "Faulty y 1 1 x y", plugins=[plugin]), {"x": FOUR})


def test_faulty_shapes_are_a_problem_with_the_plugins_line(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN.replace("x[0] // 2", "x[5]"))
    (problem,) = infer(opened(tmp_path, HALVES, None, plugins=[tmp_path / "mine.py"]), {"x": (4,)}).problems
    assert "IndexError at mine.py:12" in problem.message


@pytest.mark.parametrize(
    ("code", "message"), [("def (", "SyntaxError"), ("\nimport absent_module", r"mine\.py:2"), ("x = 1", "no subclass")]
)
def test_a_faulty_plugin_file(tmp_path, code, message):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(InputError, match=message):
        opened(tmp_path, plugins=[tmp_path / "mine.py"])


def archive(path, *names):
    with zipfile.ZipFile(path, "w") as file:
        for name in names:
            file.writestr(name, str(path))
    return path


def test_without_pnnx_the_way_to_get_it_is_given(tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "find_pnnx", lambda: None)
    (tmp_path / "net.onnx").write_bytes(b"\x08\x08\x12\x07pytorch")
    for path in (tmp_path / "net.onnx", archive(tmp_path / "net.pt", "net/data.pkl", "net/constants.pkl")):
        with pytest.raises(ModelError, match="pip install --no-deps pnnx"):
            load(path)
    with pytest.raises(ModelError, match="checkpoint"):
        load(archive(tmp_path / "net.pth", "net/data.pkl"))
    with pytest.raises(ModelError, match="Unpack"):
        load(archive(tmp_path / "net.zip", "net.param"))


PRELUDE = """
import io, sys
def open(name, mode):  # as the real one, it ends lines with LF on Windows too
    return io.open(name, mode, newline=None if "b" in mode else "")
"""


@pytest.fixture
def pnnx(tmp_path_factory, monkeypatch):
    """Stands a Python script in for the converter."""
    program = starter = tmp_path_factory.mktemp("pnnx") / "pnnx"
    if os.name == "nt":  # a batch file is read in an old code page, which may lack the letters of Python's path
        monkeypatch.setenv("PNNX_PYTHON", sys.executable)
        (starter := program.with_suffix(".cmd")).write_text('@"%PNNX_PYTHON%" "%~dp0pnnx" %*')
    monkeypatch.setattr(convert, "find_pnnx", lambda: starter)

    def install(code):
        program.write_text(f"#!{sys.executable}\n{PRELUDE}{code}", "utf-8")
        program.chmod(0o755)

    return install


def test_a_model_is_converted_once_and_away_from_its_folder(tmp_path, pnnx):
    pnnx(
        "options = dict(word.split('=') for word in sys.argv[2:])\n"
        "print('#### pass_level1', file=sys.stderr)\n"
        f"open(options['ncnnparam'], 'w').write({GRAPH!r})\n"
        f"open(options['ncnnbin'], 'wb').write({WEIGHTS!r})"
    )
    path, said = archive(tmp_path / "my net.pt", "net/data.pkl", "net/constants.pkl"), []
    model = load(path, progress=said.append)
    assert (len(model.layers), model.problems, model.path.name) == (8, (), "my net.ncnn.param")
    assert load(path, progress=said.append).path == model.path
    assert said == ["Converting my net.pt with pnnx", "pnnx: pass_level1"]
    assert list(tmp_path.iterdir()) == [path]


def test_external_weights_and_exported_shapes_come_along(tmp_path, pnnx):
    files = {
        "converted.param": graph_of("Input in0 0 1 in0", "MemoryData y 0 1 y 0=4"),
        "pnnx.param": "pnnx.Input in0 0 1 0 #0=(1,3,8,9)f32",
        "ncnn.py": 'ex.input("in0", ncnn.Mat(in0.numpy(), batch_index=0).clone())',
    }
    pnnx(
        "import os\nos.rename(sys.argv[1] + '.data', 'converted.bin')\n"
        f"for n, t in {files}.items(): open(n, 'w').write(t)"
    )
    path = tmp_path / "net.onnx"
    path.write_bytes(b"\x08\x08\x12\x01x\x0a\x08location\x12\x0dold.onnx.datamore")
    for values in (FOUR, -FOUR):
        (tmp_path / "old.onnx.data").write_bytes(values.tobytes())
        np.testing.assert_array_equal(load(path).layers[1].blocks[0].read(), values)
    assert declared_shapes(load(path)) == {"in0": (3, 8, 9)}
    path.write_bytes(path.read_bytes().replace(b"old", b"../"))
    with pytest.raises(ModelError, match="single file"):
        load(path)


@pytest.mark.parametrize("failure", ["sys.exit('unsupported opset')", "print('FATAL ERROR unsupported opset')"])
def test_a_failed_conversion_quotes_the_converter(tmp_path, pnnx, failure):
    pnnx(f"open('converted.param', 'w'), open('converted.bin', 'w')\n{failure}")
    with pytest.raises(ModelError, match="unsupported opset"):
        load(archive(tmp_path / "net.pt", "net/data.pkl", "net/constants.pkl"))


@pytest.mark.parametrize(
    ("declares", "refuses", "tried", "warnings"),
    [
        ("", None, ["", "[1,3,6,10]f32"], 0),
        (" 0=8 1=8 2=3", None, [""], 0),
        ("", "", ["", "[1,3,6,10]f32"], 0),
        ("", "[1,3,6,10]f32", ["", "[1,3,6,10]f32"], 1),
    ],
    ids=["no shape of its own", "a shape of its own", "fails without", "fails with"],
)
@pytest.mark.parametrize("shape", [(3, 6, 10), (1, 3, 6, 10)])
def test_a_given_shape_reaches_the_converter(tmp_path, pnnx, shape, declares, refuses, tried, warnings):
    log, graph = tmp_path / "log", graph_of(f"Input in0 0 1 in0{declares}", "ReLU r 1 1 in0 y")
    pnnx(
        "shapes = dict(word.split('=') for word in sys.argv[2:]).get('inputshape', '')\n"
        f"print(shapes, file=open({str(log)!r}, 'a'), flush=True)\n"
        f"open('converted.param', 'w').write({graph!r}), open('converted.bin', 'w')\n"
        f"sys.exit(shapes == {refuses!r})"
    )
    path = archive(tmp_path / "net.pt", "net/data.pkl", "net/constants.pkl", f"net/{tmp_path.name}")
    model = open_model(Spec(str(path), inputs=(InputSpec(shape=shape),)))
    assert (log.read_text().splitlines(), len(model.problems)) == (tried, warnings)


def test_an_input_is_converted_in_the_type_that_the_file_records(tmp_path, pnnx):
    graph = graph_of("Input in0 0 1 in0", "ReLU r 1 1 in0 y")
    pnnx(
        "if 'inputshape=[1,5]i32' not in sys.argv: sys.exit('input_shapes[0] expect [1,?]i32 but got [1,5]f32')\n"
        f"open('converted.param', 'w').write({graph!r}), open('converted.bin', 'w')"
    )
    path = archive(tmp_path / "ids.pt", "net/data.pkl", "net/constants.pkl", "net/ids")
    assert open_model(Spec(str(path), inputs=(InputSpec(shape=(5,)),))).problems == ()
