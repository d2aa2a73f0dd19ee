"""Calls a function in a process of its own, where a crash costs nothing else."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .errors import EngineError, Error

T = TypeVar("T")


def apart(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)` in a new process. If that crashes, this raises `EngineError`."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
    done = subprocess.run(command, input=pickle.dumps((function, arguments)), capture_output=True, check=False)
    if done.returncode:
        raise EngineError(f"its process ended with status {done.returncode}")
    result: T | Error = pickle.loads(done.stdout)
    if isinstance(result, Error):
        raise result
    return result


def _serve() -> None:
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # drivers and plugins print as they like
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            result = function(*arguments)
        except Error as error:
            result = error
        pickle.dump(result, answer)
    os._exit(0)  # some Vulkan drivers crash when they are unloaded
