"""The manual's commands run, its links lead somewhere, and it lists what the code offers."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from devices.conftest import sshd  # noqa: F401
from graphs import conv, graph, noise, source, with_weights, write_graph
from phones import ARM64, archive, elf
from PIL import Image
from systems import WINDOWS

import layerscope
from layerscope.app.cli import arguments
from layerscope.engine.config import OPTIONS
from layerscope.engine.results.metrics import METRICS
from layerscope.engine.results.run import COLUMNS
from layerscope.engine.runners.ncnn.android import build

ROOT = Path(__file__).parent.parent
PAGES = [path.relative_to(ROOT).as_posix() for path in sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/**/*.md")])]
JOBS = (
    "compare-options find-what-is-slow cure-fp16 profile-on-a-phone check-a-conversion smaller-and-faster guard-in-ci"
)
GUIDES = [f"docs/{job}.md" for job in JOBS.split()]
TRANSLATED = {"README.zh-CN.md": "README.md", "docs/cure-fp16.zh-CN.md": "docs/cure-fp16.md"}
# The budgets keep the test short, and the ratio keeps the machine's load out of it.
EASED = {
    "layerscope tune": "layerscope tune --budget 1",
    "layerscope sweep": "layerscope sweep --budget 1",
    "--max-slowdown 1.2": "--max-slowdown 1000000",
}


def text(page):
    return (ROOT / page).read_text("utf-8")


def examples(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text(page))


def commands(page):
    """The words of each line of shell, and of each whole command in a table."""
    script = "".join(examples(page, "sh")).replace("\\\n", " ")
    lines = script.splitlines() + re.findall(r"\| `(layerscope \w+ net\.param[^`]*)` \|", text(page))
    for old, new in EASED.items():
        lines = [line.replace(old, new) for line in lines]
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def write_original(model, path):
    original = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> net (float[1,3,8,8] x) => (float[1,4,8,8] y)'
        "{ t = Conv <pads = [1,1,1,1]> (x, weight, bias)  y = Relu(t) }"
    )
    original.graph.initializer.extend(onnx.numpy_helper.from_array(x.read(), x.name) for x in model.layers[1].blocks)
    onnx.save(original, path)


@pytest.fixture
def belongings(tmp_path):
    """The files that the pages expect their reader to have, in the current folder."""
    with_weights(write_graph(tmp_path / "net.param", source((3, 8, 8)), conv("conv7", "x", 3, 4), "ReLU relu7 conv7>y"))
    write_original(layerscope.load(tmp_path / "net.param"), tmp_path / "original.onnx")
    (tmp_path / "photos").mkdir()
    for number, name in enumerate(["photo.jpg", *(f"photos/{letter}.jpg" for letter in "abcd")]):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)).save(tmp_path / name)
    layerscope.read_image(tmp_path / "photo.jpg", (3, 8, 8), norm=[1 / 255], bgr=True).tofile(tmp_path / "app.raw")
    (tmp_path / "phone.txt").write_text("Convolution   conv7   0.42ms   |  [ 8, 8, 3 *1] -> [ 8, 8, 1 *4]\n")
    archive(tmp_path / "app.apk", {"lib/arm64-v8a/libncnn.so": elf(ARM64)})
    with chdir(tmp_path):
        yield


@pytest.fixture
def own_devices(phone, sshd, arm_python, monkeypatch, tmp_path):  # noqa: F811
    """`on=adb` reaches the emulated Arm processor through a stand-in for adb, and `on=ssh:pi@board` this machine."""
    monkeypatch.setenv("PATH", f"{sshd.folder}/bin:{os.environ['PATH']}")
    monkeypatch.setitem(EASED, "pi@board", "board")
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    agent = (phone.folder / "agent").read_text().replace(sys.executable, str(arm_python))
    build.agent_for(build.ABIS[0]).write_text(agent)
    output_of(["devices", "--library", "app.apk"])


def output_of(words):
    done = subprocess.run([sys.executable, "-m", "layerscope", *words], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, (words, done.stdout, done.stderr)
    return done.stdout


@pytest.mark.parametrize("page", [*GUIDES, "README.md", "docs/reference/command-line.md"])
def test_the_commands_run_and_print_what_the_page_quotes(page, belongings, replay, request):
    lines = commands(page)
    if WINDOWS:  # the devices' stand-ins need a POSIX shell, and the rest of the page must still run
        lines = [words for words in lines if ",on=" not in " ".join(words)]
    elif any("on=adb" in word for words in lines for word in words):
        request.getfixturevalue("own_devices")
        lines = commands(page)  # now with the stand-in's name for the board
    assert any(words[0] == "layerscope" for words in lines)
    printed = ""
    for program, *words in lines:
        if "pip" in [program, *words]:  # the tests' own environment must have what the reader installs
            assert all(distribution(name) for name in words[words.index("install") + 1 :] if name[0] != "-")
        elif program != "make":
            assert program == "layerscope"
            printed += output_of(words)
            if words[0] == "fix" and ",on=" not in (flags := arguments.parse(words)).config:
                replay(replace(arguments.spec_of(flags), path=flags.out), flags.config, flags.max_error)
    assert [quote for quote in quotes(page) if quote not in " ".join(printed.split())] == []


def quotes(page):
    return re.findall(r"(?m)^> ([ -~]+)$", text(page))


@pytest.mark.parametrize(("page", "original"), TRANSLATED.items())
def test_a_translation_has_the_commands_quotes_and_figures_of_its_original(page, original):
    assert (commands(page), quotes(page)) == (commands(original), quotes(original))
    assert re.findall(r"[\d.]+×", text(page)) == re.findall(r"[\d.]+×", text(original))
    assert "本页由模型" in text(page)


def test_the_python_examples_call_every_function_and_get_what_the_page_says(belongings, brief_timing):
    script = "".join(examples("docs/reference/python.md", "python")[:-1])
    functions = [name for name in layerscope.__all__ if name.islower()]
    assert [name for name in functions if f"layerscope.{name}(" not in script] == []
    names = {}
    exec(script.replace("budget_s=10", "budget_s=1"), names)
    got = SimpleNamespace(**names)
    assert (got.image.dtype, got.image.shape) == (np.float32, (3, 224, 224))
    assert {name: array.dtype for name, array in got.outputs.items()} == {"y": np.float32}
    assert (got.report.reached, [run.config for run in got.report.runs]) == (True, ["cpu", "cpu,precision=fp16s"])
    assert [step.layer for step in got.layers] == [layer.name for layer in got.model.layers]
    assert "conv7" in [row["layer"] for row in got.rows]
    assert type(got.best) is dict
    assert got.best.keys() - {"time"} == {"memory", "error"}  # a busy machine's times have no winner
    for outcome in (got.fast, got.small, got.lean, got.cured):
        assert (outcome.reached, type(outcome.model), type(outcome.metrics)) == (True, layerscope.Model, dict)
        assert outcome.error <= 0.05
    assert layerscope.load("cured.param").outputs == got.model.outputs


def test_the_plugin_example_runs(tmp_path):
    (tmp_path / "warp.py").write_text(examples("docs/reference/python.md", "python")[-1])
    model = graph(
        tmp_path, source((3, 4, 4)), source((2, 4, 4), "flow"), "rife.Warp w x,flow>y", plugins=[tmp_path / "warp.py"]
    )
    x = noise((3, 4, 4))
    assert (layerscope.prepare(model).run({"x": x, "flow": 0 * x[:2]})["y"] == x).all()


def links(page):
    """Each one's file and anchor."""
    found = re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", text(page))
    return [((ROOT / page).parent.joinpath(target or Path(page).name).resolve(), anchor) for target, anchor in found]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)$", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings]


