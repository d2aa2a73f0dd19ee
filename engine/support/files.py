"""Writing files so that a failure leaves the old one whole."""

import errno
import io
import os
import re
import secrets
import stat
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from . import parent
from .errors import InputError

StrPath = str | os.PathLike[str]

_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d{1,4})|/dev/std(out|err)")
_KNOWN_SUFFIXES = {
    *(".npy", ".npz", ".param", ".bin", ".raw", ".onnx", ".pt", ".pth", ".h5", ".mat", ".pkl", ".json", ".yaml"),
    *(".csv", ".tsv", ".xlsx", ".xls", ".html", ".pdf", ".png", ".jpg", ".jpeg", ".svg", ".txt", ".md", ".gz"),
}

# Windows's codes. It renames no file that a program has open, and gives either of the first two for that.
_ACCESS_DENIED, _SHARING_VIOLATION, _INVALID_NAME = 5, 32, 123
_RETRY_DELAYS = (0.01, 0.03, 0.1, 0.3)  # seconds


def is_stream(path: StrPath) -> bool:
    """A pipe, a device or a file that the shell has opened for this program. None may be renamed over."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or _descriptor(path) is not None


def _descriptor(path: StrPath) -> int | None:
    """The number that a name such as /dev/stdout stands for; or that of our output, if it goes to this file."""
    if named := _DESCRIPTOR.fullmatch(os.fspath(path).replace(os.sep, "/")):
        return int(named[1]) if named[1] else 1 if named[2] == "out" else 2
    for number in (1, 2):
        with suppress(OSError, ValueError):
            if os.path.isfile(path) and os.path.samestat(os.stat(path), os.fstat(number)):
                return number
    return None


def write_stream(path: StrPath, data: bytes) -> None:
    """Writes to one of our own descriptors directly, since opening its file again would empty that."""
    number = _descriptor(path)
    if number is not None and parent.tell("write", path, data):  # a worker's descriptors are not the user's
        return
    try:
        with open(path if number is None else os.dup(number), "wb") as file:
            file.write(data)
    except OSError as error:
        if is_closed_pipe(error) and number == 1:
            raise BrokenPipeError from None
        raise _unwritable(path, error) from error


def is_closed_pipe(error: OSError) -> bool:
    """Whether a write failed because the pipe's reader has gone. Windows calls that an invalid argument."""
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and error.errno == errno.EINVAL)


def _unwritable(path: StrPath, error: OSError) -> InputError:
    reason = _why_windows_refuses(path) if _windows_code(error) else None
    return InputError(f"{path}: cannot be written: {reason or error.strerror or error}.")


def _windows_code(error: OSError) -> int | None:
    return getattr(error, "winerror", None)


def _why_windows_refuses(path: StrPath) -> str | None:
    """Tells why Windows would not let this file be replaced. Renaming it to itself asks that, and changes nothing."""
    try:
        if not os.stat(path).st_mode & stat.S_IWRITE:
            return "it is read-only"
        _patiently(os.rename, path, path)
    except OSError as error:
        if _windows_code(error) == _SHARING_VIOLATION:
            return "it is open in another program, such as Excel. Close it there, or choose another name"
        if _windows_code(error) == _INVALID_NAME:
            return 'its name is too long, or has one of < > " | ? *'
    return None


def _patiently(rename: Callable[[StrPath, StrPath], None], source: StrPath, destination: StrPath) -> None:
    """Renames a file. On Windows, a virus scanner or another reader may have it open for a moment."""
    for delay in _RETRY_DELAYS:
        try:
            return rename(source, destination)
        except OSError as error:
            if _windows_code(error) not in (_ACCESS_DENIED, _SHARING_VIOLATION):
                raise
        time.sleep(delay)
    return rename(source, destination)


def misleading_suffix(path: StrPath, suffix: str) -> str:
    """A warning if a file of the type `suffix` is to be written under another type's suffix. Otherwise empty."""
    own = Path(path).suffix.lower()
    wrong = own in _KNOWN_SUFFIXES and not os.fspath(path).lower().endswith((suffix, f"{suffix}.bin"))
    return f"{path} will be a {suffix} file, although its name ends in {own}." * wrong


def _why_unwritable(path: StrPath) -> str | None:
    """What would stop `replacing`, as far as that can be told without writing."""
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if os.path.isdir(target):
        return "it is a folder"
    if not os.path.isdir(folder):
        return "its folder does not exist"
    if not os.access(folder, os.W_OK):
        return "its folder is read-only"
    return _why_windows_refuses(target) if sys.platform == "win32" else None


def check_writable(paths: Iterable[StrPath | None], sources: Iterable[StrPath | None]) -> None:
    """Refuses, before any long work, `paths` that cannot be written or would replace `sources` or each other."""
    taken = {_identity(source): "this command reads it" for source in sources if source}
    for path in paths:
        if path is not None and not is_stream(path):
            if reason := _why_unwritable(path) or taken.get(_identity(path)):
                raise InputError(f"{path}: cannot be written: {reason}.")
            taken[_identity(path)] = "another flag writes it too"


