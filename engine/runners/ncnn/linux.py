"""The transports of the Python agent: this machine, ssh, and a command that the user has named."""

import sys
from collections.abc import Hashable, Sequence
from importlib.util import find_spec
from pathlib import Path

from ...config import LOCAL
from ...ir.backend import Unavailable
from . import versions
from .channel import Channel
from .tracer.build import shipped_tracer
from .transport import CONNECT_SECONDS, Launch, Transport, advice_for

_AGENT = Path(__file__).with_name("agent.py")
_INSTALL = "PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --user --no-deps ncnn"
_ADVICE = {
    "IDENTIFICATION HAS CHANGED|Host key .* changed": "Its host key has changed. Find out why with: ssh {host}",
    "Host key verification failed": "Its host key is unknown. Check and accept it once with: ssh {host}",
    r"Permission denied \(|Too many authentication|askpass|[Pp]assword:": (
        "Layerscope cannot type a password. Unlock your key with ssh-add, or install it with: ssh-copy-id {host}"
    ),
    "Could not resolve hostname": "Check the host's name.",
    "python3.*(not found|No such file)": "It has no Python. There, run: sudo apt install python3-pip",
    "No module named '?ncnn": f"It has no ncnn. There, run: {_INSTALL}",
    r"wrong ELF class|Exec format error|Illegal instruction|ncnn\S*\.so: cannot open": (
        f"Its Python or ncnn was built for another processor. There, run: {_INSTALL} --force-reinstall"
    ),
    r"libgomp\S* cannot open": "It has no OpenMP. There, run: sudo apt install libgomp1",
}


class Command(Transport):
    def __init__(self, on: str, words: Sequence[str]) -> None:
        super().__init__(on)
        self._words = tuple(words)
        self._host = words[-1] if words and Path(words[0]).stem == "ssh" else "HOST"

    @property
    def identity(self) -> Hashable:
        return self.on, self._words

    def command(self, line: str) -> list[str]:
        return [*self._words, line]

    def launch(self) -> Launch:
        source = _AGENT.read_bytes()
        return Launch(f'python3 -c "import sys; exec(sys.stdin.buffer.read({len(source)}))"', source)

    def advice(self, said: str) -> str:
        return advice_for(said, _ADVICE).format(host=self._host) or super().advice(said)


def ssh(on: str) -> Command:
    """The user's own ssh. It asks no questions, and notices within 20 s that the host has gone."""
    host = on.removeprefix("ssh:")
    options = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=3")
    transport = Command(on, ["ssh", "-T", *(f"-o{option}" for option in options), "--", host])
    transport.label = host
    return transport


class Local(Command):
    """A child process, which needs no shell and reads the weights where they lie."""

    def __init__(self, version: int | None = None) -> None:
        self._release = versions.folder_of(version) if version else None
        super().__init__(LOCAL, [sys.executable, "-P", str(_AGENT), *([str(self._release)] if self._release else [])])
        self.label, self.version = "ncnn's process", version
        if not self._release and find_spec("ncnn") is None:
            raise Unavailable("The ncnn package is not installed. Add it with: pip install ncnn")

    @property
    def identity(self) -> Hashable:
        return self.on, self.version, self._release

    def start(self) -> Channel:
        return Channel(list(self._words), CONNECT_SECONDS, may_prompt=False)

    def tracer(self, machine: str) -> Path:
        return shipped_tracer()

    def advice(self, said: str) -> str:
        if self._release:
            return f"If this happens again, delete {self._release}, and add that release again or choose another."
        return "If this happens again, reinstall the package with: pip install --force-reinstall ncnn"
