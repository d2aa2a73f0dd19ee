"""The Vulkan engine as the planner sees it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

from ..config import Config
from ..ir.backend import Backend, Executable, Launch, Peaks
from ..ir.layouts import Element, Layout
from ..ir.primitives import Primitive
from ..ir.tensor import DType, Shape, Tensor, round_up
from ..support import host
from ..support.idle import Pauses
from . import kernels, waking
from .adapter import Adapter
from .api import attempting
from .context import Scope, context_of
from .executable import VulkanExecutable
from .kernels.placement import DOWNLOAD, IMAGE, RESULT, UPLOAD, ImageShape, image_shape
from .kernels.recipe import GpuKernel
from .memory import Image
from .peaks import measure_peaks
from .pipelines import specialize

_LARGE_RESULT = 1 << 16  # values, from which a second submit is quicker than a copy on the host


class VulkanBackend(Backend[GpuKernel]):
    runs_side_by_side = True

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self.capabilities = adapter.capabilities
        self.device = self.capabilities.describe()
        self.view_alignment = self.capabilities.buffer_alignment
        self.alignment = max(256, self.view_alignment)
        self._image_bytes: dict[ImageShape, int] = {}

    def refusal(self, primitive: Primitive, config: Config) -> str | None:
        return kernels.refusal(primitive, config, self.capabilities)

    def gains_from(self, merged: Primitive, config: Config) -> bool:
        return kernels.gains_from(merged, config, self.capabilities)

    def choose(self, primitive: Primitive, offered: Sequence[Layout | None], config: Config) -> GpuKernel:
        return kernels.choose(primitive, offered, config, self.capabilities)

    def convert(self, shape: Shape, source: Layout, target: Layout, config: Config) -> GpuKernel:
        return kernels.convert(shape, source, target, config, self.capabilities)

    def build(
        self, launches: Sequence[Launch[GpuKernel]], arenas: Mapping[str, int], progress: Callable[[float], None]
    ) -> Executable:
        context = context_of(self._adapter)
        yardstick = waking.yardstick_of(context)  # it wakes the GPU while the pipelines compile
        return VulkanExecutable(context, launches, arenas, progress, yardstick.run if yardstick else None)

    def compile_ahead(self, launches: Sequence[Launch[GpuKernel]]) -> Pauses:
        dispatches = (dispatch for launch in launches for dispatch in launch.kernel.dispatches)
        variants = {specialize(dispatch, self.capabilities)[0] for dispatch in dispatches}
        yield from context_of(self._adapter).pipelines.compile_ahead(variants)

    def is_awake(self) -> bool:
        yardstick = waking.yardstick_of(context_of(self._adapter))
        return yardstick is not None and yardstick.is_awake()

    def note_awake(self) -> None:
        waking.note_awake(self, context_of(self._adapter))

    def available_bytes(self) -> int:
        if self.capabilities.software:  # its heap is the host's memory, whatever size it reports
            return host.available_bytes()
        return self._adapter.free_bytes()

    def measure_peaks(self, config: Config) -> Peaks:
        return measure_peaks(self, config, self.capabilities)

    def upload_layout(self, dtype: DType) -> Layout:
        return Layout(Element.of(dtype), storage=UPLOAD)

    def download_layout(self, y: Tensor) -> Layout:
        lent = self.capabilities.host_alignment and not self.capabilities.unified_memory and y.size >= _LARGE_RESULT
        return Layout(Element.of(y.dtype), storage=RESULT if lent else DOWNLOAD)

    def footprint(self, shape: Shape, layout: Layout) -> int:
        if layout.storage != IMAGE:
            return layout.nbytes(shape)
        texels = image_shape(shape, layout, self.capabilities.max_image_extent)
        if texels not in self._image_bytes:
            with closing(Scope(context_of(self._adapter))) as scope, attempting("sizing an image"):
                image = Image(scope, texels)
            slack = max(0, image.alignment - self.alignment)  # so that it can move up to an offset that suits it
            self._image_bytes[texels] = round_up(image.nbytes + slack, self.alignment)
        return self._image_bytes[texels]
