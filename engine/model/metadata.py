"""What an Ultralytics export says of itself, and how that makes its model be used."""

from dataclasses import dataclass, replace

from ..support.phrases import counted
from .spec import InputSpec

METADATA_FILE = "metadata.yaml"
SUPPRESSION = 0.7
"""The IoU at which Ultralytics suppresses a box."""

_BOX_TASKS = ("detect", "segment", "pose", "obb")


@dataclass(frozen=True)
class Metadata:
    """The contents of a metadata.yaml. Only `size` is set if the rest does not describe the model beside it."""

    size: tuple[int, int] | None = None  # height and width
    task: str = ""  # in Ultralytics' words
    input: str = ""  # the blob that takes the photo
    classes: int = 0
    keypoints: tuple[int, int] | None = None  # how many there are, and the numbers of each: 2, or 3 with a confidence

    @property
    def has_boxes(self) -> bool:
        return self.task in _BOX_TASKS

    def __str__(self) -> str:
        """Returns what is applied, as in "pose, 1 class, 17 keypoints; RGB from 0 to 1, letterboxed"."""
        outputs = [self.task, f"{self.classes:,} {'class' if self.classes == 1 else 'classes'}"]
        if self.keypoints:
            outputs.append(counted(self.keypoints[0], "keypoint"))
        if self.has_boxes:
            outputs.append(f"suppression at an IoU of {SUPPRESSION}")
        fit = "cropped" if self.task == "classify" else "letterboxed"
        size = " to {}x{}".format(*self.size) if self.size else ""
        return f"{', '.join(outputs)}; photos are RGB from 0 to 1, {fit}{size}"


def as_exported(given: InputSpec, metadata: Metadata | None) -> InputSpec:
    """Returns an input's spec with the export's norm and fit wherever the user gave none. Arrays are left alone."""
    if metadata is None or given.blob != metadata.input or given.names_an_array or given.npy:
        return given
    given = replace(given, norm=given.norm or (1 / 255,))
    if given.fit:
        return given
    if metadata.task == "classify":  # by torchvision, which antialiases
        return replace(given, fit="crop", antialias=True)
    return replace(given, fit="letterbox")
