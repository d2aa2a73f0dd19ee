"""Makes the Python agent pass for the C agent, by escaping its bytes as docs/internals/protocol.md says.

usage: with_escapes.py COMMAND...
"""

import os
import re
import subprocess
import sys
import threading
from contextlib import suppress


def copy_requests(pipe):
    with suppress(OSError), pipe:
        while data := os.read(0, 1 << 16):
            data += os.read(0, 1) if data.endswith(b"\x1b") else b""
            pipe.write(re.sub(rb"(?s)\x1b(.)", lambda pair: bytes([pair[1][0] ^ 0x40]), data))
            pipe.flush()


def main(command):
    agent = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    threading.Thread(target=copy_requests, args=(agent.stdin,), daemon=True).start()
    while data := agent.stdout.read1():
        sys.stdout.buffer.write(re.sub(rb"[\r\x1a\x1b]", lambda byte: bytes([0x1B, byte[0][0] ^ 0x40]), data))
        sys.stdout.buffer.flush()
    status = agent.wait()
    return 128 - status if status < 0 else status


if __name__ == "__main__":
    os._exit(main(sys.argv[1:]))
