"""What to run a model on, and how. The command line's keys and the window's controls derive from `Config`."""

import os
import re
from dataclasses import dataclass, field, fields, replace
from enum import IntFlag
from functools import lru_cache
from itertools import product
from typing import Any

from .support.errors import InputError
from .support.host import MAX_THREADS
from .support.phrases import did_you_mean


@dataclass(frozen=True)
class Traits:
    """What is known of an engine without loading it. Code asks these, never an engine's name."""

    name: str
    summary: str
    keys: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()  # "key=value" of those keys that it never has
    on_gpu: bool = False
    is_ncnn: bool = False
    falls_back_to: "Traits | None" = None  # runs the layers that it cannot

    @property
    def is_reference(self) -> bool:
        return self is REFERENCE

    def has(self, key: str, value: object = None) -> bool:
        return key in self.keys and f"{key}={value}" not in self.lacks


_TUNING, _PLANNING = ("precision", "pack", "conv"), ("weights", "fuse", "reuse", "mimic")
_CPU_LACKS, _GPU_LACKS = ("precision=fp16p",), ("pack=16", "conv=winograd63")

REFERENCE = Traits("reference", "slow and exact, in NumPy")
CPU = Traits(
    "cpu", "Layerscope's SIMD engine", (*_TUNING, *_PLANNING, "isa", "threads"), _CPU_LACKS, falls_back_to=REFERENCE
)
VULKAN = Traits(
    "vulkan",
    "Layerscope's GPU engine",
    (*_TUNING, *_PLANNING, "storage", "device", "coopmat", "shared"),
    _GPU_LACKS,
    on_gpu=True,
    falls_back_to=CPU,
)
NCNN = Traits(
    "ncnn",
    "real ncnn, on the CPU",
    (*_TUNING, "threads", "on", "cores", "version"),
    _CPU_LACKS,
    is_ncnn=True,
    falls_back_to=REFERENCE,
)
NCNN_VULKAN = Traits(
    "ncnn-vulkan",
    "real ncnn, on the GPU",
    (*_TUNING, "storage", "device", "on", "version"),
    _GPU_LACKS,
    on_gpu=True,
    is_ncnn=True,
    falls_back_to=NCNN,
)
ENGINES = {traits.name: traits for traits in (CPU, VULKAN, REFERENCE, NCNN, NCNN_VULKAN)}
"""By name. `runners.registry.register` adds to it."""

AUTO_BASELINE, NO_BASELINE = "auto", "none"
DEFAULT_BASELINE = AUTO_BASELINE
LOCAL = "local"
DEVICE_NAME = r"\w[\w.-]{0,63}"


class Mask(IntFlag):
    """A layer's parameter 31. Each bit switches something off for that layer."""

    FP16_ARITHMETIC = 1
    FP16_STORAGE = 2
    BF16 = 4
    INT8_OPTIONS = 8
    VULKAN = 16
    GEMM = 32
    WINOGRAD = 64
    THREADS = 128


@dataclass(frozen=True)
class Option:
    """One key of a configuration string. It takes one of `values`, of `numbers` or `auto`, or a place."""

    label: str
    help: str
    values: tuple[str, ...] = ()
    numbers: range = range(0)

    @property
    def choices(self) -> str:
        """What the key takes, as text for help and error messages."""
        if self.numbers == _RELEASES:
            return "auto, or a release from devices --ncnn"
        return ", ".join(self.values) or ("auto, or a number" if self.numbers else _PLACES)


_RELEASES = range(2020_01_01, 2100_01_01)
_PLACES = "local, adb, adb:SERIAL, ssh:HOST, or a name from devices --add"
# An address can pass neither for an option nor for shell code. Those of wireless phones hold blanks and brackets.
_PLACE = re.compile(rf"adb:[\w\[][\w.@:%+\[\]() -]{{0,255}}|[a-z]+:\w[\w.@:%+-]{{0,255}}|{DEVICE_NAME}")


def _option(label: str, help: str, values: str = "", numbers: range = range(0)) -> Any:
    option = Option(label, help, tuple(values.split()), numbers)
    return field(default=option.values[0] if values else None if numbers else LOCAL, metadata={"option": option})


