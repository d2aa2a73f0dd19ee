"""Command buffers that are recorded once and replayed, with or without timestamps."""

from collections.abc import Sequence

import numpy as np

from ..ir.tensor import Array
from ..ir.timestamps import are_credible, elapsed_ms
from .api import Handle, ffi, raw, vk
from .commands import HOST, SHADERS, Commands
from .context import Scope
from .ordering import BoundDispatch, submits, waves


class Recording:
    """Timed steps run one by one. Otherwise those that share no memory run side by side."""

    def __init__(
        self, scope: Scope, pool: Handle, steps: Sequence[BoundDispatch], max_cost: float, timed: bool
    ) -> None:
        self._scope = scope
        self._queries: Handle = None
        self._owners: list[int] = []  # the launch that each timestamp ends, or −1 at the start of a submit
        parts = list(submits([[step] for step in steps] if timed else waves(steps, max_cost), max_cost))
        if timed:
            capacity = len({step.launch for step in steps}) + 2 * len(parts)
            info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=capacity)
            self._queries = scope.create("QueryPool", info)
        self.submits = [Commands(scope, pool) for _ in parts]
        for commands, part in zip(self.submits, parts, strict=True):
            with commands.recording():
                if timed and not self._owners:
                    raw.vkCmdResetQueryPool(commands.handle, self._queries, 0, capacity)
                self._record(commands, part)

    def _record(self, commands: Commands, part: list[list[BoundDispatch]]) -> None:
        self._stamp(commands, -1)  # timestamps of different submits cannot be compared
        for number, wave in enumerate(part):
            images = [step.fresh_image for step in wave if step.fresh_image]
            if images or number:  # the host has waited for all earlier submits
                commands.barrier(SHADERS, SHADERS, images)
            for step in wave:
                commands.dispatch(step.pipeline, step.layout, step.descriptors, step.pushed, step.groups)
            if wave is part[-1] or part[number + 1][0].launch != wave[0].launch:
                self._stamp(commands, wave[0].launch)
        commands.barrier(SHADERS, HOST)

    def _stamp(self, commands: Commands, launch: int) -> None:
        if self._queries:
            commands.timestamp(self._queries, len(self._owners))
            self._owners.append(launch)

    def times_ms(self, launches: int, wall_ms: float) -> Array:
        """Of the last replay, which took `wall_ms`, for each of the plan's launches. NaN if they cannot be right."""
        ticks = np.empty(len(self._owners), np.uint64)
        flags, data = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT, ffi.from_buffer(ticks)
        context = self._scope.context
        result = raw.vkGetQueryPoolResults(context.device, self._queries, 0, len(ticks), len(data), data, 8, flags)
        if result:
            context.check(result, "reading timestamps")
        capabilities = context.adapter.capabilities
        elapsed = elapsed_ms(ticks, capabilities.timestamp_bits, capabilities.timestamp_ns)
        if not are_credible(elapsed[np.array(self._owners[1:]) >= 0], wall_ms):
            return np.full(launches, np.nan)
        return np.bincount(np.add(self._owners[1:], 1), elapsed, launches + 1)[1:]
