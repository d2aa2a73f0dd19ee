"""Both agents, running real ncnn on this machine's Vulkan driver under the validation layer."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from phones import ARM64, elf
from troubled import need

from layerscope.engine.runners.ncnn import link, places
from layerscope.engine.runners.ncnn.android import adb, build, library
from layerscope.engine.runners.ncnn.tracer.build import LINUX_TARGETS, tracer_for

_VALIDATED = "export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LOADER_DEBUG=layer"
_CHECKS = "VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"


@dataclass
class Agent:
    config: str
    log: Path  # of its standard error

    def complaints(self):
        """The names of the rules that the validation layer has seen broken."""
        said = self.log.read_text(errors="replace")
        if not re.search("Insert instance layer .?VK_LAYER_KHRONOS_validation", said):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("the validation layer is not installed")
        return set(re.findall(r"Validation (?:Error|Warning): \[ (\S+)", said))


@pytest.fixture(autouse=True)
def _timed_briefly(brief_timing):
    """These tests are about what is measured, and not how precisely."""


@pytest.fixture(scope="session")
def wheel_as_library(tmp_path_factory):
    """The command that starts the C agent."""
    from tracer import wheel_as_library

    wheel_as_library.build(folder := tmp_path_factory.mktemp("library"), build.SOURCE)
    return f'"{sys.executable}" -P "{wheel_as_library.__file__}" "{folder}"'


@pytest.fixture(params=["Python agent", "C agent"])
def agent(request, tmp_path_factory, monkeypatch):
    """The Python agent gets the tracer that is shipped, and the C agent one that `ziglang` builds."""
    need("ncnn-vulkan")
    if sys.platform != "linux":
        pytest.skip("the devices are played by a Linux shell")
    log = tmp_path_factory.mktemp("agent") / "log"
    start = f"{_VALIDATED} {_CHECKS}; exec 2>>{log}"
    if request.param == "Python agent":
        places.add("traced", ["sh", "-c", f'{start}; PATH={Path(sys.executable).parent}:$PATH exec sh -c "$1"', "sh"])
        yield Agent("ncnn-vulkan,on=traced", log)
        link.disconnect()
        places.remove("traced")
        return
    phone = request.getfixturevalue("phone")
    program = phone.program("agent", f"#!/bin/sh\n{start}; exec {request.getfixturevalue('wheel_as_library')}\n")
    monkeypatch.setattr(adb, "agent_for", lambda abi: program)
    monkeypatch.setattr(adb, "tracer_for", lambda target: tracer_for(LINUX_TARGETS[os.uname().machine]))
    (phone.folder / "libncnn.so").write_bytes(elf(ARM64))
    library.remember(phone.folder / "libncnn.so")
    yield Agent("ncnn-vulkan,on=adb", log)
