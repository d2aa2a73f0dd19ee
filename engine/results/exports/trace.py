"""Runs in the Trace Event format, which Perfetto opens: a process for each run, and a thread for each lane."""

import json
from collections.abc import Iterator
from typing import Any

from ...support.files import StrPath, write_text
from ..report import Report
from ..run import COLUMNS, LANES, Kind, Run


def write_trace(report: Report, path: StrPath) -> None:
    events = [event for number, run in enumerate(report.runs, 1) for event in _events(number, run)]
    write_text(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}, allow_nan=False))


def _events(number: int, run: Run) -> Iterator[dict[str, Any]]:
    """The steps' median times, end to end."""
    title = f"{run.model}, {run.config} on {run.device}{' (emulated times)' * run.emulated}"
    threads = {lane: 1000 * number + position for position, lane in enumerate(LANES, 1)}
    yield {"ph": "M", "name": "process_name", "pid": number, "args": {"name": title}}
    for lane, thread in threads.items():
        yield {"ph": "M", "name": "thread_name", "pid": number, "tid": thread, "args": {"name": lane}}
    start = 0  # whole nanoseconds, since slices that overlap by a rounding error are dropped
    for step in run.steps:
        if not (duration := round((step.time_ms or 0) * 1e6)):
            continue
        place = {"pid": number, "tid": threads[step.lane], "ts": start / 1000}
        name = step.layer if step.kind in (Kind.LAYER, Kind.OTHER) else f"{step.kind} {step.output}"
        cells = {column.label: column.unit.format(getattr(step, key)) for key, column in COLUMNS.items()}
        details = {label: text for label, text in cells.items() if text}
        yield {
            "ph": "X",
            "name": name,
            "cat": step.type or step.kind,
            "dur": (duration - 1) / 1000,
            "args": details,
        } | place
        if step.live_bytes is not None:
            yield {"ph": "C", "name": "Live blobs", "args": {"bytes": step.live_bytes}} | place
        start += duration
