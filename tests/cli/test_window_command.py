"""`layerscope-window`, which on Windows has neither a console nor standard streams."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from graphs import source, write_graph
from systems import WINDOWS

only_on_windows = pytest.mark.skipif(not WINDOWS, reason="other systems have no such kind of program")

PLUGIN = """
import ctypes, json, sys, layerscope

class Same(layerscope.CustomLayer):
    def forward(self, x):
        print("a plugin's print", flush=True)
        if sys.platform == "win32":
            kernel = ctypes.windll.kernel32
            with open("console.json", "w") as file:
                json.dump({"attached": bool(kernel.GetConsoleCP()), "shown": bool(kernel.GetConsoleWindow())}, file)
        return x
"""

PRELUDE = """
import ctypes, json, sys
from layerscope.__main__ import window
seen = {"has streams": sys.stderr is not None}

def finish():
    status = window()
    with open("seen.json", "w") as file:
        json.dump(seen | {"status": status}, file)
"""

WATCHING = """
from layerscope.app.window import launch
start = launch.start

def has_icon(shown):
    if sys.platform == "win32":  # WM_GETICON, for the large one that the taskbar shows
        return bool(ctypes.windll.user32.SendMessageW(int(shown.winId()), 0x7F, 1, 0))
    return not shown.windowIcon().pixmap(32).isNull()

def start_and_watch(*arguments):
    shown = start(*arguments)
    from PySide6.QtCore import QTimer
    from PySide6.QtWidgets import QApplication

    def look():
        if not shown.state.main_lane.busy:
            seen.update(runs=[entry.run.model for entry in shown.state.runs], icon=has_icon(shown))
            QApplication.exit()

    QTimer(shown, interval=20, timeout=look).start()
    return shown

launch.start = start_and_watch
finish()
"""

REFUSED = """
ctypes.windll.user32.MessageBoxW = lambda owner, text, title, kind: seen.update(box=text)
finish()
"""


def seen_by(script, folder, *words):
    """Runs the command as a click on it would."""
    python = Path(sys.executable).with_name("pythonw.exe") if WINDOWS else sys.executable
    options = {"creationflags": subprocess.DETACHED_PROCESS} if WINDOWS else {}
    subprocess.run([python, "-c", PRELUDE + script, *words], cwd=folder, check=True, timeout=300, **options)
    return json.loads((folder / "seen.json").read_text())


def test_it_profiles_a_model_in_a_chinese_folder_and_has_its_icon(tmp_path, monkeypatch):
    (tmp_path / "我的 模型").mkdir()
    model = write_graph(tmp_path / "我的 模型" / "网络.param", source((3, 8, 8)), "Same 卷积 x>y")
    (tmp_path / "same.py").write_text(PLUGIN)
    for name in ("XDG_CONFIG_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(tmp_path))
    if WINDOWS:
        monkeypatch.setenv("QT_QPA_PLATFORM", "windows")
    seen = seen_by(WATCHING, tmp_path, model, "--plugin", "same.py")
    assert seen == {"has streams": not WINDOWS, "runs": ["网络.param"], "icon": True, "status": 0}
    if WINDOWS:  # what the worker starts then opens no console either
        assert json.loads((tmp_path / "console.json").read_text()) == {"attached": True, "shown": False}


@only_on_windows
@pytest.mark.parametrize(
    ("word", "message"), [("没有.param", "没有.param: there is no such"), ("--no", "unrecognized")]
)
def test_a_box_says_why_it_does_not_open(tmp_path, word, message):
    seen = seen_by(REFUSED, tmp_path, word)
    assert (seen["status"], message in seen["box"]) == (2, True)


@only_on_windows
def test_it_is_installed_as_a_program_without_a_console():
    program = Path(sys.executable).with_name("layerscope-window.exe").read_bytes()
    (header,) = struct.unpack_from("<I", program, 0x3C)
    assert struct.unpack_from("<H", program, header + 92) == (2,)  # IMAGE_SUBSYSTEM_WINDOWS_GUI
