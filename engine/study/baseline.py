"""What errors are measured against. Every task opens its baseline here, and reuses it over a set of inputs."""

import os
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

from ..config import AUTO_BASELINE, CPU, LOCAL, NO_BASELINE, REFERENCE, Config, names_a_file
from ..findings.conversion import restated
from ..formats import content
from ..formats.load import load
from ..ir.stored import Stored, StoredBlobs
from ..judge.pairing.walk import Pairing, namesakes, pair
from ..measure.comparator import Observer, Stream, compare
from ..measure.difference import worst_error
from ..model.graph import Model
from ..model.rewrite import starting_at
from ..model.spec import Spec
from ..results.run import Run
from ..runners.original import NcnnOriginal, Original, SavedBlobs
from ..runners.runner import Blobs, Runner, Scanner, digest_of, shapes_of
from ..support.errors import InputError
from ..support.host import available_bytes
from ..support.phrases import listed
from ..support.progress import Progress, portion, silent
from .workload import Refitted, Workload

_PREPARING = 0.15  # of the progress
_QUICK = Config(CPU.name, conv="direct")  # in place of the reference. Winograd's rounding would count as the run's
_MOST_KEPT_BYTES = 256 << 20

_Steps = list[tuple[Sequence[str], StoredBlobs]]
_kept: WeakKeyDictionary[Model, tuple[object, _Steps]] = WeakKeyDictionary()
"""The blobs of the baseline that was last compared with, for the next toggle."""


class Baseline:
    """Gives blobs under the workload's names, and in its shapes. This base class has none: it is `--baseline none`.

    Leaving a `with` block frees its runner. It prepares another if it is asked again.
    """

    name = NO_BASELINE  # as a run records it, and as `open_baseline` takes it
    config = Config(REFERENCE.name)  # what computes it; for a file, what runs the workload's own model in its place
    gives_ranges = False  # it has every blob, in fp32
    unjudged = ""  # why its errors would leave out some of the judged blobs, once it has run
    is_a_file = False
    _runners: Refitted | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._runners:
            self._runners.close()

    def expected(self, inputs: Blobs, progress: Progress = silent) -> Blobs:
        """Its values for the judged blobs. A blob that it lacks is left out."""
        return {}

    def scan(self, inputs: Blobs, observe: Scanner) -> Blobs:
        """Returns what `expected` does. If it `gives_ranges`, it also calls `observe` with each of its blobs."""
        return self.expected(inputs)

    def blobs(self, names: Sequence[str], progress: Progress = silent) -> Blobs:
        """Its values for any blobs, on the first input. A blob that it lacks is left out."""
        return {}

    def stream(self, inputs: Blobs, progress: Progress = silent) -> tuple[Stream, Container[str]]:
        """Its values layer by layer, and the names of the workload's blobs that it has."""
        return iter(()), {}

    def compare(
        self, runner: Runner, inputs: Blobs, observers: Iterable[Observer], progress: Progress = silent
    ) -> None:
        stream, paired = self.stream(inputs, portion(progress, 0, _PREPARING))
        compare(runner, stream, inputs, observers, paired, portion(progress, _PREPARING, 1))

    def required(self, inputs: Blobs, progress: Progress = silent) -> Blobs:
        """As `expected`, but it is an error if a judged blob is missing."""
        if not (expected := self.expected(inputs, progress)) or self.unjudged:
            raise InputError(f"There is no error to go by: {self.unjudged or 'there is no baseline'}.")
        return expected

    def restated(self, run: Run) -> Run:
        """A finished run, with what only this baseline can tell of it."""
        return run


