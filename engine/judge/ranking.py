"""Ranks the runs of a sweep within the user's limits."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from ..ir.tensor import format_shape
from ..model.spec import Spec
from ..results.exports.tables import notebook_tables
from ..results.metrics import metrics_text
from ..results.report import write_csv
from ..results.run import Run
from ..support.files import StrPath
from ..support.phrases import counted
from ..support.units import format_bytes, format_error, format_time
from .limits import Limit, Verdict, limits_of, poor_metrics, unmet

Axis = Literal["error", "peak_bytes"]

_COLUMNS = ("config", "device", "time_ms", "load_ms", "peak_bytes", "error", "emulated", "throttled")
_TITLES = {"time": "Fastest", "memory": "Least memory", "error": "Most accurate", "size": "Largest"}


@dataclass(frozen=True, repr=False)
class Ranking:
    """The result of a sweep. Each point is a run with totals but no per-layer rows."""

    spec: Spec
    points: tuple[Run, ...]  # the fastest first, then those of a busy machine, and emulated ones last
    skipped: tuple[tuple[str, str], ...] = ()  # a configuration, and why it has no point
    limits: tuple[Limit, ...] = ()  # only a point that meets them all can be the best
    has_sizes: bool = False  # the points differ in their input's size

    def to_csv(self, path: StrPath) -> None:
        """Writes one row for each point."""
        keys = [*_COLUMNS, *self.metric_keys, *(["shape"] if self.has_sizes else [])]
        write_csv(path, keys, (map(_cells(point).get, keys) for point in self.points))

    def __repr__(self) -> str:
        return "\n  ".join([f"Sweep of {counted(len(self.points), 'point')}:", *self.lines()])

    def _repr_html_(self) -> str:
        return notebook_tables(self.points)

    def label(self, point: Run) -> str:
        return f"{point.config} at {format_shape(point.shape)}" if self.has_sizes else point.config

    @property
    def metric_keys(self) -> list[str]:
        return list(dict.fromkeys(key for point in self.points for key in point.metrics))

    def unmet(self, point: Run) -> list[Verdict]:
        return unmet(point, self.limits)

    def within(self) -> list[Run]:
        """Returns the points that give finite outputs and meet the limits."""
        return [point for point in self.points if _is_finite(point) and not self.unmet(point)]

    def frontier(self, axis: Axis) -> list[Run]:
        """Returns the points that no other beats in both time and `axis`, the fastest first."""
        frontier, best = [], math.inf
        for point in _by_time(self.within()):
            if (value := getattr(point, axis)) is not None and value < best:
                frontier.append(point)
                best = value
        return frontier

    def best(self, max_error: float | None = None) -> dict[str, Run]:
        """Returns the winners by "time", "memory" and "error" among the points within the limits, if there are any."""
        points = replace(self, limits=limits_of(max_error, self.limits)).within()
        rankings = {"time": _by_time(points)}
        if self.has_sizes:
            rankings["size"] = sorted(points, key=lambda point: -math.prod(point.shape))
        else:
            rankings["memory"] = sorted((x for x in points if x.peak_bytes), key=lambda x: x.peak_bytes or 0)
            compared = (point for point in points if point.output_error is not None and not point.unjudged)
            rankings["error"] = sorted(compared, key=lambda point: point.error)
        return {name: ranking[0] for name, ranking in rankings.items() if ranking}

    def proposed(self) -> Run | None:
        """Returns the fastest point within the limits. One of another size counts only if its metrics are good."""
        for point in _by_time(self.within()):
            if not self.has_sizes or point.subject == self.spec or (point.metrics and not poor_metrics(point.metrics)):
                return point
        return None

    def lines(self) -> list[str]:
        """Returns the winners in plain text, or why there are none."""
        lines = []
        for name, point in self.best().items():
            memory = f", {format_bytes(point.peak_bytes)}" if point.peak_bytes else ""
            error = "" if point.output_error is None else f", error {format_error(point.error)}"
            figures = f"{format_time(point.shown('total_ms'))}{memory}{error}"
            if self.has_sizes and point.metrics:  # a size's error says nothing of its answers
                figures += f"; {metrics_text(point.metrics)}"
            lines.append(f"{_TITLES[name]}: {self.label(point)} ({figures})")
        if not self.within():
            lines = self._why_none()
        if busy := sum(point.busy for point in self.points):
            lines.append(
                f"Other programs kept the machine busy, so the times of {counted(busy, 'configuration')} are not "
                "ranked. Close them, and sweep again."
            )
        if hinted := [point for point in self.points if point.info.stale_hints]:
            lines.append(
                f"The file's shape hints do not fit {format_shape(hinted[0].shape)}, which ruins ncnn's results on "
                "Vulkan. Before you ship another size, delete them with `layerscope fix` or `optimize`."
            )
        return lines

    def _why_none(self) -> list[str]:
        finite = [point for point in self.points if _is_finite(point)]
        if nearest := min(finite, key=lambda point: (len(self.unmet(point)), point.error), default=None):
            return ["No configuration meets the limits.", *(f"{self.label(nearest)}: {x}" for x in self.unmet(nearest))]
        return ["No configuration gives finite outputs."]


def _cells(point: Run) -> dict[str, object]:
    cells = {key: getattr(point, key) for key in _COLUMNS}
    return cells | {"error": point.output_error, "shape": format_shape(point.shape)} | point.metrics


def _is_finite(point: Run) -> bool:
    """Whether the outputs hold no NaN or infinity, other than those that the baseline has too."""
    return not point.nonfinite if point.output_error is None else math.isfinite(point.output_error)


def _by_time(points: list[Run]) -> list[Run]:
    return sorted((point for point in points if not (point.emulated or point.busy)), key=lambda point: point.time_ms)
