"""The names of a model's classes: a text file with one on each line, or the metadata.yaml of an Ultralytics export."""

import re
from contextlib import suppress
from pathlib import Path

import yaml

from ..support.errors import InputError
from .content import reading
from .text import encoding_of

_BESIDE = ("metadata.yaml", "labels.txt", "classes.txt", "synset_words.txt", "*.names")
_MOST_BYTES = 8 << 20
_NUMBERING = re.compile(r"^(n\d{8}|\d+:?)\s+(?=\S)")  # WordNet's, or the line's own


def labels_beside(model: Path) -> dict[int, str]:
    for path in (path for pattern in _BESIDE for path in sorted(model.parent.glob(pattern))):
        with suppress(InputError):
            return read_labels(path)
    return {}


def read_labels(path: Path) -> dict[int, str]:
    with reading(path) as file:
        data = file.read(_MOST_BYTES)
    mark, codec = encoding_of(data)
    text = data[len(mark) :].decode(codec, "replace")
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_yaml(path, text)
    if "\0" in text or not text.strip():
        raise InputError(f"{path}: this is no list of labels, with one on each line.")
    lines = (_NUMBERING.sub("", line.strip().strip("'\"")) for line in text.rstrip().splitlines())
    return {number: line.split(", ")[0] for number, line in enumerate(lines)}


def _from_yaml(path: Path, text: str) -> dict[int, str]:
    try:
        names = yaml.load(text, yaml.BaseLoader)["names"]  # all as text, so that the class "no" stays a word
        pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
        if pairs and not isinstance(names, str) and all(isinstance(name, str) for _, name in pairs):
            return {int(number): name for number, name in pairs}
    except (yaml.YAMLError, LookupError, TypeError, ValueError, RecursionError):
        pass
    raise InputError(f'{path}: the file has no list of classes under "names".')
