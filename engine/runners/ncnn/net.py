"""The `ncnn` package, its devices, and a network loaded in it."""

import platform
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...config import OPTIONS, Config
from ...ir.backend import Device, Unavailable
from ...support.errors import InputError
from ...support.host import default_threads
from .log import last_words, logged
from .options import ncnn_options

_SOFTWARE = 3  # of `GpuInfo.type`
_PROBE = "7767517\n2 2\nInput x 0 1 x\nReLU y 1 1 x y\n"
_GPU_NEEDS = {
    "fp16p": ("use_fp16_packed",),
    "fp16s": ("use_fp16_storage",),
    "fp16a": ("use_fp16_arithmetic",),
    "bf16": ("use_bf16_storage", "use_bf16_packed"),
}


def package() -> Any:
    try:
        import ncnn
    except ImportError as error:
        raise Unavailable(f"The ncnn package cannot be loaded ({error}). Add it with: pip install ncnn") from None
    return ncnn


def devices(on_gpu: bool) -> list[Device]:
    try:
        package()
    except Unavailable:
        return []
    return list(_gpus()) if on_gpu else [_cpu()]


def device_for(config: Config) -> Device:
    ncnn, found = package(), devices(config.on_gpu)
    if not found:
        raise Unavailable(
            "The installed ncnn package finds no Vulkan device. Install the GPU's Vulkan driver, or a software one "
            "such as Mesa's lavapipe."
        )
    index = ncnn.get_default_gpu_index() if config.on_gpu and config.device is None else config.device or 0
    if index >= len(found):
        known = "; ".join(f"{device.index}: {device.name}" for device in found)
        raise InputError(f"device={index} is not available: ncnn has {known}.")
    device: Device = found[index]
    device.require(config)
    return device


def new_net(config: Config, device: int = 0) -> Any:
    net = package().Net()
    net.opt.num_threads = min(net.opt.num_threads, default_threads())  # ncnn does not see a container's quota
    for name, value in ncnn_options(config).items():
        if hasattr(net.opt, name):  # older releases lack some
            setattr(net.opt, name, value)
    if config.on_gpu:
        net.set_vulkan_device(device)
    return net


@cache
def has_layer(type: str) -> bool:
    with logged():
        return package().create_layer(type) is not None


@cache
def _cpu() -> Device:
    ncnn = package()
    widest = _stored("fp32")[0]
    lacks = {f"pack={n}": f"ncnn packs by up to {widest} here, or not at all" for n in (4, 8, 16) if n != widest}
    for precision in ("fp16s", "fp16a", "bf16"):
        if _stored(precision)[1] != 16:
            lacks[f"precision={precision}"] = "ncnn keeps blobs in fp32 on this processor"
    name = f"ncnn {ncnn.__version__} on the CPU ({platform.machine()})"
    return Device("ncnn", 0, name, details={"ncnn": ncnn.__version__}, lacks=lacks)


def _stored(precision: str) -> tuple[int, int]:
    """The packing and the bits that ncnn gives a blob on this processor."""
    ncnn, net = package(), new_net(Config("ncnn", precision, threads=1))
    net.load_param_mem(_PROBE)
    net.load_model(ncnn.DataReaderFromEmpty())
    with net.create_extractor() as extractor:
        extractor.input("x", ncnn.Mat(np.zeros((16, 1, 1), np.float32)).clone())
        blob = extractor.extract("y", 1)[1]
        return blob.elempack, blob.elembits()


@cache
def _gpus() -> tuple[Device, ...]:
    ncnn = package()
    with logged():  # it lists every device's features
        return tuple(_gpu(index) for index in range(ncnn.get_gpu_count() if hasattr(ncnn, "get_gpu_count") else 0))


def _gpu(index: int) -> Device:
    ncnn = package()
    info = ncnn.get_gpu_info(index)
    lacks = {f"pack={n}": "ncnn packs by 4 on Vulkan" for n in OPTIONS["pack"].values if n not in ("auto", "4")}
    for precision, options in _GPU_NEEDS.items():
        net = new_net(Config("ncnn-vulkan", precision), index)
        net.load_param_mem(_PROBE)  # which switches off what the device cannot do
        if not any(getattr(net.opt, option, False) for option in options):
            lacks[f"precision={precision}"] = "ncnn does not use it on this device"
    software = info.type() == _SOFTWARE
    name = f"ncnn {ncnn.__version__} on {info.device_name()}{', software driver' * software}"
    return Device("ncnn-vulkan", index, name, software, {"ncnn": ncnn.__version__}, lacks)


def load_files(net: Any, graph: Path, weights: Path, binary: bool, shown: Path) -> None:
    """`shown` is the user's name for the model."""
    with logged():
        refused = (net.load_param_bin if binary else net.load_param)(str(graph)) or net.load_model(str(weights))
    if refused:
        raise InputError(
            f"{shown}: ncnn cannot load this model ({last_words()}). `layerscope info` lists its problems."
        )
