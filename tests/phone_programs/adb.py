"""A stand-in for adb, whose phones are a folder of this machine. It knows only `devices -l`, `shell -T` and `push`.

usage: adb.py FOLDER ARGUMENTS...

FOLDER holds the list `attached`, the phone's programs and its `storage`. While it holds a file `text-mode`, the
standard streams are mangled as Windows' C runtime mangles adb's.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

FOLDER = Path(sys.argv[1])
TEXT_MODE = (FOLDER / "text-mode").exists()


def write(descriptor, data):
    with open(descriptor, "wb", closefd=False) as stream:
        stream.write(data.replace(b"\n", b"\r\n") if TEXT_MODE else data)


def copy_output(pipe, descriptor):
    while data := pipe.read1():
        write(descriptor, data)


def copy_input(pipe):
    with suppress(OSError), pipe:
        ended = b""
        while not ended and (data := os.read(0, 1 << 16)):
            if TEXT_MODE:
                data += os.read(0, 1) if data.endswith(b"\r") else b""  # it waits to see whether LF follows
                data, ended, _ = data.replace(b"\r\n", b"\n").partition(b"\x1a")
            pipe.write(data)
            pipe.flush()


def on_the_phone(text):
    return text.replace("/data/local/tmp", (FOLDER / "storage").as_posix())


def shell(words):
    """As the real one, it joins the words with spaces, and does not quote them."""
    pipe, environment = subprocess.PIPE, os.environ | {"PATH": f"{FOLDER}{os.pathsep}{os.environ['PATH']}"}
    command = ["sh", "-c", on_the_phone(" ".join(words))]
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment)
    threading.Thread(target=copy_input, args=(process.stdin,), daemon=True).start()
    (errors := threading.Thread(target=copy_output, args=(process.stderr, 2))).start()
    copy_output(process.stdout, 1)
    errors.join()
    return process.wait() % 256


def push(source, target):
    """As the real one, it keeps the file's time, and prints its errors on standard output."""
    if (FOLDER / "full").exists():
        reason = "remote write failed: No space left on device"
        write(1, f"adb: error: failed to copy '{source}' to '{target}': {reason}\n{source}: 1 file pushed\n".encode())
        return 1
    shutil.copy2(source, on_the_phone(target))
    os.chmod(on_the_phone(target), 0o666)
    write(1, b"1 file pushed, 0 skipped.\n")
    return 0


def list_phones(attached):
    if (FOLDER / "stuck").exists():
        time.sleep(5)
    if (FOLDER / "starting").exists():
        (FOLDER / "starting").unlink()
        write(2, b"* daemon started successfully\n")
        attached = attached.replace(b" device ", b" offline ")
    write(1, b"List of devices attached\n" + attached + b"\n")
    return 0


def main(words):
    attached = (FOLDER / "attached").read_bytes()
    with (FOLDER / "calls").open("a") as calls:
        print(json.dumps(words), file=calls)
    match words:
        case ["devices", "-l"]:
            return list_phones(attached)
        case ["-s", serial, *_] if f"{serial} ".encode() not in attached:
            write(2, f"adb: device '{serial}' not found\n".encode())
            return 1
        case ["-s", _, "shell", "-T", *line]:
            return shell(line)
        case ["-s", _, "push", source, target]:
            return push(source, target)
    return 2


if __name__ == "__main__":
    os._exit(main(sys.argv[2:]))  # without waiting for more input
