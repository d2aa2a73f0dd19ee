"""Which values of each option can be chosen on this machine, why the others cannot, and what to propose."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...engine.config import CPU, LOCAL, NCNN_VULKAN, VULKAN, Config, engines_with
from ...engine.ir.backend import Device
from ...engine.runners.ncnn.options import DROPPED


def serves(device: Device, config: Config) -> bool:
    """Whether a device is one of those of the configuration's engine, place and version."""
    return (device.engine, device.on, device.version) == (config.engine, config.on, config.version)


def device_of(config: Config, devices: Sequence[Device]) -> Device | None:
    """Returns the device that a configuration runs on. An engine lists its best device first."""
    own = (device for device in devices if serves(device, config))
    return next((device for device in own if config.device in (None, device.index)), None)


def engine_title(config: Config) -> str:
    return f"{config.engine} {config.version}" if config.version else config.engine


def why_not_option(config: Config, key: str, value: object = None) -> str:
    return "" if config.traits.has(key, value) else f"Applies only to {', '.join(engines_with(key, value))}."


def why_not_value(config: Config, devices: Sequence[Device], key: str, value: object) -> str:
    if config.traits.has(key) and (refusal := why_not_option(config, key, value)):
        return refusal
    device = device_of(config, devices)
    if key == "device" and value is not None and devices and device is None:
        return "There is no such device."
    if device and (reason := device.lacks.get(f"{key}={value}")):
        return f"Not available on {device.name}: {reason}."
    return ""


def elsewhere(config: Config, devices: Sequence[Device], key: str, value: Any) -> Config | None:
    """Returns the nearest configuration in the same place that has a value which this engine or version lacks."""
    if value == getattr(config, key):
        return None
    is_dropped = f"{key}={value}" in DROPPED and config.engine == NCNN_VULKAN.name
    if config.traits.has(key, value) and not (is_dropped and why_not_value(config, devices, key, value)):
        return None
    near = (device for device in devices if device.on == config.on)
    others = [replace(config, engine=x.engine, device=None, version=x.version, **{key: value}) for x in near]
    able = [x for x in others if x.traits.has(key, value) and not why_not_value(x, devices, key, value)]
    return min(able, key=lambda x: (x.on_gpu < config.on_gpu, x.traits.is_ncnn != config.traits.is_ncnn), default=None)


def sample_configs(devices: Sequence[Device]) -> tuple[Config, Config]:
    """Returns fp32 and fp16, on Vulkan if `devices` have it."""
    vulkan = Config(VULKAN.name, precision="fp16s")
    if device_of(vulkan, devices) is None:
        return Config(CPU.name), vulkan.fallback()
    half = "fp16p" if why_not_value(vulkan, devices, "precision", "fp16s") else "fp16s"
    return Config(VULKAN.name), replace(vulkan, precision=half)


def supported(config: Config, devices: Sequence[Device]) -> Config:
    """Returns `config` with the default in place of each value that its engine or device lacks."""
    here = [device.engine for device in devices if device.on == LOCAL]
    if here and config.on == LOCAL and config.engine not in here and not config.version:
        config = replace(config, engine=here[0])
    if config.on != LOCAL or not config.traits.has("version"):
        config = replace(config, version=None)
    for key in sorted(config.settings(), key=lambda key: key != "device"):
        if why_not_option(config, key) or why_not_value(config, devices, key, getattr(config, key)):
            default: dict[str, Any] = {key: getattr(Config, key)}
            config = replace(config, **default)
    return config
