"""What an agent's ncnn can do: its devices, and their options."""

from contextlib import closing

import numpy as np

from ...config import LOCAL, NCNN, NCNN_VULKAN, OPTIONS, Config
from ...ir.backend import Device, Unavailable
from ...support.errors import InputError
from ...support.progress import Progress, silent
from . import versions
from .link import Link, connect
from .net import Net
from .options import DROPPED, ncnn_options
from .protocol import Act, Action, Code, Status
from .tracer.installing import why_untraced

_SOFTWARE = 3  # of `GpuInfo.type`
_MOST_GPUS = 16
_PROBE = b"7767517\n2 2\nInput x 0 1 x\nReLU y 1 1 x y\n"
_GPU_NEEDS = {
    "fp16p": ("use_fp16_packed",),
    "fp16s": ("use_fp16_storage",),
    "fp16a": ("use_fp16_arithmetic",),
    "bf16": ("use_bf16_storage", "use_bf16_packed"),
}


def devices(on_gpu: bool, on: str = LOCAL, progress: Progress = silent, version: int | None = None) -> list[Device]:
    """ncnn's default first. Raises `Unavailable` if there is none."""
    return _devices(connect(Config(NCNN.name, on=on, version=version), progress), on_gpu)


def add_release(version: int, progress: Progress = silent) -> str:
    """Downloads a release unless it is there, and tries it. Returns a sentence on how to use it."""
    versions.add(version, progress)
    devices(on_gpu=False, version=version)
    cpu, gpu = (Config(traits.name, version=version) for traits in (NCNN, NCNN_VULKAN))
    try:
        devices(on_gpu=True, version=version)
    except Unavailable as reason:
        return f"Added. Profile in it with: -c {cpu}\n{reason}"
    return f"Added. Profile in it with: -c {cpu} or -c {gpu}"


def device_for(link: Link, config: Config) -> Device:
    found = _devices(link, config.on_gpu)
    device = next((device for device in found if config.device in (None, device.index)), None)
    if device is None:
        known = "; ".join(f"{device.index}: {device.name}" for device in found)
        raise InputError(f"device={config.device} is not available: ncnn has {known}.")
    device.require(config)
    return device


def _devices(link: Link, on_gpu: bool) -> list[Device]:
    found = link.once((Device, on_gpu), lambda: _gpus(link) if on_gpu else [_cpu(link)])
    if not found:
        whose = f"ncnn on {link.transport.label}" if link.remote else f"ncnn {link.version}"
        raise Unavailable(
            f"{whose} finds no Vulkan device. It needs a build with Vulkan, and the GPU's Vulkan driver or a software "
            "one such as Mesa's lavapipe."
        )
    return list(found)


def _device(link: Link, engine: str, index: int, name: str, lacks: dict[str, str], software: bool = False) -> Device:
    name = f"ncnn {link.version} on {name}{', software driver' * software}{', emulated' * link.emulated}"
    lacks = _without_switches(link, Config(engine), index) | lacks
    details, cores = {"ncnn": link.version}, link.cores["all"] if link.remote else 0
    on, version = link.transport.on, link.transport.version
    return Device(engine, index, name, software, details, lacks, link.emulated, on, cores, version)


def _without_switches(link: Link, plain: Config, index: int) -> dict[str, str]:
    """As `Device.lacks`, the settings that need an option which this ncnn cannot set."""
    lacks, usual = {}, ncnn_options(plain)
    with closing(Net(link, plain, index)) as net:
        settings = [("pack", "1"), ("precision", "bf16"), *(("conv", value) for value in OPTIONS["conv"].values)]
        for key, value in settings:
            options = ncnn_options(Config.parse(f"{plain},{key}={value}")) if plain.traits.has(key, value) else {}
            if any(net.option(name) is None for name in options if options[name] != usual.get(name, True)):
                lacks[f"{key}={value}"] = "this build of ncnn has no switch for it"
    return lacks


def _cpu(link: Link) -> Device:
    widest = _stored(link, "fp32")[0]
    lacks = {f"pack={n}": f"ncnn packs by up to {widest} here, or not at all" for n in (4, 8, 16) if n != widest}
    for precision in ("fp16s", "fp16a", "bf16"):
        if _stored(link, precision)[1] != 16:
            lacks[f"precision={precision}"] = "ncnn keeps blobs in fp32 on this processor"
    if not link.cores["little"]:
        lacks["cores=little"] = "ncnn finds no little cores there"
    return _device(link, NCNN.name, 0, f"{link.transport.label if link.remote else 'the CPU'} ({link.machine})", lacks)


def _stored(link: Link, precision: str) -> tuple[int, int]:
    """The packing and the bits that ncnn gives a blob on this processor."""
    with closing(Net(link, Config(NCNN.name, precision, threads=1))) as net:
        if not (net.load_graph(_PROBE) and net.load_weights(None)):
            raise Unavailable(f"ncnn on {link.transport.label} cannot load a ReLU ({link.last_words()}).")
        value = np.zeros((16, 1, 1), np.float32)
        blob = net.run([Action(Act.BEGIN, 1), Action(Act.GIVE, 0, value), Action(Act.STEP, 1)])[1][-1]
        return blob.pack, blob.bits


def _gpus(link: Link) -> list[Device]:
    why_untraced(link)  # installs the tracer, which ncnn takes only before it first looks for GPUs
    reply = link.ask(Code.GPUS)
    if reply.status is not Status.DONE:
        if link.remote:
            return []
        raise Unavailable(f"The wheel of ncnn {link.version} has no Vulkan. Use -c ncnn, or another version.")
    listed = enumerate(zip(reply.lines[:_MOST_GPUS], reply.numbers[1:], strict=False))
    found = [_gpu(link, index, name, kind == _SOFTWARE) for index, (name, kind) in listed]
    return sorted(found, key=lambda device: device.index != reply.numbers[0])


def _why_dropped(link: Link) -> str:
    last = versions.LAST_WITH_IMAGES
    reason = f"the last ncnn that has it is {last}"
    if link.remote:
        return reason
    return f"{reason}. Add that with `layerscope devices --ncnn {last}`, and choose version={last}"


def _gpu(link: Link, index: int, name: str, software: bool) -> Device:
    lacks = {f"pack={n}": "ncnn packs by 4 on Vulkan" for n in OPTIONS["pack"].values if n not in ("auto", "4", "8")}
    for setting, option in DROPPED.items():
        with closing(Net(link, Config.parse(f"{NCNN_VULKAN.name},{setting}"), index)) as net:
            net.load_graph(_PROBE)
            if (value := net.option(option)) is None:
                lacks[setting] = _why_dropped(link)
            elif not value:
                lacks[setting] = "ncnn does not use it on this device"
    for precision, options in _GPU_NEEDS.items():
        with closing(Net(link, Config(NCNN_VULKAN.name, precision), index)) as net:
            net.load_graph(_PROBE)  # which switches off what the device cannot do
            if all(net.option(option) == 0 for option in options):
                lacks[f"precision={precision}"] = "ncnn does not use it on this device"
    return _device(link, NCNN_VULKAN.name, index, f"{link.transport.label}, " * link.remote + name, lacks, software)
