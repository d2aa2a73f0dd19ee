"""What the window remembers between starts, as a versioned JSON file."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

import msgspec
import platformdirs

from ...engine.config import CPU, Config
from ...engine.model.spec import Spec
from ...engine.results.upgrade import upgraded_settings
from ...engine.support.errors import InputError
from ...engine.support.files import write_text

FORMAT = 1
_MOST_RECENT = 8
_MOST_MODELS = 200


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
    """`problem` says why `values` are the defaults, if the file could not be used."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or platformdirs.user_config_path("layerscope") / "settings.json"
        self.values, self.problem, self._writable = Settings(), "", True
        try:
            self._read()
        except FileNotFoundError:
            pass
        except OSError as error:
            self._leave_alone(f"cannot be read: {error.strerror}")
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            self._set_aside(error)

    def save(self) -> None:
        if self._writable:
            with suppress(OSError):  # the write below then fails with a clearer message
                self.path.parent.mkdir(parents=True, exist_ok=True)
            text = json.dumps({"format": FORMAT} | asdict(self.values), indent=1, default=os.fsdecode)
            try:
                write_text(self.path, text)
            except InputError:
                self._writable = False  # so that the user is told only once
                raise

    def _read(self) -> None:
        document = json.loads(self.path.read_bytes())
        if not isinstance(document, dict) or type(document.get("format")) is not int or document["format"] < 1:
            raise ValueError("it names no format")
        if document["format"] > FORMAT:
            self._leave_alone(f"are from a newer Layerscope (format {document['format']}; this one reads {FORMAT})")
        else:
            self.values = msgspec.convert(upgraded_settings(document), Settings)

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
