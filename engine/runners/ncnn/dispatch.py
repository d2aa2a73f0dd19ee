"""Measures what a dispatch costs the GPU when there is next to nothing to compute: its launch, and its barrier."""

import math
from contextlib import closing
from statistics import median

import numpy as np

from ...config import NCNN_VULKAN, Config
from ...results.run import Kind
from .link import Link
from .net import Net
from .protocol import Act, Action
from .tracer.events import Detail, activities, pipelines_of

_LAYERS, _RUNS = 16, 3
_CHAIN = f"7767517\n{_LAYERS + 1} {_LAYERS + 1}\nInput b0 0 1 b0\n" + "".join(
    f"ReLU b{number + 1} 1 1 b{number} b{number + 1}\n" for number in range(_LAYERS)
)


def dispatch_ms(link: Link, gpu: int) -> float | None:
    """Returns that time for a GPU of a traced agent, which is asked only once. None if it gives no times."""
    return link.once((dispatch_ms, gpu), lambda: _measure(link, gpu))


def _measure(link: Link, gpu: int) -> float | None:
    """Times a chain of ReLUs over four values."""
    actions = [Action(Act.BEGIN, 1), Action(Act.GIVE, 0, np.ones(4, np.float32)), Action(Act.FINISH, _LAYERS)]
    with closing(Net(link, Config(NCNN_VULKAN.name), gpu)) as net:
        if not (net.load_graph(_CHAIN.encode()) and net.load_weights(None)):
            return None
        for _ in range(_RUNS):  # the first may compile
            events = net.run(actions, detail=Detail.TIMESTAMPS)[2]
    commands = (command for activity in activities(events, pipelines_of(net.loading)) for command in activity.commands)
    times_ms = [x.gpu_ms for x in commands if x.kind is Kind.LAYER and x.pipeline and math.isfinite(x.gpu_ms)]
    return median(times_ms) if times_ms else None
