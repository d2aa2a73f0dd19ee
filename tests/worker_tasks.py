"""Tasks that misbehave, in a module that a worker can import."""

import os
import signal
import subprocess
import sys
import tempfile
import time

from layerscope.engine.support.files import replacing
from layerscope.engine.support.parent import fall_back_on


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


def hang_while_writing(path, progress):
    with replacing(path), tempfile.TemporaryDirectory() as folder:
        progress(folder, 0)
        time.sleep(600)


def die_half_way(number, progress):
    fall_back_on("half")
    os.kill(os.getpid(), signal.Signals(number))
