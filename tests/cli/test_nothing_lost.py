"""The real command, whose output is redirected, closed or full, and which is signalled."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from graphs import source, write_graph
from systems import WINDOWS, own_terminal, signal_terminal

COMMAND = [sys.executable, "-m", "layerscope"]
FULL = r"Z:\dev\full" if WINDOWS else "/dev/full"  # Wine's name for it
needs_full = pytest.mark.skipif(not os.path.exists(FULL), reason="there is no device that is always full")


@pytest.fixture
def run(tmp_path):
    write_graph(tmp_path / "net.param", source((3, 8, 8)), "ReLU 卷积 x>y")

    def run(line, start=COMMAND, stdout=subprocess.PIPE, stderr=subprocess.PIPE):
        words = [*start, *line.split()]
        return subprocess.run(words, cwd=tmp_path, stdout=stdout, stderr=stderr, encoding="utf-8", timeout=300)

    return run


@needs_full
def test_a_redirected_output_is_added_to_in_order(run, tmp_path, monkeypatch):
    (tmp_path / "app.log").write_text("earlier\n")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    with open(tmp_path / "app.log", "ab") as log, open(FULL, "wb") as full:
        done = run("profile net.param --runs 1 --csv /dev/stdout", stdout=log, stderr=full)
    earlier, head, *_ = lines = (tmp_path / "app.log").read_text("utf-8").splitlines()
    assert (done.returncode, earlier, head[:10]) == (0, "earlier", "\ufeffrun,model")
    assert any(r"\u5377\u79ef" in line and "ReLU" in line for line in lines)


def test_a_redirected_output_keeps_chinese_names_and_paths(run, tmp_path):
    write_graph(tmp_path / "模型.param", source((3, 8, 8)), "ReLU 卷积 x>y")
    done = run("info 模型.param --json 没有/info.json")
    assert (done.returncode, "没有/info.json: cannot be written" in done.stderr) == (2, True)
    printed = run("info 模型.param").stdout
    assert ("卷积" in printed, "模型.param" in printed) == (True, True)


def test_what_the_worker_writes_reaches_the_users_output(run):
    closing = "import os, runpy, sys; os.close(0); os.close(2); sys.stdin = sys.stderr = None;"  # as by <&- 2>&-
    start = [sys.executable, "-c", closing + "runpy.run_module('layerscope', run_name='__main__')"]
    done = run("fix net.param -c cpu --max-error 0.1 --out /dev/stdout", start)
    assert (done.returncode, done.stdout[:8]) == (0, "7767517\n")


@needs_full
def test_a_full_output_is_an_error_and_the_files_are_written(run, tmp_path):
    with open(FULL, "wb") as full:
        done = run("info net.param --json info.json", stdout=full)
    assert (done.returncode, done.stderr) == (2, "error: The output cannot be written: No space left on device.\n")
    assert (tmp_path / "info.json").exists()


@pytest.mark.parametrize("line", ["info net.param", "info net.param --json /dev/stdout"])
def test_a_closed_pipe_is_neither_bad_input_nor_a_missed_limit(run, line):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as unread:
        done = run(line, stdout=unread)
    assert (done.stderr, done.returncode) == ("", 141)


@pytest.mark.parametrize(
    ("number", "at_start"),
    [(signal.SIGINT, True), (signal.SIGINT, False), (signal.SIGBREAK if WINDOWS else signal.SIGTERM, False)],
)
def test_a_signal_stops_it_quietly_and_leaves_nothing(run, tmp_path, number, at_start):
    """The plugin is silent for longer than this test may take."""
    (temporary := tmp_path / "tmp").mkdir()
    plugin = tmp_path / "slow.py"
    plugin.write_text("import tempfile, time\ntempfile.mkdtemp(prefix='plugin')\ntime.sleep(600)\n")
    words = [*COMMAND, "info", tmp_path / "net.param", "--plugin", plugin]
    variables = os.environ | {"TMPDIR": str(temporary)}
    with psutil.Popen(words, env=variables, stderr=subprocess.PIPE, **own_terminal(number)) as command:
        try:
            while not (command.children() and any(temporary.glob("layerscope-*" if at_start else "*/plugin*"))):
                assert command.poll() is None
                time.sleep(0.005)
            children = command.children(recursive=True)  # one that is just starting may not tell its name yet
            (os.kill if number == signal.SIGTERM else signal_terminal)(command.pid, number)
            assert (command.communicate(timeout=120)[1], command.wait()) == (b"", 128 + number)
        finally:
            with suppress(psutil.NoSuchProcess):
                command.kill()
    survivors = [child for child in children if child.is_running() and "python" in child.name()]
    assert (list(temporary.iterdir()), survivors) == ([], [])


INTERRUPTING = """
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
module, sys.argv = sys.argv[1], ["layerscope"]
sys.addaudithook(lambda event, given: event == "import" and given[0] == module and signal.raise_signal(signal.SIGINT))
runpy.run_module("layerscope", run_name="__main__")
"""
UNHANDLED = 3 if WINDOWS else -signal.SIGINT  # how the C library ends a process for a signal that has no handler


@pytest.mark.parametrize(
    ("module", "status"), [("layerscope.engine.support.signals", UNHANDLED), ("layerscope.app.window.menus", 130)]
)
def test_ctrl_c_in_the_middle_of_an_import_is_quiet(module, status):
    done = subprocess.run([sys.executable, "-c", INTERRUPTING, module], capture_output=True, text=True, timeout=300)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr


FORKING = """
import os, sys, numpy, layerscope
model, x = layerscope.load("wide.param"), {"x": numpy.ones((64, 64, 64), "f")}
threaded, single, gpu = (layerscope.prepare(model, config) for config in ("cpu,threads=2", "cpu,threads=1", "vulkan"))
fresh = (lambda x, config=config: layerscope.prepare(model, config).run(x) for config in ("cpu,threads=2", "vulkan"))
if os.fork() == 0:
    for run in (threaded.run, single.run, gpu.run, *fresh):
        try:
            print(run(x)["y"].max())
        except layerscope.EngineError as error:
            print("forked" in str(error))
    gpu.close()
    sys.exit()
os.wait()
print(gpu.run(x)["y"].max())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Windows has no fork, and macOS's drivers allow none")
def test_a_forked_child_gets_an_error_where_it_would_hang(run, tmp_path):
    write_graph(tmp_path / "wide.param", source((64, 64, 64)), "ReLU a x>y")
    (tmp_path / "forking.py").write_text(FORKING)
    done = run("forking.py", [sys.executable])
    assert done.stdout.split() == ["1.0", "1.0", "True", "1.0", "True", "1.0"], done.stderr
