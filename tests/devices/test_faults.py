"""Each fault says what to do, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import asking
import psutil
import pytest
from devices.shims import script
from graphs import noise
from troubled import need

import layerscope
from layerscope.app.cli.main import main
from layerscope.app.session import tasks
from layerscope.engine.config import Config
from layerscope.engine.runners.ncnn import channel, link, places, protocol, transport
from layerscope.engine.runners.ncnn.link import Crash
from layerscope.engine.runners.ncnn.linux import Command
from layerscope.engine.support.errors import EngineError, InputError
from layerscope.engine.support.process import Cancelled, Worker


def agents(root, earlier=()):
    """Each agent, followed by the child that keeps watch. `earlier` are those that other tests' workers keep."""
    found = [x for x in root.children(recursive=True) if x.status() != "zombie" and "python" in x.name()]
    found = [x for x in found if x not in earlier]
    return sorted((x for x in found if "exec(" in x.cmdline()[-1] or "agent.py" in x.cmdline()[-1]), key=ancestry)


def ancestry(process):
    return len(process.parents())


def all_end(processes):
    deadline = time.monotonic() + 60

    def runs(process):
        try:
            return process.is_running() and process.status() != "zombie"
        except psutil.Error:
            return False

    while any(map(runs, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return processes and not any(map(runs, processes))


def befall(monkeypatch, fault):
    """Calls `fault` just as the next request leaves."""
    write = transport.Channel.write

    def faulty(self, *parts):
        monkeypatch.setattr(transport.Channel, "write", write)
        fault()
        write(self, *parts)

    monkeypatch.setattr(transport.Channel, "write", faulty)


@pytest.fixture(params=["local", "ssh:board"])
def prepared(request, branching):
    """A runner whose agent is the only one, and that agent's processes."""
    need("ncnn")
    if request.param != "local":
        request.getfixturevalue("board")
    link.disconnect()
    earlier = agents(psutil.Process())
    with layerscope.prepare(layerscope.load(branching.path), f"ncnn,on={request.param}") as ready:
        ready.run({"x": noise((16, 12, 12))})
        yield lambda: ready.run({"x": noise((16, 12, 12))})["pool"].tolist(), agents(psutil.Process(), earlier)


def test_a_crash_costs_one_inference(prepared, monkeypatch):
    run, processes = prepared
    expected = run()
    # On Windows, this ends the process with that status.
    fault, words = (
        (0xC0000005 - 2**32, "Access violation") if os.name == "nt" else (signal.SIGSEGV, "segmentation fault")
    )
    befall(monkeypatch, lambda: os.kill(processes[0].pid, fault))
    with pytest.raises(Crash, match=rf"net\.param: ncnn crashed.*{words}"):
        run()
    assert all_end(processes)
    assert run() == expected


def test_a_hang_is_ended_on_both_sides(prepared, monkeypatch):
    run, processes = prepared
    monkeypatch.setattr(link, "PATIENCE_SECONDS", 0.3)
    processes[-1 if os.name == "nt" else 0].suspend()  # there, an environment's python only starts the real one
    with pytest.raises(Crash, match=r"gave no answer in \d s.*hangs"):
        run()
    assert all_end(processes)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="only there does a child keep watch")
def test_the_watch_on_the_host_outlasts_requests_with_the_poll_of_macos(tmp_path):
    """There, input that arrives during a call uses up its watch on that descriptor. The call then tells nothing."""
    (tmp_path / "watched.py").write_text("""
import os, runpy, select, sys, time

class OneShot:
    def __init__(self):
        self.real = poll()
    def register(self, descriptor, events):
        self.real.register(descriptor, events | select.POLLIN)
    def poll(self, *timeout):
        found = [pair for pair in self.real.poll(*timeout) if pair[1] != select.POLLIN]
        os.write(log, b"polled\\n")
        return found

poll, select.poll, log = select.poll, OneShot, os.dup(1)
runpy.run_path(sys.argv[1])["end_with_the_host"]()
time.sleep(600)  # as a hung ncnn
""")
    command = [sys.executable, tmp_path / "watched.py", Path(link.__file__).with_name("agent.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as agent:
        try:
            agent.stdin.write(b"request")
            assert [agent.stdout.readline() for _ in range(3)] == [b"polled\n"] * 3
            assert agent.poll() is None
            agent.stdin.close()
            agent.stdout.read()
            assert agent.wait(60) == -signal.SIGKILL
        finally:
            agent.kill()


def test_a_lost_connection_is_no_crash(board, sshd, branching, monkeypatch):
    link.disconnect()
    asking.infer(branching, f"ncnn,on={board}")
    processes = agents(psutil.Process(sshd.process.pid))
    befall(monkeypatch, next(x for x in processes[0].parents() if "sshd" in x.name()).kill)
    with pytest.raises(EngineError, match=r"board was lost.*connected") as caught:
        asking.infer(branching, f"ncnn,on={board}")
    assert not isinstance(caught.value, Crash)
    assert all_end(processes)
    assert asking.infer(branching, f"ncnn,on={board}")


def test_cancelling_ends_an_agent_that_hangs(board, sshd, branching):
    link.disconnect()
    with Worker() as worker:
        worker.call(tasks.run, branching, Config("ncnn", on=board))
        processes = agents(psutil.Process(sshd.process.pid))
        processes[0].suspend()
        threading.Timer(0.5, worker.cancel).start()
        with pytest.raises(Cancelled):
            worker.call(tasks.run, branching, Config("ncnn", on=board))
        assert all_end(processes)


@pytest.mark.parametrize(
    ("host", "advice"), [("stranger", "host key is unknown.*ssh stranger$"), ("locked", "ssh-copy-id locked$")]
)
def test_ssh_asks_no_questions(board, branching, host, advice):
    with pytest.raises(InputError, match=advice):
        asking.infer(branching, f"ncnn,on=ssh:{host}")


@pytest.mark.parametrize(
    ("program", "text", "advice"),
    [
        ("python3", "exec python3-that-is-missing", "apt install python3"),
        ("python3", 'exec /usr/bin/env -i PATH="${PATH#*:}" python3 -S "$@"', "pip install --user --no-deps ncnn$"),
        ("python3", "echo 'python3: Exec format error' >&2; exit 126", "another processor"),
        ("python3", "kill -ILL $$", "another processor"),
        ("python3", "yes", "1 MiB of noise"),
        ("python3", r"printf '\0layerscope\0\0\0\0\0\1\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0'", "version 2 of the protocol"),
        ("cat", "exec /bin/cat >/dev/full", "disk is full"),
        ("cat", "exec head -c 10", "did not take a file"),
    ],
)
def test_what_a_device_lacks_is_named(named, branching, tmp_path, monkeypatch, program, text, advice):
    monkeypatch.setattr(protocol, "MOST_NOISE", 1000)
    script(tmp_path / "bin" / program, text)
    with pytest.raises(layerscope.Error, match=advice):
        asking.infer(branching, "ncnn,on=box")
    assert not list(named.iterdir())


def test_a_command_that_waits_is_given_up(named, branching, tmp_path, monkeypatch):
    def tick(seconds):
        """Time stands still until the command has asked."""
        time.sleep(0.01)
        while not (tmp_path / "asked").exists():
            time.sleep(0.01)

    monkeypatch.setattr(transport, "CONNECT_SECONDS", 1)
    monkeypatch.setattr(channel, "time", SimpleNamespace(sleep=tick))
    script(tmp_path / "bin" / "python3", rf"printf '\033[2JPassword: ' >&2; : >{tmp_path}/asked; exec sleep 600")
    with pytest.raises(InputError, match=r"box cannot be reached \(no answer in 1 s.*password") as caught:
        asking.infer(branching, "ncnn,on=box")
    assert str(caught.value).isprintable()
    assert not [x for x in psutil.Process().children(recursive=True) if x.name() == "sleep"]


def test_a_library_without_a_layer_type_is_refused_by_name(named, branching, monkeypatch):
    monkeypatch.setattr(link.Link, "has_layer", lambda _, type: type != "Pooling")
    with pytest.raises(InputError, match=r"built without .?Pooling"):
        asking.infer(branching, "ncnn,on=box")
    assert asking.infer(replace(branching, blobs=("add",)), "ncnn,on=box")


@pytest.mark.parametrize(
    "on", ["ssh:-oProxyCommand=x", "ssh:", "ssh:a;b", "ssh:a (b)", "ssh:$(x)", "a/b", "", "adb:'", "jail:-x"]
)
def test_a_place_cannot_be_a_command(on):
    with pytest.raises(InputError, match="on takes"):
        Config.parse(f"ncnn,on={on}")


def test_a_transport_is_one_entry_of_a_table(named, branching, monkeypatch):
    with pytest.raises(InputError, match=r'"jail" is no way.*adb, ssh'):
        asking.infer(branching, "ncnn,on=jail:box")
    monkeypatch.setitem(places.TRANSPORTS, "jail", lambda on: Command(on, places.named()[on.partition(":")[2]]))
    run = asking.profile(branching, "ncnn,on=jail:box", "reference", runs=1)
    assert "jail:box" in run.device
    assert run.output_error < 1e-4


def test_a_saved_report_connects_to_nothing(named, branching, tmp_path, capsys):
    layerscope.Report((asking.profile(branching, "ncnn,on=box", "reference", runs=1),)).to_json(tmp_path / "old.json")
    places.add("box", ["sh", "-c", f"touch {tmp_path}/connected"])
    assert main(["profile", branching.path, "--against", str(tmp_path / "old.json")]) == 2
    assert "-c ncnn,on=box" in capsys.readouterr().err
    assert not (tmp_path / "connected").exists()


def test_damaged_names_are_reported_and_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(places, "config_folder", lambda: tmp_path)
    (tmp_path / "devices.json").write_text('{"pi": ["ssh"')
    with pytest.raises(InputError, match=r"devices\.json"):
        places.add("other", ["sh", "-c"])
    assert (tmp_path / "devices.json").read_text() == '{"pi": ["ssh"'
