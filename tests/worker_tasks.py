"""Tasks that misbehave, in a module that a worker can import."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

from layerscope.engine.support.files import replacing

CALLS = []


def chatter(progress):
    print("a plugin's print")
    os.write(1, b"a driver's printf")
    progress("Chatting", 0.5)
    return os.getpid()


def fail(error, progress):
    raise error


def crash(progress):
    if sys.platform == "win32":  # in a thread that is not Python's, where ctypes would catch it
        ctypes.windll.kernel32.CreateThread(None, 0, ctypes.c_void_p(8), None, 0, None)
        time.sleep(600)
    signal.raise_signal(signal.SIGSEGV)


def hang(progress):
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    progress("Hanging", 0)
    time.sleep(600)


def hang_while_writing(path, progress):
    with replacing(path), tempfile.TemporaryDirectory() as folder:
        progress(folder, 0)
        time.sleep(600)


def count_for_ever(progress, interim):
    """Hands over how often it has been called in this process, and works until it is stopped."""
    CALLS.append(None)
    interim(len(CALLS))
    while True:
        with suppress(Exception):  # as a task does that goes on after an error
            progress("Working", 0)
        time.sleep(0.001)


_idle_log = []


def leave_endless_work(progress):
    from layerscope.engine.support import idle

    def endless():
        _idle_log.append("started")
        try:
            while True:
                time.sleep(0.001)
                yield
        finally:
            _idle_log.append("closed")

    idle.leave(endless)


def idle_log(progress):
    return _idle_log
