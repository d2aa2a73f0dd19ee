import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import asking
import numpy as np
import pytest
from graphs import conv, noise, source, with_weights, write_graph
from PIL import Image
from systems import WINDOWS, split_command

import layerscope
from layerscope.app.cli import arguments, runs
from layerscope.app.cli.main import main
from layerscope.engine.improve.masking import MaskSearch
from layerscope.engine.model.spec import Spec
from layerscope.engine.results.run import Kind, ModelInfo, Run, Step
from layerscope.engine.study import describe as describing
from layerscope.engine.support import process

SPEC_FLAGS = "--weights --plugin --input --shape --mean --norm --bgr --bgr-for --seed --blob --mask"
SPEC_FLAGS += " --fit --antialias --task --decoder --range"
PROMISED_FLAGS = {
    "open": f"{SPEC_FLAGS} --sample",
    "devices": "--add --remove --library --ncnn",
    "info": f"{SPEC_FLAGS} --json -c --config",
    "diff": "--json --plugin",
    "run": f"{SPEC_FLAGS} -c --config --out",
    "profile": f"{SPEC_FLAGS} -c --config --baseline --max-error --runs --import-log --all --all-probes "
    "--csv --matrix --json --trace --html --against --max-slowdown --require --pictures",
    "sweep": f"{SPEC_FLAGS} -c --config --baseline --max-error --budget --smaller --csv --matrix --require",
    "fix": f"{SPEC_FLAGS} -c --config --baseline --max-error --out --require",
    "tune": f"{SPEC_FLAGS} -c --config --max-error --out --require --smaller --budget",
    "optimize": f"{SPEC_FLAGS} -c --config --max-error --out --weights-as",
    "quantize": f"{SPEC_FLAGS} -c --config --max-error --out --require --table --write-table",
    "case": f"{SPEC_FLAGS} -c --config --baseline --layer --to --out",
    "sample": "--out",
}


@pytest.fixture
def command(capfd, tmp_path, monkeypatch, brief_timing):
    """Runs a command line in `tmp_path`, with the worker's tasks in this process to save starting one."""

    def run(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as refusal:
            status = refusal.code
        return status, *capfd.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "head_start", contextlib.nullcontext)
    monkeypatch.setattr(process.Worker, "call", lambda self, task, *values, **options: task(*values, **options))
    write_graph(tmp_path / "net.param", source((3, 8, 8)), conv("file", "x", 3, 8), "ReLU [red]\x1b[2J file>y")
    write_graph(tmp_path / "bare.param", "Input x >x", conv("a", "x", 3, 8))
    return run


