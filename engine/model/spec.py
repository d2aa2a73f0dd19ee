"""Which model to open and what to feed it, as plain data that can be saved or sent to the worker."""

import os
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from typing import Protocol

from ..config import DEFAULT_BASELINE
from ..ir.tensor import Shape, format_shape
from ..support.errors import InputError
from ..support.files import StrPath
from ..support.phrases import listed


@dataclass(frozen=True)
class InputSpec:
    """Where an input comes from. Several may apply to one blob: later ones, and exact names, override the rest."""

    blob: str = ""  # a name, a pattern such as cache_*, or "" for the only input
    file: str | None = None  # an image or a .npy array; without one, random values
    shape: Shape | None = None
    mean: tuple[float, ...] = ()  # an image becomes (pixel − mean) × norm; one value, or one for each channel
    norm: tuple[float, ...] = ()
    bgr: bool = False
    seed: int = 0
    npy: bytes = field(default=b"", repr=False)  # in place of `file`, an array that was given from Python


class HasInputs(Protocol):
    """A model, or a description of one."""

    @property
    def path(self) -> StrPath: ...

    @property
    def inputs(self) -> Sequence[str]: ...


@dataclass(frozen=True)
class Spec:
    path: str
    weights: str | None = None  # None: the file beside the model, or else seeded weights
    plugins: tuple[str, ...] = ()
    inputs: tuple[InputSpec, ...] = ()
    blobs: tuple[str, ...] = ()  # to compute and judge; none: the model's outputs
    masks: tuple[tuple[int, int], ...] = ()  # a layer's index, and the mask that replaces the file's
    more_inputs: tuple[tuple[InputSpec, ...], ...] = ()  # further inputs of a set, each laid over `inputs`

    @property
    def all_inputs(self) -> list[InputSpec]:
        return [given for inputs in (self.inputs, *self.more_inputs) for given in inputs]

    @property
    def files(self) -> list[str]:
        named = self.path, self.weights, *self.plugins, *(given.file for given in self.all_inputs)
        return [file for file in named if file]

    def command_line(self, config: str, baseline: str = DEFAULT_BASELINE) -> str:
        """The `profile` command that repeats a run, quoted for this system's shell."""
        if any(given.npy for given in self.inputs):
            raise InputError("The input came from Python, and has no file to name. Save it from Tensors first.")
        flags = [("config", config), ("baseline", "" if baseline == DEFAULT_BASELINE else baseline)]
        flags += [("weights", self.weights or ""), *(("plugin", plugin) for plugin in self.plugins)]
        for given in self.inputs:
            values = {
                "input": given.file or "",
                "shape": format_shape(given.shape or ()),
                "mean": ",".join(map(str, given.mean)),
                "norm": ",".join(map(str, given.norm)),
                "seed": str(given.seed or ""),
            }
            flags += [
                (name, f"{given.blob}={value}" if given.blob else value) for name, value in values.items() if value
            ]
            flags += [("bgr-for", given.blob)] * given.bgr
        flags += [("blob", blob) for blob in self.blobs] + [("mask", f"{index}={mask}") for index, mask in self.masks]
        words = ["layerscope", "profile", self.path]
        for name, value in flags:
            if value:
                words += [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
        words += ["--bgr"] * any(given.bgr and not given.blob for given in self.inputs)
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def specs_by_blob(model: HasInputs, specs: Iterable[InputSpec]) -> dict[str, InputSpec]:
    """For each input, all that applies to it, merged."""
    merged = {blob: InputSpec(blob) for blob in model.inputs}
    for given in sorted(specs, key=lambda given: (given.blob in merged, bool(given.blob))):
        stated = {item.name: value for item in fields(given)[1:] if (value := getattr(given, item.name))}
        if given.blob in merged:
            blobs = [given.blob]
        elif given.blob:
            blobs = [blob for blob in merged if fnmatchcase(blob, given.blob)]
            if not blobs:
                raise no_such_input(model, given.blob)
        elif len(merged) == 1 or not (given.file or given.shape):
            blobs = list(merged)
        else:
            advice = (
                f": say which is meant, as in {model.inputs[0]}=…. They are {listed(model.inputs)}" if merged else ""
            )
            raise InputError(f"{model.path}: the model has {len(merged)} inputs{advice}.")
        merged |= {blob: replace(merged[blob], **stated) for blob in blobs}
    return merged


def no_such_input(model: HasInputs, name: str) -> InputError:
    return InputError(f'{model.path}: there is no input "{name}". The model has {listed(model.inputs) or "none"}.')
