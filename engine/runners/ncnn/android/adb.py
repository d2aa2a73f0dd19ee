"""Phones, as the user's own `adb` lists and reaches them."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Hashable
from contextlib import closing
from pathlib import Path

from ....ir.backend import Unavailable
from ....support.files import stamp
from ..channel import Channel
from ..protocol import CHUNK, printable
from ..tracer.build import tracer_for
from ..transport import CONNECT_SECONDS, Launch, Place, Transport, advice_for
from .build import ABIS, agent_for
from .escaping import EscapedChannel
from .library import NAME_ONE, RELEASE, Library, read_libraries, remembered

LIST_SECONDS = 8  # adb may have to start its server first
SLOWEST_BYTES_PER_S = 200_000  # over poor Wi-Fi

_FOLDER = "/data/local/tmp/layerscope"  # the only place where a shell may both write and execute
_ALLOW = 'Unlock it, and accept "Allow USB debugging".'
_REPLUG = "Plug it in again, or run: adb reconnect offline"
_STATES = {
    "device": "",
    "unauthorized": f"It has not authorised this computer. {_ALLOW}",
    "authorizing": f"It has not authorised this computer yet. {_ALLOW}",
    "no permissions": "Your user may not open its USB port. Join the group plugdev, install Android's udev rules, "
    "and plug it in again.",
    **dict.fromkeys(["offline", "connecting", "detached", "unknown"], f"It is offline. {_REPLUG}"),
    **dict.fromkeys(["bootloader", "recovery", "rescue", "sideload"], "It is not running Android. Restart it."),
}
_LISTED = re.compile(rf"(?m)^(\S.*?)[ \t]+({'|'.join(_STATES)})\b(?:.* model:(\S+))?")
_PUSH_ERROR = re.compile(r"error: (?:failed to copy .*': )?(.*)")
_ADVICE = {
    "unauthorized|still authorizing": _ALLOW,
    "device offline": _REPLUG,
    "PTY args|allocating a pty": "It needs Android 7 or later.",
    "does not export|dlopen failed": f"Name another library, such as {RELEASE}, with: {NAME_ONE}",
    "[Ii]llegal instruction": f"The library was built for a newer processor. Name another with: {NAME_ONE}",
    "No space left|quota exceeded": f"Its storage is full. Make room; Layerscope's own files are in {_FOLDER}.",
    "Permission denied": f"If the folder was made under adb root, remove it in the same way: adb shell rm -r {_FOLDER}",
}


class Adb(Transport):
    folder = _FOLDER

    def __init__(self, on: str) -> None:
        super().__init__(on)
        self._serial = on.partition(":")[2] or os.environ.get("ANDROID_SERIAL", "")
        self._library = remembered()
        self._abi = ABIS[0]  # until `launch` has asked the phone

    @property
    def identity(self) -> Hashable:
        return self.on, self._library and stamp(self._library)

    def command(self, line: str) -> list[str]:
        return [_program(), "-s", self._serial, "shell", "-T", line]

    def launch(self) -> Launch:
        phone = self._phone()
        self._serial, self.label = phone.on.partition(":")[2], phone.label
        if phone.problem:
            raise Unavailable(f"{phone.label} cannot be used. {phone.problem}")
        library = self._fitting_library()
        self._abi = library.abi
        names = [self.store(agent_for(library.abi))]
        with tempfile.TemporaryDirectory(prefix="layerscope-") as folder:
            for number, code in enumerate(library.files):
                (file := Path(folder, str(number))).write_bytes(code)
                names.append(self.store(file))
        return Launch(" ".join(f"{self.folder}/{name}" for name in names), channel=EscapedChannel)

    def tracer(self, machine: str) -> Path:
        return tracer_for(self._abi.target)

    def thermal_report(self) -> str:
        return self.shell("dumpsys thermalservice || :")  # it came with Android 10

    def advice(self, said: str) -> str:
        return advice_for(said, _ADVICE) or "Check its cable, see that `adb devices` lists it, and try again."

    def _send(self, file: Path, name: str, then: str) -> None:
        """Uses `adb push`, which is binary on every host."""
        command = [_program(), "-s", self._serial, "push", str(file.absolute()), f"{self.folder}/{name}"]
        # It is silent until it ends, and then prints even its errors on standard output.
        with closing(Channel(command, CONNECT_SECONDS + file.stat().st_size / SLOWEST_BYTES_PER_S)) as channel:
            printed = channel.read(CHUNK).decode(errors="replace")
            channel.close(grace=CONNECT_SECONDS)
            if channel.status != 0:
                why = _PUSH_ERROR.search(printed)
                raise Unavailable(self.failure(channel, "did not take a file", printable(why[1]) if why else ""))
        self.shell(then)

    def _phone(self) -> Place:
        attached = _attached()
        if not attached:
            raise Unavailable("No phone is attached. Plug it in, and switch on USB debugging in its developer options.")
        found = [phone for phone in attached if not self._serial or phone.on == f"adb:{self._serial}"]
        if len(found) != 1:
            trouble = "Several phones are attached" if found else f'No phone "{self._serial}" is attached'
            raise Unavailable(f"{trouble}. Choose one: {', '.join(f'on={x.on} ({x.label})' for x in attached)}.")
        return found[0]

    def _fitting_library(self) -> Library:
        if self._library is None:
            raise Unavailable(f"A phone runs your own ncnn. Name your app's APK, or {RELEASE}, with: {NAME_ONE}")
        libraries = {library.abi.name: library for library in read_libraries(self._library)}
        abis = printable(self.shell("getprop ro.product.cpu.abilist")).split(",")  # the best first
        if abis[0] not in (abi.name for abi in ABIS):
            raise Unavailable(
                f"{self.label} has an {abis[0] or 'unknown'} processor. Use a phone or emulator with Arm or x86_64."
            )
        if abis[0] == "x86_64":  # an emulator lists Arm's too, but would translate them
            abis = abis[:1]
        if fitting := [libraries[abi] for abi in abis if abi in libraries]:
            return fitting[0]
        raise Unavailable(
            f"{self.label} runs {', '.join(abis)}, but {self._library} is for {', '.join(libraries)}. "
            f"Name a library for {abis[0]} with: {NAME_ONE}"
        )


def phones() -> list[Place]:
    """There are none where adb is not installed."""
    try:
        return _attached() if _installed() else []
    except Unavailable as error:
        return [Place("adb", "Android", str(error))]


def _listing() -> subprocess.CompletedProcess[str]:
    try:
        command = [_program(), "devices", "-l"]
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=LIST_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError) as error:
        late = isinstance(error, subprocess.TimeoutExpired)
        why = f"no answer in {LIST_SECONDS} s" if late else printable(str(getattr(error, "stderr", "") or error)[-300:])
        raise Unavailable(f"adb cannot list phones ({why}). Restart it with: adb kill-server") from None


def _attached() -> list[Place]:
    done = _listing()
    if "daemon started" in done.stderr:  # it lists phones as offline until it has greeted them
        time.sleep(1)
        done = _listing()
    rows = _LISTED.findall(done.stdout)
    models = [model for *_, model in rows]
    places = []
    for serial, state, model in rows:
        label = model.replace("_", " ") + f" {serial}" * (not model or models.count(model) > 1)
        places.append(Place(f"adb:{serial}", printable(label), _STATES[state]))
    return places


def _installed() -> str | None:
    return shutil.which(os.environ.get("ADB") or "adb")


def _program() -> str:
    if program := _installed():
        return program
    raise Unavailable("adb was not found. Install Android's platform tools, and put adb on PATH or its path in ADB.")
