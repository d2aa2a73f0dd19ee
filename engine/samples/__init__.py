"""Small networks to try the product on. They are graphs alone, so they open with seeded weights and say so."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from ..support.errors import InputError
from ..support.files import StrPath, write_with_folders


@dataclass(frozen=True)
class Sample:
    title: str
    description: str


SAMPLES: Mapping[str, Sample] = {
    "mobile": Sample(
        "Mobile network (seeded weights)",
        "Inverted residual blocks with depthwise convolutions and squeeze-and-excite gates, in the style of MobileNet.",
    ),
    "residual": Sample(
        "Residual network (seeded weights)",
        "Four blocks of 3×3 convolutions with shortcuts, in the style of ResNet.",
    ),
    "overflow": Sample(
        "Overflow in fp16 (seeded weights)",
        "Ordinary in fp32, but NaN in fp16. Two layers are to blame: find them, and cure the model with masks.",
    ),
}


def write_sample(name: str, folder: StrPath | None = None) -> Path:
    """Writes a sample's .param file, by default to the user's cache folder, and returns its path."""
    from .networks import graph_of  # which imports every layer type, too slow for those who only list the samples

    if name not in SAMPLES:
        raise InputError(f'There is no sample "{name}". Choose from {", ".join(SAMPLES)}.')
    path = Path(folder or platformdirs.user_cache_path("layerscope") / "samples", f"{name}.param")
    source = graph_of(name).encode()
    with suppress(OSError):
        if path.read_bytes() == source:
            return path
    write_with_folders(path, source)
    return path
