"""Opens ONNX and TorchScript files by converting them with pnnx, in a cache folder."""

import hashlib
import importlib.util
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections import deque
from collections.abc import Callable
from pathlib import Path

import platformdirs

from . import content
from .records import refusal

_GRAPH, _WEIGHTS = "converted.param", "converted.bin"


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


def convert(path: Path, progress: Callable[[str], None] | None = None) -> Path:
    """The converted graph, with its weights beside it. Each version of a file is converted once."""
    report = progress or (lambda message: None)
    pnnx = find_pnnx()
    if pnnx is None:
        advice = 'Install it with: pip install "layerscope[convert]" (it brings PyTorch along).'
        raise refusal(path, "ONNX and TorchScript files are opened through pnnx, which is not installed.", advice)
    with content.reading(path) as file:
        is_onnx = content.recognise(file.read(content.HEAD_BYTES)) is content.ONNX
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256")  # type: ignore[arg-type]
    digest.update(str(pnnx.stat().st_mtime_ns).encode())  # a new pnnx may convert it better
    folder = platformdirs.user_cache_path("layerscope") / "converted" / digest.hexdigest()[:24]
    graph = folder / f"{path.stem}.ncnn.param"
    if graph.exists() and graph.with_suffix(".bin").exists():
        return graph
    report(f"Converting {path.name} with pnnx")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            # pnnx writes several files beside its input, and reads "=" in a name as an option.
            copy = shutil.copyfile(path, Path(scratch, "model.onnx" if is_onnx else "model.pt"))
            _run_pnnx(pnnx, copy, path, report)
            Path(scratch, _WEIGHTS).replace(graph.with_suffix(".bin"))
            Path(scratch, _GRAPH).replace(graph)
    except OSError as error:
        raise refusal(path, f"The model cannot be converted in {folder}: {error.strerror or error}.") from error
    return graph


def _run_pnnx(pnnx: Path, copy: Path, original: Path, report: Callable[[str], None]) -> None:
    # By default pnnx rounds weights to fp16, which would then pass for the fp32 baseline.
    command = [str(pnnx), copy.name, "fp16=0", f"ncnnparam={_GRAPH}", f"ncnnbin={_WEIGHTS}"]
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
        except BaseException:  # cancelled
            process.kill()
            raise
    if process.returncode or not (copy.with_name(_GRAPH).exists() and copy.with_name(_WEIGHTS).exists()):
        message = f"pnnx could not convert the model (exit status {process.returncode}): {' / '.join(last_lines)}"
        advice = "Run pnnx by hand, with inputshape=[1,3,224,224] or the like, and open the .ncnn.param that it writes."
        raise refusal(original, f"{message}.", advice)