def test_every_page_is_in_an_index_and_every_guide_has_a_picture():
    indexes = ["README.md", "README.zh-CN.md", "docs/internals/README.md"]
    listed = {path for index in indexes for path, _ in links(index)}
    assert [page for page in PAGES if (ROOT / page).resolve() not in listed] == []
    assert [page for page in GUIDES if not any(path.suffix == ".png" for path, _ in links(page))] == []


def test_the_users_pages_stay_short():
    english = [page for page in PAGES if "/internals/" not in page and page not in TRANSLATED]
    assert sum(len(text(page).split()) for page in english) < 12_000


def test_every_key_value_column_metric_and_public_name_is_listed():
    for key, option in OPTIONS.items():
        values = ", ".join(f"`{value}`" for value in option.values)
        assert f"| `{key}` | {values}" in text("docs/reference/options.md")
    for page, names in {"reports": COLUMNS, "inputs": METRICS, "python": layerscope.__all__}.items():
        assert [name for name in names if not re.search(rf"[`.]{name}\b", text(f"docs/reference/{page}.md"))] == []


def test_the_system_packages_are_those_that_make_installs():
    listed = next(words for words in commands("docs/install.md") if "apt-get" in words)[4:]
    script = text("scripts/system-packages")
    assert listed == " ".join(re.findall(r'(?m)^(?:qt|vulkan)="([^"]+)"', script)).split()
