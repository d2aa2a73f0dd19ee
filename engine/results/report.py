"""Runs as files: the CSV, and the JSON that is also the window's document."""

import base64
import codecs
import csv
import io
import json
import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..ir.tensor import UNKNOWN
from ..support.errors import InputError, Severity
from ..support.files import StrPath, replacing, write_text
from ..support.phrases import counted
from .run import COLUMNS, Kind, ModelInfo, Run, Step
from .upgrade import upgraded_run, was_busy

FORMAT = 1
RUN_COLUMNS = ("run", "model", "config", "device", "step")
_DERIVED_COLUMNS = ("kernel_size", "stride", "input")
_LAST_COLUMNS = ("baseline",)
_MOST_IN_A_REPR = 24
_PIECES = 10_000  # of JSON that are written at a time
_INFINITY = sys.float_info.max  # strict JSON has none, and a number still compares as it should


@dataclass(frozen=True)
class Ruling:
    """A sentence on how a run stands with the user's limits, or beside a saved run."""

    text: str
    severity: Severity | None = None  # an error means that a limit is not met


@dataclass(frozen=True, repr=False)
class Report:
    """Finished runs, and the files that they are saved as."""

    runs: tuple[Run, ...] = ()
    models: tuple[ModelInfo, ...] = ()  # those of the runs are added on saving
    rulings: tuple[Ruling, ...] = ()  # not saved

    @property
    def reached(self) -> bool:
        """Whether every limit that the profile was given holds."""
        return not any(ruling.severity is Severity.ERROR for ruling in self.rulings)

    def rows(self) -> list[dict[str, Any]]:
        """Returns the CSV's rows, one for each step of each run. `pandas.DataFrame` takes them."""
        heads, rows = _heads(), []
        for number, run in enumerate(self.runs, 1):
            for position, step in enumerate(run.steps):
                cells = _run_cells(number, run, position) | {key: getattr(step, key) for key in COLUMNS}
                rows.append({head: cells[head] for head in heads} | {"kind": step.kind.value})
        return rows

    def to_csv(self, path: StrPath) -> None:
        """Writes one row for each step of each run."""
        write_csv(path, _heads(), (row.values() for row in self.rows()))

    def __repr__(self) -> str:
        more = [f"… and {len(self.runs) - _MOST_IN_A_REPR} more"] if len(self.runs) > _MOST_IN_A_REPR else []
        lines = [*map(repr, self.runs[:_MOST_IN_A_REPR]), *more]
        return "\n  ".join([f"Report of {counted(len(self.runs), 'run')}{':' if lines else ''}", *lines])

    def _repr_html_(self) -> str:
        from .exports.tables import notebook_tables  # which imports this module

        return notebook_tables(self.runs)

    def to_json(self, path: StrPath) -> None:
        """Writes everything, in the form that `from_json` and the window open."""
        models = list(self.models)
        runs = []
        given = (x for run in self.runs if run.subject for x in run.subject.all_inputs)
        arrays = list(dict.fromkeys(x.npy for x in given if x.npy))
        for number, run in enumerate(self.runs, 1):
            if run.info not in models:
                models.append(run.info)
            steps = [partial(_row, number, run, position) for position in range(len(run.steps))]
            own = {item.name: getattr(run, item.name) for item in fields(run) if item.name not in ("info", "steps")}
            runs.append(_plain(own, arrays) | {"model_index": models.index(run.info), "steps": steps})
        document = {"format": FORMAT, "models": _plain(models), "runs": runs}
        document |= {"arrays": [base64.b64encode(npy).decode() for npy in arrays]} if arrays else {}
        # msgspec cannot write the names of a model that is not UTF-8. And unlike it and `dumps`, this lets other
        # threads run meanwhile, so the window stays alive while it saves.
        pieces = json.JSONEncoder(allow_nan=False, default=lambda row: row()).iterencode(document)
        with replacing(path) as file:
            while text := "".join(islice(pieces, _PIECES)):
                file.write(text.encode())

    @staticmethod
    def from_json(path: StrPath) -> "Report":
        import msgspec

        document = _read_document(path)
        try:
            models = msgspec.convert(document.get("models"), tuple[ModelInfo, ...])
            arrays = msgspec.convert(document.get("arrays", []), list[str])
            runs: list[Run] = []
            for run in msgspec.convert(document.get("runs"), list[dict[str, Any]]):
                if (index := run.get("model_index")) not in range(len(models)) or not isinstance(index, int):
                    raise ValueError(f"run {len(runs) + 1} belongs to no model")
                steps = [_step(row) for row in msgspec.convert(run.get("steps"), list[Any])]
                whole = {"info": models[index], "steps": steps, "subject": _with_arrays(run.get("subject"), arrays)}
                runs.append(msgspec.convert(upgraded_run({"busy": was_busy(steps)} | run | whole), Run))
                for step in runs[-1].steps:  # nobody else has them yet, and a copy would double them
                    object.__setattr__(step, "pace", runs[-1].pace)
                    object.__setattr__(step, "busy", runs[-1].busy)
            report = Report(tuple(runs), models)
            _check_references(report)
        except (msgspec.ValidationError, ValueError) as error:
            raise InputError(f"{path}: the report is damaged: {error}.") from None
        return report


