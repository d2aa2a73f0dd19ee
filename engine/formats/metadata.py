"""Reads the metadata.yaml that Ultralytics writes beside a model."""

from dataclasses import replace
from pathlib import Path

from ..model.graph import Model
from ..model.metadata import METADATA_FILE, Metadata
from ..support.errors import InputError, Problem, Severity
from .labels import BadYaml, read_yaml

_SCORERS = ("Convolution", "InnerProduct")


def with_metadata(model: Model, folder: Path) -> Model:
    """Returns the model with the metadata in `folder`, or with a warning if that is damaged or another model's."""
    path = folder / METADATA_FILE
    try:
        fields = read_yaml(path)
    except BadYaml as error:
        return _warned(model, path, "The file is not valid YAML", error.line)
    except InputError:  # there is none, or it is another kind of file
        return model
    sides = _numbers(fields.get("imgsz"))
    metadata = Metadata((sides[0], sides[-1]) if sides else None)
    task, names, points = fields.get("task"), fields.get("names"), _numbers(fields.get("kpt_shape"))
    if not (metadata.size and task and isinstance(task, str) and isinstance(names, dict | list)):
        return replace(model, metadata=metadata)
    widths = {layer.params.get(0) for layer in model.layers if layer.type in _SCORERS}
    if len(model.inputs) != 1 or len(names) not in widths:
        message = f"It seems to be another model's, since no layer here scores its {len(names):,} classes"
        return _warned(replace(model, metadata=metadata), path, message)
    keypoints = (points[0], points[1]) if len(points) == 2 and points[1] in (2, 3) else None
    return replace(model, metadata=Metadata(metadata.size, task, model.inputs[0], len(names), keypoints))


def _warned(model: Model, path: Path, message: str, line: int | None = None) -> Model:
    advice = "So its task and preprocessing are not applied."
    return replace(model, problems=(*model.problems, Problem(Severity.WARNING, str(path), f"{message}.", advice, line)))


def _numbers(value: object) -> list[int]:
    """Returns one or two positive whole numbers, or none if the value is anything else."""
    texts = value if isinstance(value, list) else [value]
    numbers = [int(text) for text in texts if isinstance(text, str) and text.isdecimal() and len(text) < 6]
    return numbers if len(numbers) == len(texts) <= 2 and all(numbers) else []
