"""The names of a model's classes: a text file with one on each line, or the metadata.yaml of an Ultralytics export."""

import re
from contextlib import suppress
from pathlib import Path

from ..model.metadata import METADATA_FILE
from ..support.errors import InputError
from .content import reading
from .text import encoding_of

_LIST = "list of labels, with one on each line"
_BESIDE = (METADATA_FILE, "labels.txt", "classes.txt", "synset_words.txt", "*.names")
_DICTIONARIES = ("*keys*.txt", "*dict*.txt", "*char*.txt", "*alphabet*.txt", "*vocab*.txt", "labels.txt")
_MOST_BYTES = 8 << 20
_WORDNET_ID = re.compile(r"^n\d{8}\s+(?=\S)")
# A number, then a sign or only blanks, then a name. The braces and the last comma are those of a printed dictionary.
_NUMBERED = re.compile(r"\{?(?P<id>\d{1,9})(?:(?P<sign> *[:,;=](?!\d)|\t)\s*|[.)]?\s+|[,;])(?P<name>\S.*?)[,}]?")
_LEAST_DISTINCT = 0.75  # the share of names that differ; a list may repeat a few, such as "N/A"


class NotUnicode(InputError):
    """A file of labels is in some code page, so its names could only be guessed."""


class BadYaml(InputError):
    """A file cannot be parsed as YAML."""

    def __init__(self, path: Path, line: int) -> None:
        super().__init__(path, line)
        self.path, self.line = path, line

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: the file is not valid YAML."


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
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_yaml(path)
    lines = [_unquoted(line) for line in read_text(path, _LIST).rstrip().splitlines()]
    names = _by_own_ids(lines) or dict(enumerate(lines))
    return {id: _WORDNET_ID.sub("", name).split(", ")[0] for id, name in names.items()}


def dictionary_beside(model: Path, classes: int) -> dict[int, str]:
    """Reads the first file beside a recogniser that has a character for each of its classes, but for the blank."""
    named = (path for pattern in _DICTIONARIES for path in sorted(model.parent.glob(pattern)))
    for path in named:
        try:
            characters = read_dictionary(path, classes)
        except NotUnicode:
            raise
        except InputError:
            continue
        if abs(len(characters) - classes) <= 1:
            return characters
    return {}


def read_dictionary(path: Path, classes: int) -> dict[int, str]:
    """Reads a recogniser's characters, one on each line or all on one. Quotes, digits and blanks are characters too."""
    lines = re.split(r"\r\n|\n|\r", read_text(path, "dictionary, with a character on each line").rstrip("\r\n"))
    characters = list(lines[0]) if len(lines) == 1 else lines
    if len(characters) == classes and (len(characters[0]) != 1 or characters[0] == "#"):  # it lists the blank
        characters = characters[1:]
    if len(characters) == classes - 2:  # PaddleOCR adds a space
        characters.append(" ")
    return dict(enumerate(characters))


def read_yaml(path: Path, strict: bool = False) -> dict[object, object]:
    """Reads the top-level fields of a YAML file. All values are text, so that the class "no" stays a word."""
    text = read_text(path, "YAML text", strict)
    import yaml  # slow to import, and most models have no such file

    try:
        fields = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise BadYaml(path, mark.line + 1 if mark else 1) from None
    return fields if isinstance(fields, dict) else {}


def read_text(path: Path, kind: str, strict: bool = True) -> str:
    """Reads a small text file of that `kind`, in any Unicode. If it is `strict`, a code page raises `NotUnicode`."""
    with reading(path) as file:
        data = file.read(_MOST_BYTES + 1)
    mark, codec = encoding_of(data)
    text = data[len(mark) :].decode(codec, "replace")
    if len(data) > _MOST_BYTES or "\0" in text or not text.strip():
        raise InputError(f"{path}: this is no {kind}.")
    if not strict:
        return text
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


def _from_yaml(path: Path) -> dict[int, str]:
    names = read_yaml(path, strict=True).get("names")
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if names and isinstance(names, dict) and all(isinstance(name, str) for name in names.values()):
        with suppress(ValueError):
            return {int(number): name for number, name in names.items()}
    raise InputError(f'{path}: the file has no list of classes under "names".')
