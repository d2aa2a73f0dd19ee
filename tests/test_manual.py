"""The manual's examples run, its links lead somewhere, and it lists what the code offers."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
from graphs import conv, graph, noise, source, write_graph
from PIL import Image

import layerscope
from layerscope.app.cli import arguments
from layerscope.engine.config import OPTIONS
from layerscope.engine.results.run import COLUMNS

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def text(page):
    return PAGES[page].read_text("utf-8")


def examples(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text(page))


def write_original(model, path):
    original = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> net (float[1,3,8,8] x) => (float[1,4,8,8] y)'
        "{ t = Conv <pads = [1,1,1,1]> (x, weight, bias)  y = Relu(t) }"
    )
    original.graph.initializer.extend(onnx.numpy_helper.from_array(x.read(), x.name) for x in model.layers[1].blocks)
    onnx.save(original, path)


@pytest.mark.skipif(os.name == "nt", reason="the examples are for a POSIX shell")
@pytest.mark.parametrize("page", ["command-line.md", "tutorial.md", "findings.md", "improving.md", "conversion.md"])
def test_the_examples_run(page, tmp_path, replay):
    write_graph(tmp_path / "net.param", source((3, 8, 8)), conv("conv7", "x", 3, 4), "ReLU relu7 conv7>y")
    write_original(layerscope.load(tmp_path / "net.param"), tmp_path / "original.onnx")
    for name in ("a.png", "b.png"):
        Image.new("RGB", (8, 8), (40, 90, 200)).save(tmp_path / name)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = "".join(examples(page, "sh")).replace("--budget 60", "--budget 2")
    script = script.replace("--max-slowdown 1.1", "--max-slowdown 1000000")  # whatever else the machine is doing
    commands = [["sh", "-ec", script], *([sys.executable, "-c", code] for code in examples(page, "python"))]
    assert "layerscope" in script
    for command in commands:
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    for flags in (arguments.parse(shlex.split(line)[1:]) for line in re.findall("(?m)^layerscope fix .*", script)):
        with chdir(tmp_path):
            replay(replace(arguments.spec_of(flags), path=flags.out), flags.config, flags.max_error)


def test_the_custom_layer_example_runs(tmp_path):
    (tmp_path / "warp.py").write_text(examples("models.md", "python")[0])
    model = graph(
        tmp_path, source((3, 4, 4)), source((2, 4, 4), "flow"), "rife.Warp w x,flow>y", plugins=[tmp_path / "warp.py"]
    )
    x = noise((3, 4, 4))
    assert (layerscope.prepare(model).run({"x": x, "flow": 0 * x[:2]})["y"] == x).all()


@pytest.mark.parametrize("page", PAGES)
def test_every_command_line_parses(page):
    lines = [line for code in examples(page, "sh") for line in code.replace("\\\n", " ").splitlines()]
    for words in (shlex.split(line, comments=True) for line in lines):
        if words and Path(words[0]).name == "layerscope":
            assert arguments.parse(words[1:]).command


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", text(page)):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)$", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings]


def test_every_page_key_value_and_column_is_listed():
    assert [page for page in PAGES if page != "README.md" and f"docs/{page}" not in text("README.md")] == []
    for key, option in OPTIONS.items():
        assert f"| `{key}` | {', '.join(f'`{value}`' for value in option.values)}" in text("options.md")
    assert [key for key in COLUMNS if f"`{key}`" not in text("measurements.md")] == []