@dataclass(frozen=True)
class Config:
    engine: str = "cpu"
    precision: str = _option(
        "Precision",
        "How blobs are stored and computed. fp16p: pairs of halves in 32-bit words; fp16s: 16-bit storage, "
        "fp32 arithmetic; fp16a: 16-bit arithmetic too; bf16: bfloat16 storage.",
        "fp32 fp16p fp16s fp16a bf16",
    )
    weights: str = _option("Weights", "How weights are stored; auto: as the blobs.", "auto fp32 fp16")
    pack: str = _option(
        "Packing",
        "How many channels are interleaved. auto: whatever is fastest; a number: the widest packing up to it that "
        "divides a blob's outer extent. On Vulkan, ncnn has 8 up to version 20250503.",
        "auto 1 4 8 16",
    )
    storage: str = _option("Storage", "Where blobs live. ncnn has images up to version 20250503.", "buffer image")
    conv: str = _option(
        "Convolution",
        "The convolution algorithm, where a layer allows it.",
        "auto direct gemm winograd23 winograd43 winograd63",
    )
    fuse: str = _option("Fuse", "Merge neighbouring layers into one kernel.", "off on")
    reuse: str = _option("Reuse memory", "Share memory between blobs that are not alive together.", "on off")
    isa: str = _option(
        "Instruction set",
        "Which build of the CPU kernels runs.",
        "auto generic sse2 avx avx2 avxvnni avx512 avx512vnni neon neon82",
    )
    threads: int | None = _option(
        "Threads", "CPU threads; auto: one for each physical core.", numbers=range(1, MAX_THREADS + 1)
    )
    device: int | None = _option("Device", "The Vulkan device's index; auto: the best.", numbers=range(256))
    coopmat: str = _option("Cooperative matrices", "Use the GPU's matrix units.", "auto on off")
    shared: str = _option("Shared memory", "Stage tiles in workgroup shared memory.", "auto on off")
    on: str = _option("Run on", "Where ncnn runs: here, or on a phone or board.")
    cores: str = _option(
        "Cores",
        "Which of the device's cores ncnn is bound to, with a thread for each; auto: a device's big ones.",
        "auto big little all",
    )
    mimic: str = _option(
        "Mimic ncnn",
        "Follow ncnn's precision and algorithm for each layer: its Arm kernels on the CPU, its shaders on Vulkan. "
        "auto: on for fp16a on the CPU.",
        "auto on off",
    )
    version: int | None = _option(
        "ncnn version", "Which release of ncnn runs on this machine; auto: the installed one.", numbers=_RELEASES
    )
    mask: Mask = Mask(0)  # noqa: RUF009 - a flag is immutable. Set by `for_layer`; not a key.

    @staticmethod
    def parse(text: str) -> "Config":
        engine, *pairs = (part.strip() for part in text.split(","))
        if engine not in ENGINES:
            raise InputError(f'Configuration "{text}": {_unknown("engine", engine, tuple(ENGINES))}')
        settings: dict[str, Any] = {}
        for pair in filter(None, pairs):
            key, _, value = (part.strip() for part in pair.partition("="))
            try:
                if key in settings:
                    raise ValueError(f"{key} is given twice.")
                settings[key] = _parse_value(engine, key, value)
            except (ValueError, InputError) as error:
                raise InputError(f'Configuration "{text}": {error}') from None
        return Config(engine, **settings)

    @staticmethod
    def alternatives(text: str) -> "list[Config]":
        """Returns every combination that a text such as `vulkan,precision=fp32/fp16s,storage=buffer/image` stands for.

        If there are several, the engine may lack a value in some of them.
        """
        engine, *pairs = (part.strip() for part in text.split(","))
        choices = [(key.strip(), values) for key, _, values in (pair.partition("=") for pair in pairs if pair)]
        several = {key: values.split("/") for key, values in choices if "/" in values and key != "on"}
        if not several:
            return [Config.parse(text)]
        plain = Config.parse(
            ",".join([engine, *(pair for pair in pairs if pair.partition("=")[0].strip() not in several)])
        )
        try:
            if len(choices) > len(dict(choices)):
                raise ValueError("a key is given twice. Join its values with a slash, as in pack=4/8.")
            lists = [[_alternative(engine, key, value.strip()) for value in values] for key, values in several.items()]
        except ValueError as error:
            raise InputError(f'Configuration "{text}": {error}') from None
        return list(dict.fromkeys(replace(plain, **dict(zip(several, x, strict=True))) for x in product(*lists)))

    @property
    def traits(self) -> Traits:
        return ENGINES[self.engine]

    @property
    def on_gpu(self) -> bool:
        return self.traits.on_gpu

    @property
    def mimics(self) -> bool:
        if self.mimic == "auto":
            return self.traits.has("mimic") and not self.on_gpu and self.precision == "fp16a"
        return self.mimic == "on"

    @property
    def in_fp16(self) -> "Config":
        """This configuration if it is in fp16 already; otherwise with fp16a, ncnn's default on a phone."""
        return self if self.precision.startswith("fp16") else replace(self, precision="fp16a")

    def why_invalid(self) -> str:
        """Says which of its values the engine never has, as may be so with one of several alternatives."""
        lacking = (key for key, value in self.settings().items() if not self.traits.has(key, value))
        return next((_not_for(self.engine, key, self.settings()[key]) for key in lacking), "")

    def settings(self) -> dict[str, str]:
        """The keys that differ from their defaults."""
        return {key: str(getattr(self, key)) for key in OPTIONS if getattr(self, key) != getattr(Config, key)}

    def __str__(self) -> str:
        return ",".join([self.engine, *(f"{key}={value}" for key, value in self.settings().items())])

    def for_layer(self, mask: int) -> "Config":
        """What is left of this configuration under a layer's mask. Kernels look up GEMM and WINOGRAD in `mask`."""
        return self._under(mask) if mask else self

    @lru_cache(maxsize=256)  # noqa: B019 - configurations are small, and a search asks this for every layer
    def _under(self, mask: int) -> "Config":
        off, precision, weights = Mask(mask & 255), self.precision, self.weights
        if Mask.FP16_ARITHMETIC in off and precision == "fp16a":
            precision = "fp16s"
        if (Mask.BF16 if precision == "bf16" else Mask.FP16_STORAGE) in off:
            precision = "fp32"
        if Mask.FP16_STORAGE in off and weights == "fp16":
            weights = "auto"
        threads = 1 if Mask.THREADS in off else self.threads
        return replace(self, precision=precision, weights=weights, threads=threads, mask=off)

    def fallback(self) -> "Config":
        """The nearest configuration of the engine that runs what this one cannot."""
        traits = self.traits.falls_back_to or self.traits
        kept = {key: getattr(self, key) for key in traits.keys}
        if kept.get("precision") == "fp16p":
            kept["precision"] = "fp16s"
        fallback = Config(traits.name, **kept, mask=self.mask)
        return replace(fallback, mimic="off") if fallback.mimics and not self.mimics else fallback