def _identity(path: StrPath) -> object:
    """Equal for all spellings of one file, also where the file system ignores case."""
    found = stamp(path)
    if found and found[1]:  # some network drives give every file the number 0
        return found[:2]
    return os.path.normcase(os.path.realpath(path))


def stamp(path: StrPath) -> tuple[int, ...] | None:
    """Changes when the file is written or replaced. None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is completely written."""
    if is_stream(path):
        yield (whole := io.BytesIO())
        write_stream(path, whole.getvalue())
        return
    with _draft_for(path) as draft:
        yield draft.file
        draft.complete()
        _patiently(os.replace, draft.path, draft.target)


@contextmanager
def scratch_file(path: Path) -> Iterator[BinaryIO]:
    """Opens a new file in a temporary folder. Unlike `replacing`, it does not wait for the disk."""
    try:
        with path.open("wb") as file:
            yield file
    except OSError as error:
        raise _unwritable(path, error) from error


@contextmanager
def replacing_pair(graph: StrPath, weights: StrPath) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Two files that take the places of a graph and its weights once both are completely written.

    No system replaces two files in one step. So the old graph leaves first and the new one comes last, and a graph
    never lies beside another's weights. A failure puts the old files back. If the process is killed in between, there
    is no graph, and the old files that have left are in their folder as `old-….NAME`.
    """
    if is_stream(graph) or is_stream(weights):
        with replacing(graph) as graph_file, replacing(weights) as weights_file:
            yield graph_file, weights_file
        return
    check_writable([graph, weights], [])
    with _draft_for(graph) as new_graph, _draft_for(weights) as new_weights:
        yield new_graph.file, new_weights.file
        new_graph.complete()
        new_weights.complete()
        prefix = f"old-{secrets.token_hex(4)}."
        old = [target for target in (new_graph.target, new_weights.target) if target.exists()]
        leaving = [_Move(target, target.with_name(prefix + target.name), target) for target in old]
        _move_all([*leaving, *(_Move(new.path, new.target, new.target) for new in (new_weights, new_graph))])
        for move in leaving:
            with suppress(OSError):
                move.destination.unlink()


class _Draft(NamedTuple):
    """A hidden, open file beside the one that it is to replace."""

    file: BinaryIO
    path: Path
    target: Path

    def complete(self) -> None:
        """Puts it on the disk, closes it, and gives it the target's permissions."""
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        with suppress(FileNotFoundError):
            self.path.chmod(self.target.stat().st_mode)


@contextmanager
def _draft_for(path: StrPath) -> Iterator[_Draft]:
    """Opens a draft, and removes it afterwards unless it was renamed."""
    target = Path(os.path.realpath(path))
    draft = parent.note_litter(target.parent / f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            yield _Draft(file, draft, target)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        with suppress(OSError):
            if sys.platform == "win32":  # which removes no read-only file
                draft.chmod(stat.S_IWRITE)
            draft.unlink()


class _Move(NamedTuple):
    source: Path
    destination: Path
    subject: Path  # the one of the two that the user knows


def _move_all(moves: Sequence[_Move]) -> None:
    """Renames files in order. After a failure or an interruption, renames them back."""
    try:
        for move in moves:
            try:
                _patiently(os.replace, move.source, move.destination)
            except OSError as error:
                raise _unwritable(move.subject, error) from error
    except BaseException:
        _move_back(moves)
        raise


def _move_back(moves: Sequence[_Move]) -> None:
    """Undoes the moves that were made. It stops at a failure, since the graph may only return to its own weights."""
    try:
        for move in reversed(moves):
            if not move.source.exists():
                _patiently(os.replace, move.destination, move.source)
    except OSError as error:
        left = (x for x in moves if x.source == x.subject and x.destination.exists())
        places = "".join(f" The old {x.source.name} is now {x.destination}." for x in left)
        raise InputError(f"{_unwritable(move.subject, error)}{places}") from error


def write_text(path: StrPath, text: str, encoding: str = "utf-8") -> None:
    with replacing(path) as file:
        file.write(text.encode(encoding, "backslashreplace"))


def write_with_folders(path: Path, data: bytes) -> None:
    """Also makes the folders that lead to `path`."""
    with suppress(OSError):  # writing says what is wrong
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(data)


def digest(path: StrPath) -> str:
    """Returns a checksum of a file's contents. It is empty if the file cannot be read."""
    checksum = 0
    try:
        with open(path, "rb") as file:
            while chunk := file.read(1 << 20):
                checksum = zlib.crc32(chunk, checksum)
    except OSError:
        return ""
    return f"{checksum:08x}"
