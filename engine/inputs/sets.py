"""The members of a set of inputs: a spec's own files, and those in its folders."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..model.spec import INPUT_SUFFIXES, HasInputs, InputSpec, Spec, specs_by_blob
from ..support.errors import InputError
from ..support.phrases import counted

_UNREAD_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".dng")  # photos, so they are named and not passed over


@dataclass(frozen=True)
class Member:
    """One input of a set."""

    name: str  # unique in its set
    specs: tuple[InputSpec, ...]  # one for each of the model's inputs
    from_folder: bool = False


def members_of(model: HasInputs, first: Sequence[InputSpec], more: Sequence[Sequence[InputSpec]]) -> list[Member]:
    """Folders that are given for several blobs are read side by side, in the order of their files' names."""
    base, found = specs_by_blob(model, first), list[Member]()
    for overrides in ((), *more):
        found += _expanded(specs_by_blob(model, overrides, base))
    uses = Counter(member.name for member in found)
    return [
        member if member.name and uses[member.name] == 1 else replace(member, name=numbered(number, member.name))
        for number, member in enumerate(found, 1)
    ]


def numbered(number: int, name: str = "") -> str:
    return f"{name} ({number})" if name else f"input {number}"


def _expanded(specs: Mapping[str, InputSpec]) -> Iterator[Member]:
    folders = {blob: given.file for blob, given in specs.items() if given.file and os.path.isdir(given.file)}
    if not folders:
        names = dict.fromkeys(Path(given.file).name for given in specs.values() if given.file)
        yield Member(" + ".join(names), tuple(specs.values()))
        return
    listings = {blob: files_in(folder) for blob, folder in folders.items()}
    if len({len(names) for names in listings.values()}) > 1:
        sizes = ", ".join(f"{folders[blob]} has {counted(len(names), 'file')}" for blob, names in listings.items())
        raise InputError(f"The folders of a model's inputs are read side by side, but {sizes}.")
    for row in zip(*listings.values(), strict=True):
        files = {
            blob: replace(specs[blob], file=os.path.join(folders[blob], name))
            for blob, name in zip(folders, row, strict=True)
        }
        yield Member(row[0], tuple({**specs, **files}.values()), from_folder=True)


def files_of(spec: Spec) -> list[str]:
    """All that it names, and those in its folders."""
    inside = (os.path.join(path, name) for path in filter(os.path.isdir, spec.files) for name in files_in(path))
    return [*spec.files, *inside]


def files_in(folder: str) -> list[str]:
    """The images and arrays in it; if it has none of its own, those in the folders below. 2 comes before 10.

    Links to folders are followed, and each folder is read once.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: the folder cannot be read: {error.strerror}.")

    found: list[str] = []
    seen = set(Path(os.path.realpath(folder)).parents)  # a link to a folder above is a loop too
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(os.path.realpath(parent))) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()  # so that a folder with two names always gets the same one
        own = [x for x in names if x.lower().endswith(INPUT_SUFFIXES + _UNREAD_SUFFIXES) and not x.startswith(".")]
        found += [Path(parent, name).relative_to(folder).as_posix() for name in own]
        folders[:] = [] if own and parent == os.fspath(folder) else [x for x in folders if not x.startswith(".")]
    if not found:
        raise InputError(f"{folder}: the folder holds no image and no .npy array.")
    return sorted(found, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.lower()), name))