class _Configured(Baseline):
    """The workload's own model under another configuration."""

    _runners: Refitted

    def __init__(self, workload: Workload, config: Config) -> None:
        self.name, self.config, self._workload = str(config), config, workload
        self.gives_ranges, self._runners = config.precision == "fp32", Refitted(workload, config)

    def expected(self, inputs: Blobs, progress: Progress = silent) -> Blobs:
        return self._runners.fitting(inputs, progress).run(inputs)

    def scan(self, inputs: Blobs, observe: Scanner) -> Blobs:
        return self._runners.run(inputs, observe if self.gives_ranges else None)

    def stream(self, inputs: Blobs, progress: Progress = silent) -> tuple[Stream, Container[str]]:
        runner = self._runners.fitting(inputs, progress)
        stream = ((layer.outputs, outputs) for layer, outputs in runner.stream_stored(inputs))
        return stream, {blob for layer in runner.layers for blob in layer.outputs}

    def compare(
        self, runner: Runner, inputs: Blobs, observers: Iterable[Observer], progress: Progress = silent
    ) -> None:
        model, key = self._workload.model, (self.config, self._workload.blobs, digest_of(inputs))
        if model not in _kept or _kept[model][0] != key:
            _kept.clear()
            if self.config.on != LOCAL or not self._fits(inputs):
                super().compare(runner, inputs, observers, progress)
                return
            _kept[model] = key, list(_detached(self.stream(inputs, portion(progress, 0, _PREPARING))[0]))
            self._runners.close()
        steps = _kept[model][1]
        paired = {blob for blobs, _ in steps for blob in blobs}
        compare(runner, iter(steps), inputs, observers, paired, portion(progress, _PREPARING, 1))

    def _fits(self, inputs: Blobs) -> bool:
        is_described = shapes_of(inputs) == shapes_of(self._workload.first_input)
        return is_described and 4 * self._workload.info.values <= min(_MOST_KEPT_BYTES, available_bytes() // 8)

    def blobs(self, names: Sequence[str], progress: Progress = silent) -> Blobs:
        return self._workload.with_blobs(names).infer(self.config, progress=progress) if names else {}


def _detached(stream: Stream) -> Stream:
    """Copies each blob out of its runner's memory."""
    for blobs, outputs in stream:
        for values in outputs.values():
            if isinstance(values, Stored):
                values.detach()
        yield blobs, outputs


class _File(Baseline):
    """Another model, or saved blobs. They are paired with the workload's once for each shape of the inputs."""

    is_a_file = True

    def __init__(self, workload: Workload, original: Original) -> None:
        self.name, self._workload, self._original = os.path.abspath(original.graph.path), workload, original
        self._paired: tuple[Blobs, Pairing] | None = None

    def _pairing(self, inputs: Blobs, progress: Progress, exact: bool = False) -> Pairing:
        """A pairing is reused for inputs of the same shapes, unless `exact`: its departures depend on the values."""
        known = self._paired
        if known is None or shapes_of(known[0]) != shapes_of(inputs) or (exact and known[0] is not inputs):
            known = self._paired = inputs, self._pair(inputs, progress)
            lacking = [blob for blob in self._workload.blobs if blob not in known[1].twins]
            self.unjudged = f"{Path(self.name).name} has no twin of {listed(lacking)}" if lacking else ""
        return known[1]

    def _pair(self, inputs: Blobs, progress: Progress) -> Pairing:
        """By values. An int8 model pairs by names if `quantize` has just made it, or if values miss an output."""
        workload = self._workload
        named = namesakes(workload.model, self._original, inputs, workload.blobs)
        if named and workload.spec.origin:
            return named
        found = pair(workload.model, self._original, inputs, workload.blobs, progress)
        return named if named and not found.twins.keys() >= set(workload.blobs) else found

    def _twins(self, names: Sequence[str], inputs: Blobs, progress: Progress) -> Blobs:
        twins = {blob: twin for blob, twin in self._pairing(inputs, progress).twins.items() if blob in names}
        tensors = self._tensors(inputs, list({x.name: 0 for x in twins.values()}))
        return {blob: twin.as_blob(tensors[twin.name]) for blob, twin in twins.items()}

    def _tensors(self, inputs: Blobs, names: list[str]) -> Blobs:
        return self._original.run(self._original.feeds(inputs), names)

    def expected(self, inputs: Blobs, progress: Progress = silent) -> Blobs:
        return self._twins(self._workload.blobs, inputs, progress)

    def blobs(self, names: Sequence[str], progress: Progress = silent) -> Blobs:
        return self._twins(names, self._workload.first_input, progress)

    def stream(self, inputs: Blobs, progress: Progress = silent) -> tuple[Stream, Container[str]]:
        twins, blobs_of = self._pairing(inputs, progress, exact=True).twins, dict[str, list[str]]()
        for blob, twin in twins.items():
            blobs_of.setdefault(twin.name, []).append(blob)
        steps = (
            {blob: twins[blob].as_blob(tensor) for name, tensor in tensors.items() for blob in blobs_of.get(name, ())}
            for tensors in self._original.stream(self._original.feeds(inputs), list(blobs_of))
        )
        return ((list(blobs), blobs) for blobs in steps), twins

    def restated(self, run: Run) -> Run:
        assert self._paired is not None
        run = replace(run, unjudged=self.unjudged or run.unjudged)
        return restated(self._workload.model, run, self._workload.blobs, self._paired[1])


class _QuickFile(_File):
    """An ncnn model that is only paired in NumPy. Its outputs come from our CPU engine."""

    _names: list[str] | None = None

    def _tensors(self, inputs: Blobs, names: list[str]) -> Blobs:
        feeds = Original.feeds(self._original, inputs)  # only renamed: the runner checks their shapes, and just once
        if self._runners is None or names != self._names:
            self.__exit__()
            original = Workload.of(starting_at(self._original.graph, feeds), blobs=names)
            self._runners, self._names = Refitted(original, _QUICK), names
        return self._runners.run(feeds)


def open_baseline(workload: Workload, baseline: str | Model, quick: bool = False) -> Baseline:
    """From the text of `--baseline`. Nothing runs until it is asked for blobs. Use it in a `with` block.

    With `quick`, our CPU engine computes in fp32 what NumPy would.
    """
    if baseline == NO_BASELINE:
        return Baseline()
    if baseline == AUTO_BASELINE:
        source = workload.model.converted_from
        is_onnx = source and content.recognise(content.read_head(source)) is content.ONNX
        own = str(_QUICK) if workload.info.is_heavy else REFERENCE.name
        baseline = str(source) if is_onnx and _has_onnx_runtime() else own
    if isinstance(baseline, str) and not names_a_file(baseline):
        config = Config.parse(baseline)
        return _Configured(workload, _QUICK if quick and config.traits.is_reference else config)
    original = (
        NcnnOriginal(baseline) if isinstance(baseline, Model) else _original(Path(baseline).expanduser(), workload)
    )
    return (_QuickFile if quick and isinstance(original, NcnnOriginal) else _File)(workload, original)


def error_between(workload: Workload, config: str, other: Spec, progress: Progress = silent) -> float:
    """The error of the outputs under `config` against those of the model `other`, on the first input."""
    expected = open_baseline(workload, Workload.open(other).model).required(workload.first_input, progress)
    return worst_error(workload.infer(Config.parse(config)), expected)


def _has_onnx_runtime() -> bool:
    return all(map(find_spec, ("onnx", "onnxruntime")))


def _original(path: Path, workload: Workload) -> Original:
    kind = content.recognise(content.read_head(path))
    if kind is content.NPY:
        raise InputError(f"{path}: one array does not say which blob it is. Save it as numpy.savez(FILE, BLOB=array).")
    if kind is content.ZIP:
        if workload.count > 1:
            raise InputError(f"{path}: saved blobs belong to one input, not to a set.")
        return SavedBlobs(path)
    if kind is not content.ONNX:
        return NcnnOriginal(load(path, plugins=workload.spec.plugins))
    if not _has_onnx_runtime():
        raise InputError(f"{path}: an ONNX baseline needs ONNX Runtime. Add it with: pip install onnx onnxruntime")
    from ..runners.onnx import OnnxOriginal

    return OnnxOriginal(path)
