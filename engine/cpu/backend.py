"""The CPU as a device, and its backend."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..config import Config
from ..ir import primitives
from ..ir.backend import Backend, Device, Executable, Launch, Peaks
from ..ir.layouts import Layout
from ..ir.tensor import Shape, Tensor
from ..support import host
from . import convolution, library, lines, matrices, moves, pointwise, spatial
from .executable import CpuExecutable, allocate
from .recipe import ALIGNMENT, CpuKernel, Recipe, Target

_CHOOSERS: dict[type[primitives.Primitive], Callable[[Recipe, Any], CpuKernel]] = {
    primitives.Convolution: convolution.convolution,
    primitives.Deconvolution: convolution.deconvolution,
    primitives.Dense: convolution.dense,
    primitives.MatMul: matrices.matmul,
    primitives.Attention: matrices.attention,
    primitives.Recurrent: matrices.recurrent,
    primitives.Elementwise: pointwise.elementwise,
    primitives.Reduce: lines.reduce,
    primitives.Softmax: lines.softmax,
    primitives.Normalize: lines.normalize,
    primitives.Pool: spatial.pool,
    primitives.Resample: spatial.resample,
    primitives.Sample: spatial.sample,
    primitives.Copy: moves.copy,
    primitives.Concat: moves.concat,
    primitives.Pad: moves.pad,
    primitives.Gather: moves.gather,
}
_BANDWIDTH_BYTES = 256 << 20  # several times the last cache of most processors


class CpuBackend(Backend[CpuKernel]):
    alignment = ALIGNMENT

    def __init__(self, device: Device, target: Target) -> None:
        self.device, self.target = device, target
        self._chosen: dict[object, CpuKernel] = {}  # most models repeat a few of these many times

    def refusal(self, primitive: primitives.Primitive, config: Config) -> str | None:
        if isinstance(primitive, primitives.Convolution | primitives.Deconvolution):
            return convolution.refusal(primitive)
        return None

    def has_attention(self, config: Config) -> bool:
        """The kernel sums in fp32 and takes row-major blobs, so it serves neither ncnn's roundings nor a packing."""
        return config.precision != "fp16a" and not config.mimics and config.pack in ("auto", "1")

    def choose(self, primitive: primitives.Primitive, offered: Sequence[Layout | None], config: Config) -> CpuKernel:
        description = _without_weights(primitive)
        key = description, *offered, config
        if kernel := description and self._chosen.get(key):
            return kernel
        kernel = _CHOOSERS[type(primitive)](Recipe(self.target, config, offered), primitive)
        if description:
            self._chosen[key] = kernel
        return kernel

    def convert(self, shape: Shape, source: Layout, target: Layout, config: Config) -> CpuKernel:
        return moves.convert(Recipe(self.target, config), shape, source, target)

    def build(
        self, launches: Sequence[Launch[CpuKernel]], arenas: Mapping[str, int], progress: Callable[[float], None]
    ) -> Executable:
        return CpuExecutable(self.target.library, launches, arenas, progress)

    def available_bytes(self) -> int:
        return host.available_bytes()

    def measure_peaks(self, config: Config) -> Peaks:
        """Multiply-adds of fp32 in registers, and reading from main memory."""
        threads, native = config.threads or self.target.threads, self.target.library
        memory = allocate(min(_BANDWIDTH_BYTES, host.available_bytes() // 4))
        memory.fill(1)  # untouched pages would all be the same one
        bandwidth = native.layerscope_peak_bandwidth(threads, library.interface().from_buffer(memory.data), memory.size)
        return Peaks(native.layerscope_peak_gflops(threads), bandwidth)


def _without_weights(p: primitives.Primitive) -> tuple[object, ...] | None:
    """Returns all that decides the kernel of a common primitive that has no weights. Other primitives give None."""
    fields: tuple[object, ...]
    if isinstance(p, primitives.Elementwise):
        numbers = [None if isinstance(x, Tensor) else x for x in (*p.operands, p.function.a, p.function.b)]
        fields = p.operation, p.function.kind, repr(numbers)  # as text, since 0.0 equals −0.0
    elif isinstance(p, primitives.Copy):
        fields = p.extents, p.strides, p.offset
    elif isinstance(p, primitives.Concat):
        fields = (p.axis,)
    else:
        return None
    return type(p), *fields, *((x.shape, x.dtype) for x in (*p.inputs, p.y))


def devices() -> list[Device]:
    usable = library.usable()
    best = [*usable.values()][-1]
    lacks = {f"isa={isa.name}": library.obstacle(isa) or "" for isa in library.ISAS if isa.name not in usable}
    details = {
        "instruction sets": ", ".join(usable),
        "threads": str(host.default_threads()),
        "fp16 arithmetic": "native" if best.native_halves else "emulated",
    }
    return [Device("cpu", 0, host.processor_name(), details=details, lacks=lacks)]


def open_backend(config: Config) -> CpuBackend:
    (device,) = devices()
    device.require(config)
    usable = library.usable()
    isa = usable.get(config.isa) or [*usable.values()][-1]
    threads = config.threads or int(device.details["threads"])
    traits = [isa.name, f"{threads} thread{'s' * (threads > 1)}"]
    if config.precision == "fp16a" and not isa.native_halves:
        traits.append("fp16 arithmetic emulated")
    target = Target(isa, library.load(isa.build), threads, host.cache_bytes())
    return CpuBackend(replace(device, name=f"{device.name} ({', '.join(traits)})"), target)
