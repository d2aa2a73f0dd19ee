"""Finds faults in a model's files that make ncnn reject it, or compute something other than our engines do."""

from collections.abc import Iterable, Mapping

from ..ir.tensor import Shape
from ..model.hints import stale_hints
from ..model.shapes import infer
from ..runners.ncnn.masks import unworkable
from ..runners.ncnn.options import target
from .candidate import Candidate


def why_misread(candidate: Candidate, input_shapes: Iterable[Mapping[str, Shape]]) -> str:
    """Says why ncnn rejects or misreads the candidate at any of these shapes, or returns "" if it does not."""
    model, config = candidate.model, candidate.config
    if problem := next((x for x in (model.uncut or model).problems if x.breaks_ncnn), None):
        return f"ncnn rejects or misreads the file, which `layerscope optimize` repairs. {problem.message.rstrip('.')}"
    if layers := unworkable(model, config):
        return f"31={layers[0].mask} on {layers[0]} does not work in {target(config)}"
    if config.on_gpu and any(layer.hints for layer in model.layers):
        for shapes in input_shapes:
            own = {blob: shape for blob, shape in shapes.items() if blob in model.inputs}
            if stale_hints(model, infer(model, own).shapes):
                return "the shape hints do not fit the input, which ruins ncnn's results on Vulkan"
    return ""
