"""The memory of one executable: arenas for the blobs, and blocks that the weights are streamed into."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import and_

import numpy as np

from ..ir.backend import Launch, OutOfMemory, Slot
from ..ir.tensor import round_up
from ..support.units import format_bytes
from .api import attempting
from .context import Scope
from .kernels.placement import DOWNLOAD, IMAGE, UPLOAD, ImageShape, image_shape
from .kernels.recipe import GpuKernel, Operand, Source
from .memory import Block, Buffer, Image, Region, Use
from .transfers import Transfers

_WEIGHT_BLOCK_BYTES = 256 << 20
_USES = {UPLOAD: Use.UPLOAD, DOWNLOAD: Use.DOWNLOAD}


@contextmanager
def _blaming(launch: object = None, arena: str = "") -> Iterator[None]:
    try:
        with attempting("allocating"):
            yield
    except OutOfMemory as error:
        raise OutOfMemory(str(error), launch, arena) from error


class Resources:
    def __init__(self, scope: Scope, launches: Sequence[Launch[GpuKernel]], arenas: Mapping[str, int]) -> None:
        self._scope, self._launches = scope, launches
        self._buffers: dict[str, Buffer] = {}
        self._weights: dict[Launch[GpuKernel], Region] = {}
        self._images: dict[Slot, Image] = {}
        self._spare_image: Image | None = None
        self._spare_region = Region(Buffer(scope, 16, Use.DEVICE), 0, 16)
        for arena, nbytes in arenas.items():
            with _blaming(arena=arena):
                if arena == IMAGE:
                    self._allocate_images(nbytes)
                elif nbytes:
                    self._buffers[arena] = Buffer(scope, nbytes, _USES.get(arena, Use.DEVICE))
        self.allocated_bytes = sum(arenas.values()) + sum(map(self._allocate_weights, self._weight_groups()))

    def of_slot(self, slot: Slot) -> Region | Image:
        if slot.layout.storage == IMAGE:
            return self._images[slot]
        return Region(self._buffers[slot.layout.storage], slot.offset, slot.layout.nbytes(slot.shape))

    def of_operand(self, launch: Launch[GpuKernel], operand: Operand) -> Region | Image:
        """Regions are rounded up to the widest access that a shader makes."""
        if operand.source is Source.WEIGHTS:
            whole, start = self._weights[launch], operand.at
        else:
            in_workspace = operand.source is Source.WORKSPACE
            slot = launch.workspace if in_workspace else (*launch.inputs, launch.output)[operand.at]
            assert slot is not None
            place = self.of_slot(slot)
            if isinstance(place, Image):
                return place
            whole, start = place, operand.at if in_workspace else 0
        # A layer was accepted without knowing how its inputs would be packed, and their padding may tip the scale.
        if operand.nbytes > (limit := self._scope.context.adapter.capabilities.max_buffer_bytes):
            raise OutOfMemory(f"A padded blob exceeds the {format_bytes(limit)} that the device binds.", launch)
        return Region(whole.block, whole.offset + start, round_up(operand.nbytes, 16))

    def stand_in(self, kind: str) -> Region | Image:
        """Something that nothing writes, for a binding that a shader declares and does not use."""
        spare = self._spare_region if kind == "buffer" else self._spare_image
        assert spare is not None
        return spare

    def load_weights(self, transfers: Transfers, progress: Callable[[float], None]) -> None:
        total, done = sum(region.nbytes for region in self._weights.values()), 0
        for launch, region in self._weights.items():
            with _blaming(launch):
                for offset, encoded in launch.kernel.weights:
                    data = encoded()
                    transfers.write(Region(region.block, region.offset + offset, len(data)), data)
            done += region.nbytes
            progress(done / total)
        if self._spare_image:  # like any image, it gets its layout when it is written
            transfers.write(self._spare_image, np.zeros(self._spare_image.shape.nbytes, np.uint8))
        transfers.finish()

    def _allocate_images(self, nbytes: int) -> None:
        limit = self._scope.context.adapter.capabilities.max_image_extent
        for launch in self._launches:
            for slot in (*launch.inputs, launch.output):
                if slot.layout.storage == IMAGE and slot not in self._images:
                    self._images[slot] = Image(self._scope, image_shape(slot.shape, slot.layout, limit))
        allowed = reduce(and_, (image.allowed_types for image in self._images.values()), -1)
        block = Block(self._scope, nbytes, allowed, Use.DEVICE, mapped=False)
        for slot, image in self._images.items():
            image.bind(self._scope, block, slot.offset)
        spare = self._spare_image = Image(self._scope, ImageShape(1, 1, 4))
        spare.bind(self._scope, Block(self._scope, spare.nbytes, spare.allowed_types, Use.DEVICE, mapped=False), 0)

    def _weight_groups(self) -> Iterator[list[Launch[GpuKernel]]]:
        group: list[Launch[GpuKernel]] = []
        nbytes = 0
        for launch in self._launches:
            if group and nbytes + launch.kernel.weight_bytes > _WEIGHT_BLOCK_BYTES:
                yield group
                group, nbytes = [], 0
            if launch.kernel.weight_bytes:
                group.append(launch)
                nbytes += launch.kernel.weight_bytes
        if group:
            yield group

    def _allocate_weights(self, group: list[Launch[GpuKernel]]) -> int:
        with _blaming(max(group, key=lambda launch: launch.kernel.weight_bytes)):
            block = Buffer(self._scope, sum(launch.kernel.weight_bytes for launch in group), Use.DEVICE)
        offset = 0
        for launch in group:
            self._weights[launch] = Region(block, offset, launch.kernel.weight_bytes)
            offset += launch.kernel.weight_bytes
        return block.nbytes
