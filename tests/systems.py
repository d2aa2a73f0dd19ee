"""What a user's shell and keyboard do, on POSIX and on Windows."""

import ctypes
import os
import shlex
import signal
import subprocess
import sys

import psutil

WINDOWS = sys.platform == "win32"

# Only a process on the same console can press a key there.
_PRESSING = """
import ctypes, signal, sys
kernel = ctypes.windll.kernel32
signal.signal(signal.SIGINT, signal.SIG_IGN)
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1])) and kernel.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)
"""


def split_command(line):
    """The words that a program gets when `line` is typed."""
    if not WINDOWS:
        return shlex.split(line)
    split, count = ctypes.windll.shell32.CommandLineToArgvW, ctypes.c_int()
    split.restype = ctypes.POINTER(ctypes.c_wchar_p)
    words = split(f"program {line}", ctypes.byref(count))  # the first word has rules of its own
    return words[1 : count.value]


def own_terminal(number):
    """Arguments for `Popen` that give a command a terminal of its own, in which it heeds this signal."""
    if WINDOWS:
        return {"creationflags": subprocess.CREATE_NO_WINDOW}
    return {"start_new_session": True, "preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}


def signal_terminal(pid, number):
    """Signals all processes in the terminal of this one, as a key does."""
    if not WINDOWS:
        os.killpg(pid, number)
    elif number == signal.SIGINT:
        subprocess.run([sys.executable, "-c", _PRESSING, str(pid)], check=True)
    else:
        for process in reversed([psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]):
            if "python" in process.name():
                _send_ctrl_break(process.pid)


def _send_ctrl_break(pid):
    """Wine's console does not pass this key on. So start the thread that Windows's console starts for it."""
    kernel, everything = ctypes.WinDLL("kernel32"), 0x1FFFFF
    process = kernel.OpenProcess(everything, False, pid)
    assert kernel.CreateRemoteThread(process, None, 0, kernel.CtrlRoutine, int(signal.CTRL_BREAK_EVENT), 0, None)
