"""What a user's shell and keyboard do, on POSIX and on Windows."""

import ctypes
import os
import shlex
import signal
import subprocess
import sys

WINDOWS = sys.platform == "win32"

# Only a process on the same console can press a key there.
_PRESSING = """
import ctypes, signal, sys
kernel = ctypes.windll.kernel32
for number in (signal.SIGINT, signal.SIGBREAK):
    signal.signal(number, signal.SIG_IGN)
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1])) and kernel.GenerateConsoleCtrlEvent(int(sys.argv[2]), 0)
"""


def split_command(line):
    """The words that a program gets when `line` is typed."""
    if not WINDOWS:
        return shlex.split(line)
    words, count = ctypes.POINTER(ctypes.c_wchar_p)(), ctypes.c_int()
    split = ctypes.windll.shell32.CommandLineToArgvW
    split.restype = type(words)
    words = split(f"program {line}", ctypes.byref(count))  # the first word has rules of its own
    return words[1 : count.value]


def own_terminal(number):
    """Arguments for `Popen` that give a command a terminal of its own, in which it heeds this signal."""
    if WINDOWS:
        return {"creationflags": subprocess.CREATE_NO_WINDOW}
    return {"start_new_session": True, "preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}


def signal_terminal(pid, number):
    """Signals all processes in the terminal of this one, as a key does."""
    if WINDOWS:
        key = signal.CTRL_C_EVENT if number == signal.SIGINT else signal.CTRL_BREAK_EVENT
        subprocess.run([sys.executable, "-c", _PRESSING, str(pid), str(int(key))], check=True)
    else:
        os.killpg(pid, number)