def test_the_commands_keep_their_flags(command, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert re.findall(r"(?m)^    (\w+)  ", command("--help")[1]) == list(PROMISED_FLAGS)
    for name, flags in PROMISED_FLAGS.items():
        offered = re.findall(r"(?m)(?:^  |, )(--?[a-z][a-z-]*)", command(f"{name} --help")[1])
        assert set(offered) == {"-h", "--help", *flags.split()}, name


def test_the_installed_command_runs_through_a_worker(tmp_path):
    model = write_graph(tmp_path / "net.param", source((3, 8, 8)), conv("a", "x", 3, 8))
    words = [sys.executable, "-m", "layerscope", "profile", model, "--runs", "1"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "Convolution" in done.stdout
    assert done.stderr.startswith("warning:")


def test_devices_lists_each_engine_with_its_options(command):
    status, out, _ = command("devices")
    assert status == 0
    assert all(text in out for text in ("cpu: ", "vulkan,device=0: ", "reference: ", "generic", "buffer image"))


def test_info_shows_names_as_plain_text(command):
    status, out, err = command("info net.param --json info.json")
    assert (status, "seeded" in err) == (0, True)
    assert r"[red]\x1b[2J" in out
    assert "8x8x8" in out
    assert len(layerscope.Report.from_json("info.json").models[0].layers) == 3


def test_info_says_what_shape_it_assumed_and_fails_on_a_wrong_one(command):
    assert "Assumed the input 3x320x320" in command("info bare.param")[2]
    status, out, err = command("info bare.param --shape 5x8x8")
    assert (status, "Convolution" in out) == (2, True)
    assert 'bare.param:4: Convolution "a" expects 3 input channels' in err


def test_diff_prints_and_saves_the_changes_and_spares_the_models(command):
    write_graph(Path("old.param"), "Input x >x", "ReLU kept x>a", "ReLU [red]act a>y")
    write_graph(Path("new.param"), "Input x >x", "ReLU kept x>a", "ReLU [red]act a>y 0=0.1")
    status, out, _ = command("diff old.param new.param --json d.json")
    assert status == 0
    assert out.splitlines()[:2] == ['~ ReLU "[red]act" (layer 2) changed', "    slope: 0 → 0.1"]
    [change] = json.loads(Path("d.json").read_text())["changes"]
    assert change["details"] == [{"what": "slope", "old": "0", "new": "0.1", "note": ""}]
    assert command("diff old.param new.param --json old.param")[0] == 2
    assert "no layer differs" in command("diff old.param old.param")[1]


def test_run_writes_the_blobs_that_are_asked_for(command):
    np.save("a=b.npy", x := noise((3, 8, 8)))
    assert command("run net.param --input x=a=b.npy --blob file --blob y --out out.npz")[0] == 0
    expected = layerscope.prepare(layerscope.load("net.param"), blobs=["file", "y"]).run({"x": x})
    np.testing.assert_equal(dict(np.load("out.npz")), expected)


def test_an_image_is_normalised_as_the_flags_say(command):
    Image.new("RGB", (20, 10), (255, 0, 51)).save("photo.png")
    flags = "--input photo.png --shape 3x4x4 --bgr --mean -51,0,0 --norm 1/255"
    assert command(f"run bare.param {flags} --blob x --out out.npz")[0] == 0
    np.testing.assert_allclose(np.load("out.npz")["x"][:, 0, 0], [0.4, 0, 1], rtol=1e-6)


def test_profile_reports_in_order_and_enforces_the_error(command, tmp_path):
    files = "--csv p.csv --json p.json --trace p.trace --html p.html"
    assert "the weights are seeded, not trained" in command("profile net.param --runs 1 --max-error 1")[2]
    with_weights(tmp_path / "net.param")
    status, out, err = command(f"profile net.param -c cpu,precision=bf16 -c cpu --runs 1 --max-error 1e-4 {files}")
    assert status == 1
    assert "cpu,precision=bf16: output_error<=0.0001 is not met" in err
    assert out.index("Run 1: net.param, cpu,precision=bf16") < out.index("Run 2:")
    assert [run.config for run in layerscope.Report.from_json("p.json").runs] == ["cpu,precision=bf16", "cpu"]
    assert len(list(tmp_path.glob("p.*"))) == 4


def test_a_profile_describes_its_model_once(command, monkeypatch):
    inferences, infer = [], describing.infer
    monkeypatch.setattr(describing, "infer", lambda *given: inferences.append(given) or infer(*given))
    run = asking.profile(Spec("net.param"), "cpu", runs=1)
    assert (len(inferences), len(run.info.layers)) == (1, 3)


def test_a_failing_configuration_does_not_lose_the_earlier_ones(command):
    assert command("profile net.param -c cpu -c vulkan,device=200 --runs 1 --json p.json")[0] == 2
    assert len(layerscope.Report.from_json("p.json").runs) == 1


def test_a_file_that_cannot_be_written_loses_nothing_else(command):
    status, out, err = command("profile net.param --runs 1 --csv /dev/fd/999 --json p.json")
    assert (status, "Peak memory" in out, "cannot be written" in err) == (2, True, True)
    assert len(layerscope.Report.from_json("p.json").runs) == 1


def test_a_table_that_is_open_in_a_spreadsheet_is_replaced_or_refused_before_the_work(command, tmp_path):
    (tmp_path / "p.csv").write_text("old")
    with open("p.csv"):
        status, out, err = command("profile net.param --runs 1 --csv p.csv")
    if WINDOWS:
        assert (status, out, (tmp_path / "p.csv").read_text()) == (2, "", "old")
        assert "p.csv: cannot be written: it is open in another program, such as Excel. Close it" in err
    else:
        assert (status, "Convolution" in (tmp_path / "p.csv").read_text("utf-8")) == (0, True)


def test_a_file_may_be_a_pipe(command):
    reader, writer = os.pipe()
    with open(reader, "rb") as received:
        with open(writer, "wb"):
            assert command(f"info net.param --json /dev/fd/{writer}")[0] == 0
        assert json.load(received)["format"] == 1


def test_a_saved_run_of_another_model_is_pointed_out(command):
    command("profile net.param --runs 1 --json old.json")
    assert "another model, net.param" in command("profile bare.param --shape 3x8x8 --runs 1 --against old.json")[2]


@pytest.mark.parametrize(("old_ms", "expected"), [(1e-6, 1), (1e6, 0)])
def test_a_saved_report_guards_the_time(command, tmp_path, old_ms, expected):
    command("profile net.param -c cpu,pack=1 --runs 1 --json old.json")
    document = json.loads((tmp_path / "old.json").read_text())
    document["runs"][0]["untimed_total_ms"] = old_ms
    (tmp_path / "old.json").write_text(json.dumps(document))
    status, _, err = command("profile net.param --runs 1 --against old.json --max-slowdown 1.1")
    assert (status, "cpu,pack=1: " in err) == (expected, True)
    assert 'no timed run of "cpu"' in command("profile net.param -c cpu --against old.json")[2]


@pytest.mark.parametrize(("passed", "expected"), [(True, 0), (None, 0), (False, 1)])
def test_a_fix_that_fails_in_real_ncnn_exits_1_and_writes_nothing(command, monkeypatch, tmp_path, passed, expected):
    with_weights(tmp_path / "net.param")
    monkeypatch.setattr(MaskSearch, "verify", lambda *_: (passed, "What ncnn gave."))
    status, out, _ = command("fix net.param -c cpu --max-error 0.01 --out fixed.param")
    assert status == expected
    assert "What ncnn gave." in out
    assert (tmp_path / "fixed.param").exists() == (expected == 0)


def test_a_log_needs_no_shape_and_no_run(command, tmp_path):
    (tmp_path / "phone.txt").write_text("Convolution a 1.50ms |\n")
    assert command("profile bare.param --import-log phone.txt --json p.json")[0] == 0
    assert [run.total_ms for run in layerscope.Report.from_json("p.json").runs] == [1.5]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("profil net.param", "unrecognized arguments"),
        ("absent.param", "no such file or command"),
        ("run absent.param --out o.npz", "absent.param"),
        ("run net.param --out net.param", "this command reads it"),
        ("profile net.param --require flop<=1", "Did you mean"),
        ("run net.param --out no/o.npz", "its folder does not exist"),
        ("profile net.param --csv ''", "it is a folder"),
        ("run bare.param --shape 5x8x8 --out o.npz", "The model takes 3x8x8"),
        ("profile net.param --csv p --json p", "another flag writes it too"),
        ("profile net.param --shape 3x0x8", "not a shape"),
        ("profile net.param --shape 3x8x8 --shape 3x9x9", "given twice"),
        ("profile net.param --runs 0", "from 1 up"),
        ("profile net.param --max-error nan", "from 0 up"),
        ("profile net.param --max-slowdown 1.1", "needs --against"),
        ("profile net.param --mask 9=3", "no layer 9"),
        ("profile net.param --baseline exact", 'no engine "exact"'),
    ],
)
def test_bad_input_exits_2_with_a_message(command, line, message):
    status, _, err = command(line)
    assert (status, message in err, "Traceback" in err) == (2, True, False), err


