"""The names and units of the figures in a task's terms. `judge/answers` computes them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ..support.phrases import counted
from ..support.units import Unit
from .run import InputResult, Run


@dataclass(frozen=True)
class Metric:
    """A figure that compares a run's answers with the baseline's. More is better."""

    task: str
    label: str
    unit: Unit
    fair: float  # under this, a user would see the difference
    counts: tuple[str, str, str] | None = None  # for a share, as ("detection", "is lost", "are lost")

    def losses(self, kept: int, total: int) -> str:
        """Returns a sentence such as "2 of 4 detections are lost", without a full stop."""
        assert self.counts
        noun, one, more = self.counts
        if total == 1:
            return f"The only {noun} {one}"
        return f"{total - kept:,} of {counted(total, noun)} {one if total - kept == 1 else more}"


METRICS = {
    "top1_agreement": Metric(
        "classify", "Top-1 agreement", Unit.SHARE, 0.9, ("answer", "has another best class", "have another best class")
    ),
    "cosine": Metric("embed", "Cosine", Unit.COSINE, 0.98),
    "detection_recall": Metric("detect", "Recall", Unit.SHARE, 0.9, ("detection", "is lost", "are lost")),
    "detection_precision": Metric("detect", "Precision", Unit.SHARE, 0.9, ("detection", "is new", "are new")),
    "iou": Metric("segment", "IoU", Unit.SHARE, 0.9),
    "keypoint_agreement": Metric(
        "keypoints", "Keypoints kept", Unit.SHARE, 0.9, ("keypoint", "has moved or is lost", "have moved or are lost")
    ),
    "text_agreement": Metric("text", "Text agreement", Unit.SHARE, 0.9, ("character", "differs", "differ")),
    "psnr_db": Metric("image", "PSNR", Unit.DECIBELS, 30),
}


def task_text(run: Run) -> str:
    """Returns a phrase such as "detect with masks (yolov8), guessed"."""
    extras = f" with {run.box_extras}" if run.box_extras else ""
    decoder = f" ({run.decoder})" if run.decoder else ""
    return f"{run.task}{extras}{decoder}{', guessed' if run.task_guessed else ''}"


def worst_first(run: Run) -> list[InputResult]:
    """Returns the run's inputs, ordered by their least metric, and among equals by their error."""

    def rank(result: InputResult) -> tuple[float, float]:
        least = min(result.metrics.values(), default=1 if run.counts else math.inf)
        return least, -(result.output_error or 0)

    return sorted(run.inputs, key=rank)


def result_text(result: InputResult) -> str:
    error = "" if result.output_error is None else f"Error {Unit.ERROR.format(result.output_error)}"
    return " · ".join(filter(None, (metrics_text(result.metrics), error)))


def metrics_text(figures: Mapping[str, float]) -> str:
    """Returns a line such as "Recall 92.7% · Precision 100.0%"."""
    return " · ".join(f"{x.label} {x.unit.format(figures[key])}" for key, x in METRICS.items() if key in figures)
