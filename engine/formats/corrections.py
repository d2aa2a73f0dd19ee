"""How the files that we write of an unchanged model differ from those that it was opened from."""

from ..model.graph import Encoding, Model
from ..ops import OPS
from ..support.errors import Remedy
from .load import parse_graph
from .records import Notes
from .spelling import misspellings


def corrections(model: Model) -> list[str]:
    """A sentence, without its full stop, for each kind of slip that loading tolerated and that writing corrects.

    Missing Splits are not among them. A rewritten model has none, since it has no files.
    """
    if not model.source:
        return []
    notes = Notes(model.path)
    records = parse_graph(model.source, OPS, notes).records
    slips = notes.problems()
    blocks = [block for layer in model.layers for block in layer.blocks]
    found = {
        "The header's counts were corrected": any(x.remedy is Remedy.OPTIMIZE and not x.layer for x in slips),
        "The graph was tidied: its encoding, layout, comments or stray bytes": any(not x.remedy for x in slips),
        "Parameters were respelt as ncnn reads them": (
            any(x.remedy is Remedy.OPTIMIZE and x.layer for x in slips)
            or any(any(misspellings(layer)) for layer in model.layers)
        ),
        "Inputs and outputs that their layers ignore were dropped": any(
            len(record.inputs) > len(layer.inputs) or len(record.outputs) > len(layer.outputs)
            for record, layer in zip(records, model.layers, strict=True)
        ),
        # A weights file that can be read has a problem at an offset only if it is too long, or has a needless tag.
        "Bytes that no layer reads were dropped from the weights": any(
            x.file == str(model.weights_path) and x.offset is not None for x in model.problems
        ),
        "Weights in a codebook are stored in fp32": any(block.encoding is Encoding.CODEBOOK for block in blocks),
    }
    return [sentence for sentence, applies in found.items() if applies]