def test_without_a_display_the_sample_is_printed(command, monkeypatch):
    monkeypatch.setattr("layerscope.app.cli.main._HAS_OWN_DISPLAY", False)
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    status, out, err = command("--sample mobile")
    assert (status, "no display" in err, "Peak memory" in out) == (0, True, True)
    command("info net.param --json info.json")
    assert "Convolution" in command("info.json")[1]


def test_a_subject_survives_its_command_line():
    flags = "--weights 'my net.bin' --input 'a=my photo.png' --shape a=3x4x5 --mean a=-1,2,3 --bgr --blob y --mask 3=19"
    spec = arguments.spec_of(arguments.parse(shlex.split(f"profile net.param {flags}")))
    again = arguments.parse(split_command(spec.command_line("vulkan,pack=4", "cpu"))[1:])
    assert (arguments.spec_of(again), again.config, again.baseline) == (spec, ["vulkan,pack=4"], "cpu")


def test_the_command_of_a_case_runs_with_its_plugin(command, tmp_path):
    code = "import layerscope\nclass Same(layerscope.CustomLayer):\n    def forward(self, x):\n        return x\n"
    (tmp_path / "same.py").write_text(code)
    write_graph(tmp_path / "custom.param", source((3, 8, 8)), "Same a x>a")
    assert command("case custom.param --plugin same.py -c cpu --layer a --out bug.param")[0] == 0
    (line,) = re.findall(r"(?m)^layerscope (.*)", (tmp_path / "bug.txt").read_text())
    assert command(f"{line} --runs 1")[0] == 0


