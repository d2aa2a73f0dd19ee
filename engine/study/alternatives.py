"""What a sweep tries: the sensible configurations of a machine, and smaller sizes of the input."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ..config import CPU, LOCAL, NCNN_VULKAN, OPTIONS, VULKAN, Config
from ..ir.backend import Device, Unavailable
from ..judge.answers.reader import main_input
from ..model.graph import Model
from ..model.shapes import fits
from ..model.spec import InputSpec
from ..runners.ncnn.masks import may_use_winograd
from ..runners.registry import devices_for, engine
from ..runners.runner import Blobs, shapes_of
from ..support.errors import InputError
from ..support.progress import Progress, silent

_VARIED = ("cores", "storage", "conv", "pack", "fuse", "weights", "threads", "coopmat", "shared")  # by their effect
_FEWER_VALUES = {"weights": ("fp16",), "threads": ("1",), "coopmat": ("off",), "shared": ("off",)}
_SHARES = (0.9, 0.8, 0.7, 0.6, 0.5)  # of the height and the width
_STEPS = (32, 64, 16, 8, 4, 2, 1)  # that a side is a multiple of, the most customary first


def configs_to_try(model: Model, places: Sequence[Config] = (), progress: Progress = silent) -> list[Config]:
    """Returns the configurations for a sweep: each precision on each device, then those with one more key changed.

    The keys that matter most come first. Without `places`, it covers our own engines.
    """
    ranked: list[tuple[int, Config]] = []
    for place in places or (Config(CPU.name), Config(VULKAN.name)):
        found = devices_for(place, progress) if places else engine(place.engine).devices()
        for device in [device for device in found if not device.software] or found[:1]:
            ranked += _combinations(model, device, named=len(found) > 1)
        if place.on != LOCAL and not place.on_gpu:
            with suppress(Unavailable):  # a device's GPU is one of its options, if it has one
                gpu = engine(NCNN_VULKAN.name).devices_on(place.on)[0]
                ranked += () if gpu.software else _combinations(model, gpu, named=False)
    return [config for _, config in sorted(ranked, key=lambda pair: pair[0])]


def _combinations(model: Model, device: Device, named: bool) -> Iterator[tuple[int, Config]]:
    plain = Config(device.engine, device=device.index if named else None, on=device.on, version=device.version)
    plain = replace(plain, fuse="on") if plain.traits.has("fuse") else plain
    for config in [plain, *_variants(model, device, plain, "precision")]:
        yield 0, config
        for rank, key in enumerate(_VARIED, 1):
            yield from ((rank, variant) for variant in _variants(model, device, config, key))


def _variants(model: Model, device: Device, config: Config, key: str) -> Iterator[Config]:
    """Gives `config` with other values of `key`: those that the device has, and that can matter to this model."""
    more = [str(count) for count in (2, 4) if key == "threads" and count < device.cores]
    for value in (*_FEWER_VALUES.get(key, OPTIONS[key].values), *more):
        if key == "cores" and "cores=little" in device.lacks:
            continue
        if (key, value) == ("cores", "big") and device.on != LOCAL:  # which `auto` binds there
            continue
        if key == "weights" and config.precision != "fp32":
            continue
        if key == "conv" and not any(
            may_use_winograd(layer) if value.startswith("winograd") else layer.type == "Convolution"
            for layer in model.layers
        ):
            continue
        if key == "coopmat" and ("coopmat=on" in device.lacks or config.precision == "fp32"):
            continue
        settings = config.settings() | {key: value}
        with suppress(InputError):  # not a value of this engine, or of this device
            variant = Config.parse(",".join([config.engine, *map("=".join, settings.items())]))
            device.require(variant)
            if variant != config:
                yield variant


def variants_of(model: Model, config: Config, key: str) -> list[Config]:
    """Returns `config` with each other value of `key` that its device has, and that can matter to this model."""
    return list(_variants(model, _device_of(config), config, key))


def _device_of(config: Config) -> Device:
    devices = devices_for(config)
    return next((device for device in devices if device.index == config.device), devices[0])


def why_lacking(config: Config) -> str:
    """Says which of a configuration's values its engine or its device lacks. It is empty if there is none."""
    device = _device_of(config)
    try:
        device.require(config)
    except InputError as error:
        return str(error)
    return config.why_invalid()


def smaller_sizes(model: Model, inputs: Blobs) -> list[list[InputSpec]]:
    """Returns smaller shapes of the picture among `inputs`, in about the same proportions, that the graph allows."""
    shapes, blob = shapes_of(inputs), main_input(inputs) or ""
    found: dict[tuple[int, ...], None] = {}
    for share in _SHARES if blob else ():
        channels, *sides = shapes[blob]
        steps = (step for step in _STEPS if 4 * step <= min(sides))
        choices = ((channels, *(step * round(share * side / step) for side in sides)) for step in steps)
        if (shape := next((x for x in choices if fits(model, {**shapes, blob: x})), None)) and shape != shapes[blob]:
            found[shape] = None
    if not found:
        raise InputError(
            f"{model.path}: no smaller input fits this model. If its graph is tied to one size, export it again at a "
            "smaller one. Otherwise name sizes with --shape."
        )
    return [[InputSpec(blob, shape=shape)] for shape in found]
