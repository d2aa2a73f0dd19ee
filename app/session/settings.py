"""What the window remembers between starts, as a versioned JSON file."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import platformdirs
from PySide6.QtCore import QLockFile

from ...engine.config import CPU, Config
from ...engine.model.spec import Spec
from ...engine.results.upgrade import upgraded_settings
from ...engine.support.errors import InputError
from ...engine.support.files import write_text

T = TypeVar("T")

FORMAT = 1
_MOST_RECENT = 8
_MOST_MODELS = 200
_LOCK_PATIENCE_MS = 1000


@dataclass
class Settings:
    theme: Literal["system", "light", "dark"] = "system"
    config: str = CPU.name
    recent: list[str] = field(default_factory=list)  # the newest first
    models: list[Spec] = field(default_factory=list)  # with their inputs, weights and plugins; the newest first
    columns: list[str] | None = None  # of the layer table
    geometry: str = ""  # Qt's own records, in Base64
    docks: str = ""

    def last_config(self) -> Config:
        try:
            return Config.parse(self.config)
        except InputError:
            return Config()

    def note_recent(self, path: str) -> None:
        self.recent = [path, *(other for other in self.recent if other != path)][:_MOST_RECENT]

    def remember(self, spec: Spec) -> None:
        others = [other for other in self.models if other.path != spec.path]
        inputs = tuple(replace(given, npy=b"") for given in spec.inputs)
        more = tuple(row for row in spec.more_inputs if not any(given.npy for given in row))
        self.models = [replace(spec, inputs=inputs, masks=(), more_inputs=more), *others][:_MOST_MODELS]

    def recall(self, path: str) -> Spec | None:
        return next((spec for spec in self.models if spec.path == path), None)


class SettingsFile:
    """The settings and their file, which several windows may share. `problem` says why it could not be used."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or platformdirs.user_config_path("layerscope") / "settings.json"
        self.problem, self._writable = "", True
        self.values = self._read() or Settings()
        self._last_saved = deepcopy(self.values)

    def save(self) -> None:
        """Writes what this window has changed since it last saved, and keeps what other windows have written."""
        if not self._writable:
            return
        with suppress(OSError):  # the write below then fails with a clearer message
            self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = QLockFile(f"{self.path}.lock")
        lock.tryLock(_LOCK_PATIENCE_MS)  # without the lock, the file is still replaced atomically
        try:
            on_disk = self._read()
            if self._writable:
                self._write(_merged(self.values, self._last_saved, on_disk) if on_disk else self.values)
        finally:
            lock.unlock()

    def _write(self, settings: Settings) -> None:
        try:
            write_text(self.path, json.dumps({"format": FORMAT} | asdict(settings), indent=1, default=os.fsdecode))
        except InputError:
            self._writable = False  # so that the user is told only once
            raise
        # Another window's files are offered here too, but its theme and options must not change this one.
        self.values.recent, self.values.models = settings.recent, settings.models
        self._last_saved = deepcopy(self.values)

    def _read(self) -> Settings | None:
        """Returns the settings in the file, or None if it is missing or cannot be used."""
        try:
            document = json.loads(self.path.read_bytes())
            if not isinstance(document, dict) or type(document.get("format")) is not int or document["format"] < 1:
                raise ValueError("it names no format")
            if document["format"] <= FORMAT:
                return msgspec.convert(upgraded_settings(document), Settings)
            self._leave_alone(f"are from a newer Layerscope (format {document['format']}; this one reads {FORMAT})")
        except FileNotFoundError:
            pass
        except OSError as error:
            self._leave_alone(f"cannot be read: {error.strerror}")
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            self._set_aside(error)
        return None

    def _leave_alone(self, why: str) -> None:
        self._writable = False
        self.problem = f"{self.path}: the settings {why}. The defaults are in use, and the file is left as it is."

    def _set_aside(self, error: Exception) -> None:
        kept = self.path.with_suffix(".damaged.json")
        try:
            self.path.replace(kept)
        except OSError:
            self._leave_alone(f"are cut short or damaged ({error})")
        else:
            self.problem = (
                f"{self.path}: the settings are cut short or damaged ({error}). "
                f"The defaults are in use, and the old file is kept as {kept.name}."
            )


def _merged(ours: Settings, before: Settings, theirs: Settings) -> Settings:
    """Returns `theirs` with the changes that lead from `before` to `ours`."""
    names = [item.name for item in fields(Settings)]
    changed = {name: getattr(ours, name) for name in names if getattr(ours, name) != getattr(before, name)}
    changed["recent"] = _merged_list(ours.recent, before.recent, theirs.recent, str)[:_MOST_RECENT]
    changed["models"] = _merged_list(ours.models, before.models, theirs.models, lambda spec: spec.path)[:_MOST_MODELS]
    return replace(theirs, **changed)


def _merged_list(ours: list[T], before: list[T], theirs: list[T], key: Callable[[T], str]) -> list[T]:
    """Returns the entries that were put at the front of `ours` since `before`, and then the rest of `theirs`."""
    added: dict[str, T] = {}
    for position, entry in enumerate(ours):
        untouched = [old for old in before if key(old) not in added]
        if ours[position:] == untouched[: len(ours) - position]:
            break
        added[key(entry)] = entry
    return [*added.values(), *(entry for entry in theirs if key(entry) not in added)]