@pytest.mark.parametrize(("out", "warns"), [("out.npy", True), ("out.NPZ", False), ("out.v2", False)])
def test_a_suffix_that_belies_the_content_gets_a_warning(command, out, warns):
    status, _, err = command(f"run net.param --out {out}")
    assert (status, "will be a .npz file" in err) == (0, warns)


def test_the_old_report_is_never_replaced(command):
    command("profile net.param --runs 1 --json old.json")
    status, _, err = command("profile net.param --against old.json --json ./old.json")
    assert (status, "this command reads it" in err) == (2, True)


@pytest.mark.parametrize("name", ["profile --runs 1", "sweep -c cpu,pack=1"])
def test_required_figures_are_held(command, name):
    flops = 2 * 8 * 8 * 8 * 27 + 8 * 8 * 8
    assert command(f"{name} net.param --require flops<={flops} --require peak_bytes<=1MB")[0] == 0
    status, out, err = command(f"{name} net.param --require flops<={flops - 1} --require iou>=0.5")
    assert (status, f"it is {flops:,}" in out + err, "iou>=0.5 could not be judged" in out + err) == (1, True, True)


def test_two_logs_are_compared(command, tmp_path):
    for name, time in (("a", 2), ("b", 8)):
        (tmp_path / f"{name}.txt").write_text(f"Convolution a {time}.00ms |\n" * 3)
    out = command("profile bare.param --import-log a.txt --import-log b.txt")[1]
    assert "Run 2 against run 1: 8.00 ms against 2.00 ms, 4.0× as long" in out
    assert re.search(r"a +Convolution +2.00 ms +8.00 ms +6.00 ms", out)


def test_the_remainder_is_no_slow_step(capfd):
    layers = [Step(kind=Kind.LAYER, layer=f"layer{n}", time_ms=1, time_share=0.025) for n in range(20)]
    rest = Step(kind=Kind.OTHER, layer="remainder", engine="cpu", time_ms=20, time_share=0.5)
    info = ModelInfo("net", "net", None, (), {}, (), ())
    runs.print_runs([Run(model="net", config="cpu", device="", info=info, steps=(*layers, rest))], False)
    out = capfd.readouterr().out
    assert "These 15 of 20 steps take 38% of the time, and the remainder 50%" in out
    assert "(other)" not in out


def test_a_photo_in_a_folder_of_inputs_is_not_replaced(command, tmp_path):
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (8, 8)).save("photos/a.png")
    status, _, err = command("profile net.param --input photos --html photos/a.png")
    assert (status, "this command reads it" in err) == (2, True)


def test_a_decoders_time_is_also_given_in_tokens_a_second(command):
    write_graph(Path("llm.param"), "Input x >x", "Input kv >k,v", "MultiHeadAttention a x,k,v>y,k2,v2 0=8 1=2 2=64 7=1")
    _, out, _ = command("profile llm.param --shape x=1x8 --shape [kv]=2x30x4 --runs 1")
    assert re.search(r"[\d,.]+ tokens/s, decoding after 30 tokens\.", out)
