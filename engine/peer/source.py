"""A model's graph file as ncnn should read it."""

from ..formats.edit import edited, mask_changes
from ..formats.load import parse_graph
from ..formats.records import Notes
from ..graph import MASK_ID, Model
from ..ops import OPS


def masked_source(model: Model) -> bytes:
    """The bytes that the model was opened from, changed only where its masks are no longer the file's."""
    records = parse_graph(model.source, OPS, Notes(model.path)).records
    changed = {
        layer.index: layer.mask
        for layer, record in zip(model.layers, records, strict=True)
        if layer.mask != record.params.get(MASK_ID, 0)
    }
    return edited(model, mask_changes(changed)) if changed else model.source