def _heads() -> list[str]:
    heads = [*RUN_COLUMNS, *COLUMNS]
    after = heads.index("emulated") + 1  # a column keeps its place when `Step` gains another
    heads[after:after] = (*_DERIVED_COLUMNS, *_LAST_COLUMNS)
    return heads


def is_report(path: StrPath) -> bool:
    """Whether the file is meant to be a report rather than a model, whole or not."""
    return Path(path).suffix.lower() == ".json" or _head(path).lstrip(codecs.BOM_UTF8).startswith(b'{"format"')


def _head(path: StrPath) -> bytes:
    with suppress(OSError):
        if Path(path).is_file():
            with open(path, "rb") as file:
                return file.read(16)
    return b""


def write_csv(path: StrPath, heads: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(map(spreadsheet_cell, row) for row in (heads, *rows))
    write_text(path, text.getvalue(), "utf-8-sig")  # without the mark, Excel guesses another encoding


def spreadsheet_cell(value: object) -> str:
    """A value as a spreadsheet should get it: text that it would run as a formula stays text."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip()[:1] in tuple("=+-@＝＋－＠") or value[:1] in tuple("\t\r") else value
    if isinstance(value, float):
        return f"{value:.9g}"
    return "" if value is None else str(value)


def _run_cells(number: int, run: Run, position: int) -> dict[str, Any]:
    """The cells of a step's row that do not come from its own fields."""
    step = run.steps[position]
    is_layer = step.kind is Kind.LAYER and step.layer_index is not None
    layer = run.info.layers[step.layer_index or 0] if is_layer else None
    window = ["x".join(layer.per_axis(name)) if layer else "" for name in ("kernel", "stride")]
    cells = number, run.model, run.config, run.device, position, *window, run.input_name, run.baseline
    return dict(zip((*RUN_COLUMNS, *_DERIVED_COLUMNS, *_LAST_COLUMNS), cells, strict=True))


def _row(number: int, run: Run, position: int) -> dict[str, Any]:
    return {**_run_cells(number, run, position), **_plain(run.steps[position])}


def _step(row: Any) -> Step:
    import msgspec

    if isinstance(row, dict):  # most of its words stand in many rows
        row = {key: sys.intern(x) if isinstance(x, str) else x for key, x in row.items()}
        row["shapes"] = _shapes(row.get("shape"))
    return msgspec.convert(row, Step)


def _plain(value: Any, arrays: Sequence[bytes] = ()) -> Any:
    """Returns a value as JSON can hold it. An array from Python becomes its place in `arrays`, which is saved once."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, np.generic):
        return _plain(value.item())
    if isinstance(value, float):
        return None if math.isnan(value) else max(-_INFINITY, min(value, _INFINITY))
    if isinstance(value, bytes):
        return arrays.index(value) if value else ""
    if isinstance(value, tuple | list):
        return [_plain(item, arrays) for item in value]
    if is_dataclass(value):
        return {item.name: _plain(getattr(value, item.name), arrays) for item in fields(value) if item.compare}
    return {key: _plain(item, arrays) for key, item in value.items()} if isinstance(value, dict) else str(value)


def _with_arrays(value: Any, arrays: Sequence[str]) -> Any:
    if isinstance(value, list):
        return [_with_arrays(item, arrays) for item in value]
    if isinstance(value, dict) and value.get("npy") in range(len(arrays)):
        return value | {"npy": arrays[int(value["npy"])]}
    return {key: _with_arrays(item, arrays) for key, item in value.items()} if isinstance(value, dict) else value


def _shapes(text: object) -> list[list[int]]:
    words = (word.split("x") for word in str(text or "").split(";") if word)
    return [[int(extent) if extent.isdecimal() else UNKNOWN for extent in extents] for extents in words]


def _read_document(path: StrPath) -> dict[str, Any]:
    def parse_float(text: str) -> float:
        value = float(text)
        return value * math.inf if abs(value) == _INFINITY else value

    def parse_object(found: dict[str, Any]) -> object:
        """Each row becomes a step at once, so that not all are held twice. A damaged one is reported later."""
        if "kind" in found and type(found.get("step")) is int:
            with suppress(ValueError):
                return _step(found)
        return found

    try:
        with open(path, "rb") as file:
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogatepass", "").read()
        document = json.loads(text, parse_float=parse_float, object_hook=parse_object)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: the report is cut short or damaged: {error.msg}.") from None
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or type(document.get("format")) is not int or document["format"] < 1:
        raise InputError(f"{path}: this is not a Layerscope report.")
    if document["format"] > FORMAT:
        raise InputError(
            f"{path}: the report has format {document['format']}, and this version reads up to {FORMAT}. "
            "Upgrade Layerscope to open it."
        )
    return document


def _check_references(report: Report) -> None:
    """Views index layers and steps by these numbers."""
    for model in report.models:
        if any(layer.index != position for position, layer in enumerate(model.layers)):
            raise ValueError(f"the layers of {model.name} are misnumbered")
    for number, run in enumerate(report.runs, 1):
        indices = [step.layer_index for step in run.steps] + [finding.layer_index for finding in run.findings]
        if any(index is not None and not 0 <= index < len(run.info.layers) for index in indices):
            raise ValueError(f"run {number} names a layer that its model lacks")
        if any(not 0 <= place.first_step <= place.last_step < len(run.steps) for place in run.allocations):
            raise ValueError(f"run {number} places memory at a step that it lacks")
