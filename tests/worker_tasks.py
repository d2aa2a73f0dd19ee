"""Tasks that misbehave, in a module that a worker can import."""

import os
import subprocess
import sys
import time


def chatter(progress):
    print("a plugin's print")
    os.write(1, b"a driver's printf")
    progress("Chatting", 0.5)
    return os.getpid()


def fail(error, progress):
    raise error


def crash(progress):
    os._exit(139)


def hang(progress):
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    progress("Hanging", 0)
    time.sleep(600)
