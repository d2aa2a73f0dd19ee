"""The real command, in a shell that redirects, closes, fills and signals."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from graphs import source, write_graph

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they need Linux's devices and signals")
COMMAND = [sys.executable, "-m", "layerscope"]


@pytest.fixture
def shell(tmp_path):
    write_graph(tmp_path / "net.param", source((3, 8, 8)), "ReLU 卷积 x>y")

    def run(line):
        script = f'layerscope() {{ "{sys.executable}" -m layerscope "$@"; }}; {line}'
        return subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=300)

    return run


def test_a_redirected_output_is_added_to_in_order(shell, tmp_path):
    (tmp_path / "app.log").write_text("earlier\n")
    done = shell("PYTHONIOENCODING=ascii layerscope profile net.param --runs 1 --csv /dev/stdout >>app.log 2>/dev/full")
    earlier, head, *_ = lines = (tmp_path / "app.log").read_text("utf-8").splitlines()
    assert (done.returncode, earlier, head[:10]) == (0, "earlier", "\ufeffrun,model")
    assert any(r"\u5377\u79ef" in line and "ReLU" in line for line in lines)


def test_what_the_worker_writes_reaches_the_users_output(shell):
    done = shell("layerscope fix net.param -c cpu --max-error 0.1 --out /dev/stdout <&- 2>&-")
    assert (done.returncode, done.stdout[:8]) == (0, "7767517\n")


def test_a_full_output_is_an_error_and_the_files_are_written(shell, tmp_path):
    done = shell("layerscope info net.param --json info.json >/dev/full")
    assert (done.returncode, done.stderr) == (2, "error: The output cannot be written: No space left on device.\n")
    assert (tmp_path / "info.json").exists()


@pytest.mark.parametrize(("number", "at_start"), [(signal.SIGINT, True), (signal.SIGTERM, False)])
def test_a_signal_stops_it_quietly_and_leaves_nothing(shell, tmp_path, number, at_start):
    (temporary := tmp_path / "tmp").mkdir()
    plugin = tmp_path / "slow.py"
    plugin.write_text("import tempfile, time\ntempfile.mkdtemp(prefix='plugin')\ntime.sleep(600)\n")
    words, variables = ["info", tmp_path / "net.param", "--plugin", plugin], os.environ | {"TMPDIR": str(temporary)}
    options = {"env": variables, "stderr": subprocess.PIPE, "start_new_session": True}
    with psutil.Popen(
        [*COMMAND, *words], preexec_fn=lambda: signal.signal(number, signal.SIG_DFL), **options
    ) as command:
        while not (command.children() and (at_start or any(temporary.glob("*/plugin*")))):
            assert command.poll() is None
            time.sleep(0.005)
        children = command.children()
        (os.killpg if at_start else os.kill)(command.pid, number)  # a terminal signals the whole group
        assert (command.stderr.read(), command.wait()) == (b"", 128 + number)
    assert (list(temporary.iterdir()), [child for child in children if child.is_running()]) == ([], [])


INTERRUPTING = """
import os, runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
module, sys.argv = sys.argv[1], ["layerscope"]
sys.addaudithook(lambda event, given: event == "import" and given[0] == module and os.kill(os.getpid(), signal.SIGINT))
runpy.run_module("layerscope", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("module", "status"), [("layerscope.engine.support.signals", -signal.SIGINT), ("layerscope.app.window.menus", 130)]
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


def test_a_forked_child_gets_an_error_where_it_would_hang(shell, tmp_path):
    write_graph(tmp_path / "wide.param", source((64, 64, 64)), "ReLU a x>y")
    (tmp_path / "forking.py").write_text(FORKING)
    done = shell(f'"{sys.executable}" forking.py')
    assert done.stdout.split() == ["1.0", "1.0", "True", "1.0", "True", "1.0"], done.stderr
