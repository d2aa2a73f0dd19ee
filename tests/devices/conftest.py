"""Devices for the tests: this machine behind a real sshd or a named command, and an emulated Arm processor."""

import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from devices.shims import script
from graphs import conv, noise
from troubled import need, saved_model

from layerscope.engine.runners.ncnn import link, places

PATH = f"{Path(sys.executable).parent}:/usr/bin:/bin"


@dataclass
class Server:
    """Its hosts: `board` works, `stranger` has an unknown host key, and `locked` takes only a password."""

    folder: Path
    process: subprocess.Popen


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    """Listens on loopback only, with keys of its own. Its login prints noise."""
    program = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin")
    assert program or not os.environ.get("CI"), "CI needs sshd"
    if not program:
        pytest.skip("sshd is not installed")
    folder = tmp_path_factory.mktemp("sshd")
    for key in ("host", "user", "other"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none\n"
        f"StrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        f"DisableForwarding yes\nSetEnv HOME={folder} PATH={PATH}\n"
        """ForceCommand printf 'Welcome!\\n\\033[1m\\377'; echo mail >&2; eval "$SSH_ORIGINAL_COMMAND"\n"""
    )
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"Host stranger\nUserKnownHostsFile {folder}/none\nHost board stranger\nIdentityFile {folder}/user\n"
        f"Host locked\nIdentityFile {folder}/other\nHost *\nHostName 127.0.0.1\nPort {port}\nIdentitiesOnly yes\n"
        f"IdentityAgent none\nUserKnownHostsFile {folder}/known\nGlobalKnownHostsFile none\n"
        "KexAlgorithms curve25519-sha256\n"
    )
    script(folder / "bin" / "ssh", f'exec {shutil.which("ssh")} -F {folder}/config "$@"')
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # where it drops its privileges
    log = folder / "log"
    with subprocess.Popen([program, "-D", "-f", folder / "sshd_config", "-E", log]) as process:
        try:
            while not (log.exists() and "listening" in log.read_text()):
                assert process.poll() is None, log.read_text()
                time.sleep(0.02)
            yield Server(folder, process)
        finally:
            link.disconnect()
            process.kill()


@pytest.fixture
def board(sshd, monkeypatch):
    need("ncnn")
    monkeypatch.setenv("PATH", f"{sshd.folder}/bin:{os.environ['PATH']}")
    return "ssh:board"


@pytest.fixture
def named(tmp_path):
    """Names this machine as a new device, whose programs in `bin` come first. Its folder has an awkward name."""
    need("ncnn")
    home = tmp_path / "it's $(a) home"
    places.add("box", ["env", f"XDG_CACHE_HOME={home}", f"PATH={tmp_path}/bin:{PATH}", "sh", "-c"])
    yield home / "layerscope" / "device"
    places.remove("box")


@pytest.fixture(params=["Python agent", pytest.param("C agent", marks=pytest.mark.exhaustive)])
def on(request):
    """A device with this machine's processor."""
    if request.param == "C agent":
        request.getfixturevalue("phone_with_ncnn")
        return "adb"
    return request.getfixturevalue("board")


@pytest.fixture
def branching(tmp_path):
    lines = [conv("a", "x", 16, 16), "Split s a>l,r", "ReLU relu l>relu", "BinaryOp add relu,r>add 0=0"]
    return saved_model(tmp_path, noise((16, 12, 12)), *lines, "Pooling pool add>pool 0=1 4=1")
