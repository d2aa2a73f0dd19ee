"""What to run a model on, and how. The command line's keys and the window's controls derive from `Config`."""

from dataclasses import dataclass, field, fields, replace
from enum import IntFlag
from typing import Any

from .support.errors import InputError
from .support.host import MAX_THREADS
from .support.phrases import did_you_mean

ENGINES = ("cpu", "vulkan", "reference", "ncnn", "ncnn-vulkan")
_OURS = ("cpu", "vulkan")
_TUNABLE = (*_OURS, "ncnn", "ncnn-vulkan")
_ON_GPU = ("vulkan", "ncnn-vulkan")
_ON_CPU = ("cpu", "ncnn")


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
    """One key of a configuration string. Without `values` it takes a number, or `auto`."""

    label: str
    help: str
    engines: tuple[str, ...]
    values: tuple[str, ...] = ()
    only: dict[str, tuple[str, ...]] = field(default_factory=dict)  # values that just some of the engines have
    numbers: range = range(0)


def _option(label: str, help: str, engines: tuple[str, ...], values: str = "", **more: Any) -> Any:
    option = Option(label, help, engines, tuple(values.split()), **more)
    return field(default=option.values[0] if values else None, metadata={"option": option})


@dataclass(frozen=True)
class Config:
    engine: str = "cpu"
    precision: str = _option(
        "Precision",
        "How blobs are stored and computed. fp16p: pairs of halves in 32-bit words; fp16s: 16-bit storage, "
        "fp32 arithmetic; fp16a: 16-bit arithmetic too; bf16: bfloat16 storage.",
        _TUNABLE,
        "fp32 fp16p fp16s fp16a bf16",
        only={"fp16p": _ON_GPU},
    )
    weights: str = _option("Weights", "How weights are stored; auto: as the blobs.", _OURS, "auto fp32 fp16")
    pack: str = _option(
        "Packing",
        "How many channels are interleaved. auto: whatever is fastest; a number: the widest packing up to it that "
        "divides a blob's outer extent. On Vulkan, 8 applies only to ncnn from before 2025.",
        _TUNABLE,
        "auto 1 4 8 16",
        only={"16": _ON_CPU},
    )
    storage: str = _option(
        "Storage", "Where blobs live. Images apply only to ncnn from before 2025.", ("vulkan",), "buffer image"
    )
    conv: str = _option(
        "Convolution",
        "The convolution algorithm, where a layer allows it.",
        _TUNABLE,
        "auto direct gemm winograd23 winograd43 winograd63",
        only={"winograd63": _ON_CPU},
    )
    fuse: str = _option("Fuse", "Merge neighbouring layers into one kernel.", _OURS, "off on")
    reuse: str = _option("Reuse memory", "Share memory between blobs that are not alive together.", _OURS, "on off")
    isa: str = _option(
        "Instruction set",
        "Which build of the CPU kernels runs.",
        ("cpu",),
        "auto generic sse2 avx avx2 avxvnni avx512 avx512vnni neon neon82",
    )
    threads: int | None = _option(
        "Threads", "CPU threads; auto: one for each physical core.", _ON_CPU, numbers=range(1, MAX_THREADS + 1)
    )
    device: int | None = _option("Device", "The Vulkan device's index; auto: the best.", _ON_GPU, numbers=range(256))
    coopmat: str = _option("Cooperative matrices", "Use the GPU's matrix units.", ("vulkan",), "auto on off")
    shared: str = _option("Shared memory", "Stage tiles in workgroup shared memory.", ("vulkan",), "auto on off")
    mask: Mask = Mask(0)  # noqa: RUF009 - a flag is immutable. Set by `for_layer`; not a key.

    @staticmethod
    def parse(text: str) -> "Config":
        engine, *pairs = (part.strip() for part in text.split(","))
        if engine not in ENGINES:
            raise InputError(f'Configuration "{text}": {_unknown("engine", engine, ENGINES)}')
        settings: dict[str, Any] = {}
        for pair in filter(None, pairs):
            key, _, value = (part.strip() for part in pair.partition("="))
            try:
                if key in settings:
                    raise ValueError(f"{key} is given twice.")
                settings[key] = _parse_value(engine, key, value)
            except ValueError as error:
                raise InputError(f'Configuration "{text}": {error}') from None
        return Config(engine, **settings)

    @property
    def on_gpu(self) -> bool:
        return self.engine in _ON_GPU

    def settings(self) -> dict[str, str]:
        """The keys that differ from their defaults."""
        return {key: str(getattr(self, key)) for key in OPTIONS if getattr(self, key) != getattr(Config, key)}

    def __str__(self) -> str:
        return ",".join([self.engine, *(f"{key}={value}" for key, value in self.settings().items())])

    def for_layer(self, mask: int) -> "Config":
        """What is left of this configuration under a layer's mask. Kernels look up GEMM and WINOGRAD in `mask`."""
        if not mask:
            return self
        off, precision, weights = Mask(mask & 255), self.precision, self.weights
        if Mask.FP16_ARITHMETIC in off and precision == "fp16a":
            precision = "fp16s"
        if (Mask.BF16 if precision == "bf16" else Mask.FP16_STORAGE) in off:
            precision = "fp32"
        if Mask.FP16_STORAGE in off and weights == "fp16":
            weights = "auto"
        threads = 1 if Mask.THREADS in off else self.threads
        return replace(self, precision=precision, weights=weights, threads=threads, mask=off)

    def on_cpu(self) -> "Config":
        """The nearest configuration of the CPU engine, for layers that leave the GPU."""
        kept = {key: getattr(self, key) for key, option in OPTIONS.items() if "cpu" in option.engines}
        kept["precision"] = "fp16s" if self.precision == "fp16p" else self.precision
        return Config("cpu", **kept, mask=self.mask)


OPTIONS: dict[str, Option] = {item.name: item.metadata["option"] for item in fields(Config) if item.metadata}


def _parse_value(engine: str, key: str, value: str) -> str | int | None:
    if key not in OPTIONS:
        raise ValueError(_unknown("key", key, tuple(OPTIONS)))
    option = OPTIONS[key]
    if engine not in option.engines:
        raise ValueError(f"{key} does not apply to {engine}, only to {', '.join(option.engines)}.")
    if option.values:
        if value not in option.values:
            raise ValueError(_unknown(key, value, option.values))
        if engine not in option.only.get(value, ENGINES):
            raise ValueError(f"{key}={value} does not apply to {engine}, only to {', '.join(option.only[value])}.")
        return value
    if value == "auto":
        return None
    if not (value.isdecimal() and len(value) < 9 and int(value) in option.numbers):
        raise ValueError(f'{key} takes a number from {option.numbers[0]} to {option.numbers[-1]}, not "{value}".')
    return int(value)


def _unknown(what: str, word: str, known: tuple[str, ...]) -> str:
    return f'there is no {what} "{word}".{did_you_mean(word, known)} Choose from {", ".join(known)}.'
