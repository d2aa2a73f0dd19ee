"""These tests run under the validation layer, which makes the engine raise on any message."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
from systems import WINDOWS

from layerscope.engine import vulkan
from layerscope.engine.config import Config

VALIDATION = "LAYERSCOPE_VULKAN_VALIDATION"
_FIND_LAYER = """
import sys, vulkan
sys.exit(not any("KHRONOS_validation" in layer.layerName for layer in vulkan.vkEnumerateInstanceLayerProperties()))
"""

# The instance reads the variable once, and an earlier test may open it. The search runs apart, since it loads Vulkan.
if not subprocess.run([sys.executable, "-c", _FIND_LAYER], capture_output=True).returncode:
    os.environ[VALIDATION] = "1"


@pytest.fixture(scope="session", autouse=True)
def adapter():
    if not (vulkan.devices() and (os.environ.get(VALIDATION) or WINDOWS)):  # Wine loads no layers
        excuse = pytest.fail if os.environ.get("CI") else pytest.skip
        excuse("these tests need a Vulkan driver and the validation layer")
    from layerscope.engine.vulkan.instance import adapters

    return adapters()[0]


@pytest.fixture(autouse=True)
def no_messages_left(adapter):
    from layerscope.engine.vulkan.instance import raise_validation_messages

    yield
    raise_validation_messages()


@pytest.fixture
def pretend(adapter, monkeypatch):
    """Changes what the engine believes of the device."""

    def change(**capabilities):
        monkeypatch.setattr(adapter, "capabilities", replace(adapter.capabilities, **capabilities))

    return change


@pytest.fixture
def as_gpu(adapter, pretend):
    """On a software driver, the kernels, specialised pipelines and staged transfers that a graphics card gets."""
    if adapter.capabilities.software:
        pretend(kind="discrete", cores=8, unified_memory=False)


@pytest.fixture
def need(adapter):
    """Skips where the device lacks an option of a configuration, and returns the configuration."""

    def check(config):
        lacks = adapter.capabilities.describe().lacks
        for key, value in Config.parse(config).settings().items():
            if reason := lacks.get(f"{key}={value}"):
                pytest.skip(f"{key}={value}: {reason}")
        return config

    return check
