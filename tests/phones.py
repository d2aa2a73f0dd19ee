"""A stand-in for adb, whose phones are a folder of this machine."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from layerscope.engine.runners.ncnn import link
from layerscope.engine.runners.ncnn.android import adb, build, library

PIXEL = "28251FDH2000XY         device usb:1-4 product:panther model:Pixel_7 device:panther transport_id:3"
ARM64, ARMV7, X86_64 = 183, 40, 62

# As the real one, it joins the words of the line with spaces, and does not quote them.
ADB = """#!/bin/sh
here=$(dirname "$0")
[ ! -e "$here/before" ] || . "$here/before"
if [ "$1 $2" = "devices -l" ]; then
    echo "List of devices attached"; cat "$here/attached"; echo; exit
fi
[ "$1 $3 $4" = "-s shell -T" ] || exit 2
grep -qF -- "$2 " "$here/attached" || { echo "adb: device '$2' not found" >&2; exit 1; }
printf '%s\\n' "$*" >> "$here/lines"
shift 4
PATH=$here:$PATH exec sh -c "$(printf %s "$*" | sed "s|/data/local/tmp|$here/storage|g")"
"""


def elf(machine, *names, version="1.0.20240820"):
    """As much of an Android libncnn.so as is read on this side."""
    words = ["libc.so", "ncnn_net_get_option", version, *names]
    return b"\x7fELF".ljust(18, b"\0") + machine.to_bytes(2, "little") + "\0".join(["", *words, ""]).encode()


def archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


class Phone:
    def __init__(self, folder):
        self.folder, self.storage = folder, folder / "storage" / "layerscope"
        self.program("adb", ADB)
        self.attach(PIXEL)
        self.has_abis("arm64-v8a,armeabi-v7a,armeabi")

    def program(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)
        return self.folder / name

    def attach(self, *lines):
        (self.folder / "attached").write_text("".join(f"{line}\n" for line in lines))

    def has_abis(self, abis):
        self.program("getprop", f"#!/bin/sh\necho {abis}\n")

    def adb_first_runs(self, line):
        (self.folder / "before").write_text(line)

    def lines(self):
        return (self.folder / "lines").read_text().splitlines()

    def files(self):
        return {path.read_bytes() for path in self.storage.iterdir()}


@pytest.fixture
def phone(tmp_path_factory, monkeypatch):
    """A Pixel with no library. The Python agent stands in for the C agent, and so ignores any."""
    if sys.platform == "win32":
        pytest.skip("the stand-in for adb is a shell script")
    made = Phone(tmp_path_factory.mktemp("phone"))
    python_agent = Path(link.__file__).with_name("agent.py")
    agent = made.program("agent", f'#!/bin/sh\nexec "{sys.executable}" -P "{python_agent}"\n')
    monkeypatch.setenv("ADB", str(made.folder / "adb"))
    monkeypatch.delenv("ANDROID_SERIAL", raising=False)
    monkeypatch.setattr(library, "_note", lambda: made.folder / "settings" / "library")
    monkeypatch.setattr(adb, "agent_for", lambda abi: agent)
    yield made
    link.disconnect()


@pytest.fixture(scope="session")
def c_agent(tmp_path_factory):
    """Built for this machine."""
    if sys.platform != "linux":
        pytest.skip("the C agent is for Linux's kernel")
    path = tmp_path_factory.mktemp("agent") / "agent"
    flags = "-O1 -Wall -Werror -ffreestanding -fsanitize=undefined -fno-sanitize-recover -ldl -pthread"
    subprocess.run(["cc", build.SOURCE, "-o", path, *flags.split()], check=True)
    return path


@pytest.fixture
def phone_with_ncnn(phone, c_agent, monkeypatch):
    """It runs the C agent, on a libncnn.so for this machine that passes for Android's."""
    if not (path := os.environ.get("LAYERSCOPE_HOST_NCNN")):
        pytest.skip("`make test-devices` builds a libncnn.so")
    monkeypatch.setattr(adb, "agent_for", lambda abi: c_agent)
    monkeypatch.setattr(library, "_is_for", lambda abi, code: abi is build.ABIS[0])
    library.remember(path)
    return phone
