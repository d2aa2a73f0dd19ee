"""Opens ONNX and TorchScript files by converting them with pnnx, in a cache folder."""

import hashlib
import importlib.util
import mmap
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

from ..ir.tensor import MAX_RANK, DType, Shape
from ..model.shapes import declaring
from ..support.parent import note_litter
from . import content
from .pnnx_script import script_shapes
from .records import quoted, refusal

_GRAPH, _WEIGHTS = "converted.param", "converted.bin"
_NOTES, _SCRIPT = "pnnx.param", "ncnn.py"


def is_convertible(path: Path, head: bytes) -> bool:
    kind = content.recognise(head)
    if kind is not content.ZIP:
        return kind is content.ONNX
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        raise refusal(path, "The file is a truncated or damaged zip archive.", "Download it again.") from None
    if "data.pkl" in members and "constants.pkl" not in members:
        advice = "Export the network with torch.jit.trace or torch.onnx.export, and open that."
        raise refusal(path, "The file is a PyTorch checkpoint, which holds weights but no graph.", advice)
    return "constants.pkl" in members


def find_pnnx() -> Path | None:
    """The program itself. Importing its package would load PyTorch."""
    name = "pnnx.exe" if sys.platform == "win32" else "pnnx"
    package = importlib.util.find_spec("pnnx")
    for folder in (package.submodule_search_locations or ()) if package else ():
        if Path(folder, name).is_file():
            return Path(folder, name)
    found = shutil.which(name)
    return Path(found).absolute() if found else None


def spell_inputs(inputs: Iterable[tuple[Shape, DType]]) -> str:
    """As pnnx's `inputshape`, which has the batch axis."""
    spelt = []
    for shape, dtype in inputs:
        batched = shape if len(shape) >= MAX_RANK and shape[0] == 1 else (1, *shape)
        spelt.append(f"[{','.join(map(str, batched))}]{'f32' if dtype is DType.FLOAT else 'i64'}")
    return ",".join(spelt)


def convert(path: Path, input_shapes: str, report: Callable[[str], None]) -> Path:
    """The converted graph, with its weights beside it. Each version of a file is converted once for any shapes."""
    pnnx = find_pnnx()
    if pnnx is None:
        advice = "Install it with: pip install --no-deps pnnx"
        raise refusal(path, "ONNX and TorchScript files are opened through pnnx, which is not installed.", advice)
    is_onnx = content.recognise(content.read_head(path)) is content.ONNX
    external = _external_data(path) if is_onnx else None
    digest = hashlib.sha256(f"{pnnx.stat().st_mtime_ns}{input_shapes}".encode())  # a new pnnx may convert it better
    for part in (path, external) if external else (path,):
        with content.reading(part) as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    folder = platformdirs.user_cache_path("layerscope") / "converted" / digest.hexdigest()[:24]
    graph = folder / f"{path.stem}.ncnn.param"
    if graph.exists() and graph.with_suffix(".bin").exists():
        return graph
    report(f"Converting {path.name} with pnnx")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            note_litter(Path(scratch))
            copy = Path(scratch, "model.onnx" if is_onnx else "model.pt")  # pnnx writes beside its input
            if external:
                copy = shutil.copyfile(external, Path(scratch, external.name)).with_suffix("")
            shutil.copyfile(path, copy)
            _run_pnnx(pnnx, copy, path, input_shapes, report)
            with suppress(FileNotFoundError):
                _declare_inputs(Path(scratch))
            Path(scratch, _WEIGHTS).replace(graph.with_suffix(".bin"))
            Path(scratch, _GRAPH).replace(graph)
    except OSError as error:
        raise refusal(path, f"The model cannot be converted in {folder}: {error.strerror or error}.") from error
    return graph


def _external_data(onnx: Path) -> Path | None:
    """The file beside an ONNX model that holds its weights: each tensor there has an entry "location"."""
    with content.reading(onnx) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        entries = re.findall(rb"\x0a\x08location\x12(?=([\x01-\x7f])([^\0]{1,127}))", data)
    names = sorted({text[: ord(length)].decode(errors="replace") for length, text in entries})
    if len(names) > 1 or (names and not re.fullmatch(r"[^/\\:]+\.onnx\.data", names[0])):
        message = f"The model keeps weights in {quoted(names[-1])}; pnnx reads only one .onnx.data file beside it."
        raise refusal(onnx, message, "Save the model as a single file.")
    return onnx.with_name(names[0]) if names else None


def _declare_inputs(scratch: Path) -> None:
    """Gives the Input layers the shapes that the model was exported with, which pnnx notes only in its other files."""
    graph, traced = (scratch / _GRAPH).read_bytes(), {}
    for number, line in enumerate(re.findall(r"(?m)^pnnx\.Input .*", (scratch / _NOTES).read_text("latin-1"))):
        if extents := re.search(r"=\(([0-9]+(,[0-9]+)*)\)", line):  # the script makes up those that are free
            traced[f"in{number}"] = tuple(map(int, extents[1].split(",")))
    for blob, shape in script_shapes(scratch / _SCRIPT, traced).items():
        if len(shape) <= MAX_RANK and all(shape):
            pairs = "".join(f" {id}={extent}" for id, extent in declaring(shape).items())
            graph = re.sub(rb"(?m)^Input .* %s(?=\r?$)" % blob.encode(), rb"\g<0>" + pairs.encode(), graph)
    (scratch / _GRAPH).write_bytes(graph)


def _with_recorded_type(input_shapes: str, complaint: str) -> str:
    """An ncnn graph does not say whether its indices were int32 or int64, but pnnx does when it refuses one."""
    inputs = re.findall(r"(\[.*?\])(\w+)", input_shapes)
    wanted = dict(re.findall(r"input_shapes\[(\d+)\] expect \[.*?\](\w+) but got", complaint))
    return ",".join(shape + wanted.get(str(number), type) for number, (shape, type) in enumerate(inputs))


def _run_pnnx(pnnx: Path, copy: Path, original: Path, input_shapes: str, report: Callable[[str], None]) -> None:
    # By default pnnx rounds weights to fp16, which would then pass for the fp32 baseline.
    options = {"fp16": 0, "ncnnparam": _GRAPH, "ncnnbin": _WEIGHTS, "pnnxparam": _NOTES, "ncnnpy": _SCRIPT}
    command = [str(pnnx), f"./{copy.name}" if copy.name[0] == "-" else copy.name]
    command += [f"{name}={value}" for name, value in options.items()]
    command += [f"inputshape={input_shapes}"] if input_shapes else []
    last_lines: deque[str] = deque(maxlen=3)
    with subprocess.Popen(
        command,
        cwd=copy.parent,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        try:
            for line in filter(None, map(str.strip, process.stdout or ())):
                if line.startswith("#"):
                    report(f"pnnx: {line.strip('# ')}")
                last_lines.append(line[:200])
                if "FATAL ERROR" in line:  # it would go on, and end well, with wrong weights
                    process.kill()
                    break
        except BaseException:  # cancelled
            process.kill()
            raise
    if (retyped := _with_recorded_type(input_shapes, " ".join(last_lines))) != input_shapes:
        _run_pnnx(pnnx, copy, original, retyped, report)
        return
    is_fatal = any("FATAL ERROR" in line for line in last_lines)
    if process.returncode or is_fatal or not (copy.with_name(_GRAPH).exists() and copy.with_name(_WEIGHTS).exists()):
        message = f"pnnx could not convert the model: {' / '.join(last_lines) or 'it crashed'}"
        advice = "Check the input's shape (--shape), or run pnnx by hand and open the .ncnn.param that it writes."
        raise refusal(original, f"{message}.", advice)
