"""The values of the key `on`: the transport of each, and the devices that the user has named."""

import json
import re
import shlex
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

import platformdirs

from ...config import DEVICE_NAME, LOCAL
from ...ir.backend import Unavailable
from ...support.errors import InputError
from ...support.files import write_with_folders
from ...support.phrases import did_you_mean, listed
from .android.adb import Adb, phones
from .linux import Command, Local, ssh
from .transport import Place, Transport

T = TypeVar("T")

TRANSPORTS: dict[str, Callable[[str], Transport]] = {"adb": Adb, "ssh": ssh}
"""By the KIND of `on=KIND:ADDRESS`. Each is given that whole value."""

_chosen: ContextVar[Collection[str] | None] = ContextVar("chosen", default=None)


def config_folder() -> Path:
    return platformdirs.user_config_path("layerscope")


def places() -> list[Place]:
    """Those other than this machine. Nothing connects to them."""
    return [*phones(), *(Place(name, name) for name in named())]


def only_at(chosen: Collection[str], task: Callable[..., T], /, *arguments: object, **options: object) -> T:
    """Performs `task` with every other place refused, since its configuration may come from someone else's report."""
    token = _chosen.set(chosen)
    try:
        return task(*arguments, **options)
    finally:
        _chosen.reset(token)


def transport_for(on: str) -> Transport:
    if on == LOCAL:
        return Local()
    if (chosen := _chosen.get()) is not None and on not in chosen:
        raise Unavailable(f'This run was made on "{on}". To connect to it, choose it under Run on.')
    kind, _, address = on.partition(":")
    if address or on == "adb":  # which finds the only phone by itself
        if kind not in TRANSPORTS:
            raise Unavailable(f'on={on}: "{kind}" is no way to reach a device. Choose from {", ".join(TRANSPORTS)}.')
        return TRANSPORTS[kind](on)
    if on not in (known := named()):
        raise Unavailable(_no_such(on, known) + " Name it with: layerscope devices --add NAME -- COMMAND")
    return Command(on, known[on])


def named() -> dict[str, list[str]]:
    """Each name's command."""
    import msgspec

    path = config_folder() / "devices.json"
    try:
        known = msgspec.convert(json.loads(path.read_bytes()), dict[str, list[str]])
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: the named devices cannot be read ({error}). Mend or delete the file.") from None
    return {name: words for name, words in known.items() if words and re.fullmatch(DEVICE_NAME, name)}


def add(name: str, words: Sequence[str]) -> None:
    reserved = [LOCAL, *TRANSPORTS]
    if not re.fullmatch(DEVICE_NAME, name) or name in reserved:
        raise InputError(f'"{name}" cannot name a device. Use letters, digits and "._-", but not {listed(reserved)}.')
    if len(words) == 1:  # a command that was quoted as a whole
        with suppress(ValueError):
            words = words if Path(words[0]).exists() else shlex.split(words[0])
    if not words:
        raise InputError(f"--add needs a command, as in: layerscope devices --add {name} -- ssh pi@board")
    _save(named() | {name: list(words)})


def remove(name: str) -> None:
    if name not in (known := named()):
        raise InputError(_no_such(name, known))
    _save({other: words for other, words in known.items() if other != name})


def _no_such(name: str, known: Collection[str]) -> str:
    return f'There is no device "{name}".{did_you_mean(name, [*known, LOCAL, "adb"])}'


def _save(known: dict[str, list[str]]) -> None:
    write_with_folders(config_folder() / "devices.json", json.dumps(known, indent=1).encode())
