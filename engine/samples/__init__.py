"""Small networks to try the product on. Their weights are random, and the same every time."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from ..support.errors import InputError
from ..support.files import StrPath, replacing_pair


@dataclass(frozen=True)
class Sample:
    title: str
    description: str


SAMPLES: Mapping[str, Sample] = {
    "mobile": Sample(
        "Mobile network (random weights)",
        "Inverted residual blocks with depthwise convolutions and squeeze-and-excite gates, in the style of MobileNet.",
    ),
    "residual": Sample(
        "Residual network (random weights)",
        "Four blocks of 3×3 convolutions with shortcuts, in the style of ResNet.",
    ),
    "overflow": Sample(
        "Overflow in fp16 (random weights)",
        "Ordinary in fp32, but NaN in fp16. Two layers are to blame: find them, and cure the model with masks.",
    ),
}


def write_sample(name: str, folder: StrPath | None = None) -> Path:
    """Writes a sample's graph and weights, by default to the user's cache folder, and returns the graph's path.

    Files that are right already are left alone, so that a model which is open stays valid.
    """
    from .networks import files_of  # which imports every layer type, too slow for those who only list the samples

    if name not in SAMPLES:
        raise InputError(f'There is no sample "{name}". Choose from {", ".join(SAMPLES)}.')
    graph = Path(folder or platformdirs.user_cache_path("layerscope") / "samples", f"{name}.param")
    weights = graph.with_suffix(".bin")
    source, values = files_of(name)
    if _holds(graph, source) and _holds(weights, values):
        return graph
    if folder and weights.exists() and not _holds(weights, values):
        raise InputError(f"{weights}: this file would be lost, and it is not the sample's. Choose another folder.")
    with suppress(OSError):  # writing says what is wrong
        graph.parent.mkdir(parents=True, exist_ok=True)
    with replacing_pair(graph, weights) as (graph_file, weights_file):
        graph_file.write(source)
        weights_file.write(values)
    return graph


def _holds(path: Path, data: bytes) -> bool:
    try:
        return path.stat().st_size == len(data) and path.read_bytes() == data
    except OSError:
        return False
