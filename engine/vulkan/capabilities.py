"""What a device can do, as plain data. Kernels are chosen from this alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from ..ir.backend import Device
from ..support.units import format_bytes

LLVMPIPE, MOLTENVK, NVIDIA, SWIFTSHADER = "llvmpipe", "MoltenVK", "NVIDIA", "SwiftShader driver"


class Workaround(Enum):
    """Every way in which we treat one driver unlike another: the reason, and who needs it by name and version."""

    ROUND_TO_HALF = (
        "Vulkan lets a conversion to half round towards zero, as llvmpipe does, which hides overflow. "
        "SwiftShader packs an infinity as a NaN, and lets it spill into the other half of the word.",
        lambda driver, version: driver != NVIDIA,
    )
    SHORT_LOOPS = (
        "llvmpipe silently ends all loops once a thread has made 65,535 turns in them. Mesa 22 does; 26 does not.",
        lambda driver, version: driver == LLVMPIPE and version < (26,),
    )
    FOLD_CONSTANTS = (
        "SwiftShader compiles the branches that specialisation constants rule out, which takes it seconds a pipeline. "
        "MoltenVK before 1.4 cannot size an array by them.",
        lambda driver, version: driver == SWIFTSHADER or (driver == MOLTENVK and version < (1, 4)),
    )
    KEEP_INFINITIES = (
        "MoltenVK compiles with fast maths, which hides overflow, unless a shader asks to keep infinities and NaN.",
        lambda driver, version: driver == MOLTENVK,
    )
    SLOW_MATRICES = (
        "AMD's own drivers offer cooperative matrices on GPUs that have none, and Intel's are slow before Xe2.",
        lambda driver, version: driver.startswith(("AMD ", "Intel")),
    )

    @staticmethod
    def needed_by(driver: str, version: tuple[int, ...]) -> frozenset["Workaround"]:
        return frozenset(workaround for workaround in Workaround if workaround.value[1](driver, version))


class MatrixShape(NamedTuple):
    """One cooperative multiplication: `[columns, depth] @ [depth, channels]`."""

    columns: int
    channels: int
    depth: int

    def __str__(self) -> str:
        return "x".join(map(str, self))

    def values(self) -> dict[str, int]:
        return {"MATRIX_COLUMNS": self.columns, "MATRIX_CHANNELS": self.channels, "MATRIX_DEPTH": self.depth}


@dataclass(frozen=True, eq=False)
class Capabilities:
    index: int
    name: str
    kind: str  # discrete, integrated, virtual, software or other
    driver: str
    api_version: str
    workarounds: frozenset[Workaround]
    cores: int  # how many workgroups run side by side without sharing anything
    subgroup_size: int
    max_threads: int
    max_workgroups: int
    max_shared_bytes: int
    max_buffers: int
    max_buffer_bytes: int
    max_image_extent: int  # 0 if blobs cannot be images
    buffer_alignment: int
    memory_bytes: int
    unified_memory: bool
    host_alignment: int  # of host memory that the device can borrow; 0 if it borrows none
    has_16_bit_storage: bool
    has_half_arithmetic: bool
    exact_widths: tuple[int, ...]  # of the floats whose infinities and NaN a shader may ask to keep
    matrices: Mapping[str, Sequence[MatrixShape]]  # by the type of the sums: fp32 or half for fp16, integer for int8
    timestamp_bits: int
    timestamp_ns: float

    @property
    def software(self) -> bool:
        return self.kind == "software"

    @property
    def title(self) -> str:
        return f"{self.name}, software driver" if self.software else self.name

    def describe(self) -> Device:
        lacks = {}
        if not self.has_16_bit_storage:
            lacks["precision=fp16s"] = lacks["precision=fp16a"] = "it has no 16-bit storage; fp16p needs none"
        if not self.has_half_arithmetic:
            lacks["precision=fp16a"] = "it has no 16-bit arithmetic"
        if not self.max_image_extent:
            lacks["storage=image"] = "its shaders cannot write the image formats that blobs need"
        if not self.matrices:
            lacks["coopmat=on"] = "it has no cooperative matrices"
        matrices = ", ".join(f"{max(shapes)} ({sums} sums)" for sums, shapes in self.matrices.items())
        if matrices and Workaround.SLOW_MATRICES in self.workarounds:
            matrices += "; used only with coopmat=on, since this driver's may be slow"
        details = {
            "type": self.kind,
            "driver": self.driver,
            "Vulkan": self.api_version,
            "memory": format_bytes(self.memory_bytes),
            "subgroup size": str(self.subgroup_size),
            "cooperative matrices": matrices or "none",
            "timestamps": "yes" if self.timestamp_bits else "none: steps cannot be timed",
        }
        return Device("vulkan", self.index, self.title, self.software, details, lacks)
