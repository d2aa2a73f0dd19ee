"""Phones for the tests: a folder of this machine, behind an adb that mangles bytes as that of Windows does."""

import json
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

PROGRAMS = Path(__file__).with_name("phone_programs")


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
        start = f'"{sys.executable}" -I -S "{PROGRAMS / "adb.py"}"'
        if sys.platform == "win32":  # a batch file is read in an old code page, which may lack a path's letters
            os.environ["ADB_STAND_IN"] = start
            self.adb = self.program("adb.cmd", '@%ADB_STAND_IN% "%~dp0." %*\n')
        else:
            self.adb = self.program("adb", f'#!/bin/sh\nexec {start} "{folder}" "$@"\n')
        (folder / "text-mode").touch()
        self.attach(PIXEL)
        self.has_abis("arm64-v8a,armeabi-v7a,armeabi")

    def program(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)
        return self.folder / name

    def attach(self, *lines):
        (self.folder / "attached").write_bytes("".join(f"{line}\n" for line in lines).encode())

    def has_abis(self, abis):
        self.program("getprop", f"#!/bin/sh\necho {abis}\n")

    def calls(self):
        """The arguments of each call of adb that went to a phone."""
        calls = map(json.loads, (self.folder / "calls").read_text().splitlines())
        return [words for words in calls if words != ["devices", "-l"]]

    def files(self):
        return {path.read_bytes() for path in self.storage.iterdir()}


@pytest.fixture
def listed_phone(tmp_path_factory, monkeypatch):
    """A Pixel with no library, for tests that run nothing on it."""
    made = Phone(tmp_path_factory.mktemp("phone"))
    monkeypatch.setenv("ADB", str(made.adb))
    monkeypatch.delenv("ANDROID_SERIAL", raising=False)
    monkeypatch.setattr(library, "_note", lambda: made.folder / "settings" / "library")
    return made


@pytest.fixture
def phone(listed_phone, monkeypatch):
    """The Python agent stands in for the C agent, and so ignores any library."""
    python, python_agent = f'"{sys.executable}" -P', Path(link.__file__).with_name("agent.py")
    start = f'{python} -S "{PROGRAMS / "with_escapes.py"}" {python} "{python_agent}"'
    agent = listed_phone.program("agent", f"#!/bin/sh\nexec {start}\n")
    monkeypatch.setattr(adb, "agent_for", lambda abi: agent)
    yield listed_phone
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
