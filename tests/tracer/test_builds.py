"""The tracer for other machines."""

import subprocess
import sys

import pytest

from layerscope.engine.ir.backend import Unavailable
from layerscope.engine.runners.ncnn.android.build import ABIS
from layerscope.engine.runners.ncnn.tracer.build import LINUX_TARGETS, linux_tracer, tracer_for

IN_EVERY_C_LIBRARY = {"clock_gettime", "dlopen", "dlsym", "getenv", "realloc", "strcmp"}


@pytest.mark.skipif(sys.platform != "linux", reason="it takes readelf")
@pytest.mark.parametrize("target", [*LINUX_TARGETS.values(), *(abi.target for abi in ABIS)])
def test_it_builds_and_needs_only_the_c_library(target):
    """A compiler's helper, such as for a 64-bit division, would be missing on the device."""
    pytest.importorskip("ziglang")
    listing = subprocess.run(["readelf", "-W", "--dyn-syms", tracer_for(target)], capture_output=True, text=True).stdout
    symbols = [words[-2:] for words in map(str.split, listing.splitlines()) if "GLOBAL" in words]
    assert {name for section, name in symbols if section == "UND"} == IN_EVERY_C_LIBRARY
    assert "vkGetInstanceProcAddr" in {name for _, name in symbols}


def test_an_unknown_processor_is_named():
    with pytest.raises(Unavailable, match=r"aarch64.*not on mips64"):
        linux_tracer("mips64")
