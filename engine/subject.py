"""Which model to open and what to feed it, as plain data that can be saved or sent to the worker."""

import os
import shlex
import subprocess
from dataclasses import dataclass

from .formats.inputs import InputSpec
from .tensor import format_shape


@dataclass(frozen=True)
class Subject:
    path: str
    weights: str | None = None  # None: the file beside the model, or else seeded weights
    plugins: tuple[str, ...] = ()
    inputs: tuple[InputSpec, ...] = ()
    blobs: tuple[str, ...] = ()  # to compute and judge; none: the model's outputs
    masks: tuple[tuple[int, int], ...] = ()  # a layer's index, and the mask that replaces the file's

    def command_line(self, config: str, baseline: str = "reference") -> str:
        """The `profile` command that repeats a run, quoted for this system's shell."""
        flags = [("config", config), ("baseline", "" if baseline == "reference" else baseline)]
        flags += [("weights", self.weights or ""), *(("plugin", plugin) for plugin in self.plugins)]
        for spec in self.inputs:
            values = {
                "input": spec.file or "",
                "shape": format_shape(spec.shape or ()),
                "mean": ",".join(map(str, spec.mean)),
                "norm": ",".join(map(str, spec.norm)),
                "seed": str(spec.seed or ""),
            }
            flags += [(name, f"{spec.blob}={value}" if spec.blob else value) for name, value in values.items() if value]
            flags += [("bgr-for", spec.blob)] * spec.bgr
        flags += [("blob", blob) for blob in self.blobs] + [("mask", f"{index}={mask}") for index, mask in self.masks]
        words = ["layerscope", "profile", self.path]
        for name, value in flags:
            if value:
                words += [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
        words += ["--bgr"] * any(spec.bgr and not spec.blob for spec in self.inputs)
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
