"""The names of a model's classes: a text file with one on each line, or the metadata.yaml of an Ultralytics export."""

import re
from pathlib import Path

import yaml

from ..support.errors import InputError
from .content import reading
from .text import encoding_of

_BESIDE = ("metadata.yaml", "labels.txt", "classes.txt", "synset_words.txt", "*.names")
_MOST_BYTES = 8 << 20
_WORDNET_ID = re.compile(r"^n\d{8}\s+(?=\S)")
# A number, then a sign or only blanks, then a name. The braces and the last comma are those of a printed dictionary.
_NUMBERED = re.compile(r"\{?(?P<id>\d{1,9})(?:(?P<sign> *[:,;=](?!\d)|\t)\s*|[.)]?\s+|[,;])(?P<name>\S.*?)[,}]?")
_LEAST_DISTINCT = 0.75  # the share of names that differ; a list may repeat a few, such as "N/A"


class NotUnicode(InputError):
    """A file of labels is in some code page, so its names could only be guessed."""


def labels_beside(model: Path) -> dict[int, str]:
    """Reads the first file beside the model that holds labels. Raises `NotUnicode` rather than pass over one."""
    for path in (path for pattern in _BESIDE for path in sorted(model.parent.glob(pattern))):
        try:
            return read_labels(path)
        except NotUnicode:
            raise
        except InputError:
            continue  # another kind of file, with one of these names
    return {}


def read_labels(path: Path) -> dict[int, str]:
    """Reads the names by class id. That is a line's place in the file, unless the lines start with their ids."""
    text = _read_text(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_yaml(path, text)
    lines = [_unquoted(line) for line in text.rstrip().splitlines()]
    names = _by_own_ids(lines) or dict(enumerate(lines))
    return {id: _WORDNET_ID.sub("", name).split(", ")[0] for id, name in names.items()}


def _read_text(path: Path) -> str:
    with reading(path) as file:
        data = file.read(_MOST_BYTES + 1)
    mark, codec = encoding_of(data)
    text = data[len(mark) :].decode(codec, "replace")
    if len(data) > _MOST_BYTES or "\0" in text or not text.strip():
        raise InputError(f"{path}: this is no list of labels, with one on each line.")
    try:
        return data[len(mark) :].decode(codec)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, len(mark) + error.start) + 1
        raise NotUnicode(f"{path}:{line}: the labels are not UTF-8 text. Save the file as UTF-8.") from None


def _unquoted(text: str) -> str:
    return text.strip().strip("'\"")


def _by_own_ids(lines: list[str]) -> dict[int, str]:
    """The names by the numbers before them. Empty if those are part of the names, as in "10 km/h" or "2 stars"."""
    found = [_NUMBERED.fullmatch(line) for line in lines if line]
    matches = [match for match in found if match]
    names = {int(match["id"]): _unquoted(match["name"]) for match in matches}
    if not names or len(names) < len(found):
        return {}
    if all(match["sign"] for match in matches):
        return names
    count_classes = min(names) == 0 or (min(names) == 1 and max(names) < 2 * len(names))
    return names if count_classes and len(set(names.values())) >= _LEAST_DISTINCT * len(names) else {}


def _from_yaml(path: Path, text: str) -> dict[int, str]:
    try:
        names = yaml.load(text, yaml.BaseLoader)["names"]  # all as text, so that the class "no" stays a word
        pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
        if pairs and not isinstance(names, str) and all(isinstance(name, str) for _, name in pairs):
            return {int(number): name for number, name in pairs}
    except (yaml.YAMLError, LookupError, TypeError, ValueError, RecursionError):
        pass
    raise InputError(f'{path}: the file has no list of classes under "names".')
