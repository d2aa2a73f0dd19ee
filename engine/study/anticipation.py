"""Prepares the likely next toggles on a GPU while the user looks at a run, since compiling is most of their wait."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..config import VULKAN, Config
from ..ir.tensor import Shape
from ..runners.planned import plan_ahead
from ..runners.registry import open_backend
from ..runners.runner import Blobs, Request
from ..support import idle
from ..support.errors import Error
from .candidate import Candidate


def likely_toggles(config: Config) -> list[Config]:
    """Returns the configurations that differ in fp16 or in image storage, the likeliest first."""
    flipped = replace(config, storage="buffer" if config.storage == "image" else "image")
    first, *others = (replace(config, precision=x) for x in ("fp16s", "fp16a", "fp32") if x != config.precision)
    return [first, flipped, *others]


def anticipate(candidate: Candidate, inputs: Blobs) -> None:
    """Leaves the toggles of a candidate that has just run for the worker's idle time."""
    config = candidate.config
    if config.engine == VULKAN.name and open_backend(config).device.is_hardware_gpu:
        idle.leave(partial(_prepare_toggles, candidate, candidate.shapes(inputs)))


def _prepare_toggles(candidate: Candidate, shapes: Mapping[str, Shape]) -> idle.Pauses:
    for config in likely_toggles(candidate.config):
        request = Request(candidate.model, config, shapes, candidate.blobs, plans=candidate.plans)
        with suppress(Error):  # such as an option that the device lacks
            yield from plan_ahead(request, open_backend)
        yield