OPTIONS: dict[str, Option] = {item.name: item.metadata["option"] for item in fields(Config) if item.metadata}


def names_a_file(baseline: str) -> bool:
    """Whether the text of a baseline is a path, as opposed to a configuration or a word."""
    first = baseline.partition(",")[0].strip()
    is_path = any(sign in first for sign in "./\\") or os.path.isdir(first)
    return first not in (*ENGINES, AUTO_BASELINE, NO_BASELINE) and is_path


def baseline_name(baseline: str) -> str:
    """The baseline as it is shown: a file goes without its folder."""
    return os.path.basename(baseline) if names_a_file(baseline) else baseline


def check_baseline(baseline: str) -> None:
    """Refuses a wrong configuration before any work is done."""
    if baseline not in (AUTO_BASELINE, NO_BASELINE) and not names_a_file(baseline):
        Config.parse(baseline)


def engines_with(key: str, value: object = None) -> list[str]:
    return [name for name, traits in ENGINES.items() if traits.has(key, value)]


def _alternative(engine: str, key: str, value: str) -> Any:
    if ENGINES[engine].has(key) and value in OPTIONS[key].values:
        return value
    return _parse_value(engine, key, value)


def parse_release(text: str) -> int:
    """Returns the date that names a release of ncnn, as in 20240820 or 1.0.20240820."""
    if not (found := re.fullmatch(r"(?:1\.0\.)?(20[2-9][0-9]{5})", text)):
        raise InputError(f'A version of ncnn is the date of its release, such as 20240820, not "{text}".')
    return int(found[1])


def _parse_value(engine: str, key: str, value: str) -> str | int | None:
    if key not in OPTIONS:
        raise ValueError(_unknown("key", key, tuple(OPTIONS)))
    option = OPTIONS[key]
    if not ENGINES[engine].has(key):
        raise ValueError(f"{key} does not apply to {engine}, only to {', '.join(engines_with(key))}.")
    if option.values:
        if value not in option.values:
            raise ValueError(_unknown(key, value, option.values))
        if not ENGINES[engine].has(key, value):
            raise ValueError(_not_for(engine, key, value))
        return value
    if not option.numbers:
        if not _PLACE.fullmatch(value):
            raise ValueError(f'{key} takes {_PLACES}, not "{value}".')
        return value
    if value == "auto":
        return None
    if option.numbers == _RELEASES:
        return parse_release(value)
    if not (value.isdecimal() and len(value) < 9 and int(value) in option.numbers):
        raise ValueError(f'{key} takes a number from {option.numbers[0]} to {option.numbers[-1]}, not "{value}".')
    return int(value)


def _not_for(engine: str, key: str, value: str) -> str:
    return f"{key}={value} does not apply to {engine}, only to {', '.join(engines_with(key, value))}."


def _unknown(what: str, word: str, known: tuple[str, ...]) -> str:
    return f'there is no {what} "{word}".{did_you_mean(word, known)} Choose from {", ".join(known)}.'
