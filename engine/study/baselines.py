"""What errors are measured against. Every task opens its baseline here, and reuses it over a set of inputs."""

import os
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from ..config import AUTO_BASELINE, CPU, LOCAL, NO_BASELINE, REFERENCE, Config, names_a_file
from ..formats import content
from ..formats.folders import model_path
from ..formats.load import load
from ..ir.stored import Stored
from ..ir.tensor import MAX_RANK, Array
from ..judge.pairing.outputs import namesakes, pair_with_outputs, uncovered
from ..judge.pairing.twins import NO_KERNEL
from ..judge.pairing.walk import Pairing
from ..measure.comparator import Observer, Stream, compare
from ..measure.difference import worst_error
from ..model.graph import Model
from ..model.rewrite import starting_at
from ..model.shapes import declared_shapes, fits, looks_like_hwc
from ..model.spec import InputSpec, specs_by_blob
from ..runners.original import DumpedBlobs, NcnnOriginal, Original, SavedBlobs
from ..runners.runner import Blobs, Runner, Scanner, digest_of, shapes_of
from ..support.errors import InputError
from ..support.host import available_bytes
from ..support.phrases import listed
from ..support.progress import Progress, portion, silent
from .candidate import Candidate, RunnerPerShape
from .dumps import npy_dump, raw_dump
from .session import KnownBaseline
from .workload import Workload

QUICK_REFERENCE = Config(CPU.name, conv="direct")
"""Stands in for the reference where NumPy is too slow. Winograd's rounding would count as the run's error."""

_PREPARING = 0.15  # of the progress
_MOST_KEPT_BYTES = 256 << 20


class Baseline:
    """Gives the right values of the workload's blobs. This base class gives none: it is `--baseline none`.

    Leaving a `with` block frees its runner. It prepares another if it is asked again.
    """

    name = NO_BASELINE  # as a run records it, and as `open_baseline` takes it
    config = Config(REFERENCE.name)  # what computes it; for a file, what runs the workload's own model in its place
    gives_ranges = False  # it has every blob, in fp32
    unjudged = ""  # why its errors would leave out some of the judged blobs, once it has run
    files: Sequence[str | Path | None] = ()  # those that it reads, if it is another file
    pairing: Pairing | None = None  # with that file, once it has run
    _runners: RunnerPerShape | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._runners:
            self._runners.close()

    def known(self, inputs: Blobs) -> KnownBaseline:
        """Returns what earlier comparisons have learnt of it on these inputs, for this one to use and add to."""
        return KnownBaseline()

    def runners_of(self, candidate: Candidate) -> RunnerPerShape | None:
        """Returns its own runners if it is that very candidate, which then need not be loaded a second time."""
        return self._runners if self._runners and self._runners.candidate == candidate else None

    def expected(self, inputs: Blobs, progress: Progress = silent) -> Blobs:
        """Returns the judged blobs. A blob that it lacks is left out."""
        return {}

    def scan(self, inputs: Blobs, observe: Scanner) -> Blobs:
        """Returns what `expected` does. If it `gives_ranges`, it also calls `observe` with each of its blobs."""
        return self.expected(inputs)

    def blobs(self, names: Sequence[str], progress: Progress = silent) -> Blobs:
        """Returns any blobs, on the first sample. A blob that it lacks is left out."""
        return {}

    def unsuppressed(self, blob: str, inputs: Blobs) -> Array | None:
        """Returns the boxes that its detection layer chose `blob` from, if it can tell."""
        return None

    def stream(self, inputs: Blobs, progress: Progress = silent) -> tuple[Stream, Container[str]]:
        """Returns its values layer by layer, and the names of the workload's blobs that it has."""
        return iter(()), {}

    def compare(
        self, runner: Runner, inputs: Blobs, observers: Iterable[Observer], progress: Progress = silent
    ) -> None:
        """Steps through `runner` and the baseline together, and shows the observers each layer."""
        stream, paired = self.stream(inputs, portion(progress, 0, _PREPARING))
        compare(runner, stream, inputs, observers, paired, portion(progress, _PREPARING, 1))


class Configured(Baseline):
    """The workload's model under another configuration."""

    _runners: RunnerPerShape

    def __init__(self, workload: Workload, config: Config) -> None:
        self.name, self.config, self._workload = str(config), config, workload
        self.gives_ranges, self._runners = config.precision == "fp32", RunnerPerShape(workload.under(config))

    def start(self, inputs: Blobs) -> None:
        """Loads the model and runs it once, which raises an `Error` if its engine rejects it."""
        self._runners.started(inputs)

    def expected(self, inputs: Blobs, progress: Progress = silent) -> Blobs:
        return self._runners.runner(inputs, progress).run(inputs)

    def scan(self, inputs: Blobs, observe: Scanner) -> Blobs:
        return self._runners.run(inputs, observe if self.gives_ranges else None)

    def unsuppressed(self, blob: str, inputs: Blobs) -> Array | None:
        return self._workload.under(self.config).unsuppressed(blob, inputs)

    def stream(self, inputs: Blobs, progress: Progress = silent) -> tuple[Stream, Container[str]]:
        runner = self._runners.runner(inputs, progress)
        stream = ((layer.outputs, outputs) for layer, outputs in runner.stream_stored(inputs))
        return stream, {blob for layer in runner.layers for blob in layer.outputs}

    def compare(
        self, runner: Runner, inputs: Blobs, observers: Iterable[Observer], progress: Progress = silent
    ) -> None:
        known = self.known(inputs)
        if known.steps is None:
            if self.config.on != LOCAL or not self._fits(inputs):
                super().compare(runner, inputs, observers, progress)
                return
            known.steps = list(_detached(self.stream(inputs, portion(progress, 0, _PREPARING))[0]))
            self._runners.close()
        paired = {blob for blobs, _ in known.steps for blob in blobs}
        compare(runner, iter(known.steps), inputs, observers, paired, portion(progress, _PREPARING, 1))

    def known(self, inputs: Blobs) -> KnownBaseline:
        workload = self._workload
        return workload.session.baseline(workload.model, (self.config, workload.blobs, digest_of(inputs)))

    def _fits(self, inputs: Blobs) -> bool:
        is_described = shapes_of(inputs) == shapes_of(self._workload.dataset.first.arrays)
        return is_described and 4 * self._workload.info.values <= min(_MOST_KEPT_BYTES, available_bytes() // 8)

    def blobs(self, names: Sequence[str], progress: Progress = silent) -> Blobs:
        return self._workload.with_blobs(names).infer(self.config, progress) if names else {}


def _detached(stream: Stream) -> Stream:
    """Copies each blob out of its runner's memory."""
    for blobs, outputs in stream:
        for values in outputs.values():
            if isinstance(values, Stored):
                values.detach()
        yield blobs, outputs


class _File(Baseline):
    """Another model, or saved blobs. They are paired with the workload's once for each shape of the inputs."""

    def __init__(self, workload: Workload, original: Original) -> None:
        self.name, self._workload, self._original = os.path.abspath(original.graph.path), workload, original
        self.files = original.graph.path, original.graph.weights_path
        self._paired_on: Blobs = {}

    def _pairing(self, inputs: Blobs, progress: Progress, exact: bool = False) -> Pairing:
        """Returns the last pairing if it is of the same shapes; with `exact`, only if it is of these very inputs."""
        known = self._paired_on
        if self.pairing is None or shapes_of(known) != shapes_of(inputs) or (exact and known is not inputs):
            self._paired_on, self.pairing = inputs, self._pair(inputs, progress)
            self.unjudged = self._gap(self.pairing, inputs) or self.unjudged
        return self.pairing

    def _gap(self, pairing: Pairing, inputs: Blobs) -> str:
        """Says which outputs have no counterpart on the other side, if any have none."""
        name, workload = Path(self.name).name, self._workload
        if lacking := [blob for blob in workload.blobs if blob not in pairing.twins]:
            return f"{name} has no twin of {listed(lacking)}"
        if not workload.spec.blobs and (left := uncovered(pairing, inputs, workload.blobs)):
            return f"no output stands for {listed(left)} of {name}. If that is meant, choose the outputs with --blob"
        return ""

    def _pair(self, inputs: Blobs, progress: Progress) -> Pairing:
        """Pairs blobs by value; or only the outputs, by name, if inner blobs were rescaled for int8 or respelt."""
        workload = self._workload
        named = namesakes(workload.model, self._original, inputs, workload.blobs)
        is_int8 = any(layer.op and layer.op.quantizes for layer in workload.model.layers)
        if named and is_int8 and workload.spec.origin:
            return named
        found = pair_with_outputs(workload.model, self._original, inputs, workload.blobs, progress)
        if not named:
            return found
        lacks_outputs = not found.twins.keys() >= set(workload.blobs)
        if is_int8:
            return named if found.rescaled or lacks_outputs else found
        # A blob of another shape or order is no fault, if it still leads to the very same outputs.
        is_respelt = found.rearranged or (workload.spec.origin and found.departures)
        return named if (is_respelt or lacks_outputs) and self._has_same_outputs(inputs) else found

    def _has_same_outputs(self, inputs: Blobs) -> bool:
        """Whether the judged blobs equal their namesakes in fp32, but for the order of the sums."""
        ours = self._workload.under(QUICK_REFERENCE).infer(inputs)
        theirs = self._tensors(inputs, list(self._workload.blobs))
        return worst_error(ours, theirs) <= NO_KERNEL.of_a_layer

    def _twins(self, names: Sequence[str], inputs: Blobs, progress: Progress) -> Blobs:
        twins = {blob: twin for blob, twin in self._pairing(inputs, progress).twins.items() if blob in names}
        tensors = self._tensors(inputs, list({x.name: 0 for x in twins.values()}))
        return {blob: twin.as_blob(tensors[twin.name]) for blob, twin in twins.items()}

    def _tensors(self, inputs: Blobs, names: list[str]) -> Blobs:
        return self._original.run(self._original.feeds(inputs), names)

    def expected(self, inputs: Blobs, progress: Progress = silent) -> Blobs:
        return self._twins(self._workload.blobs, inputs, progress)

    def blobs(self, names: Sequence[str], progress: Progress = silent) -> Blobs:
        return self._twins(names, self._workload.dataset.first.arrays, progress)

    def unsuppressed(self, blob: str, inputs: Blobs) -> Array | None:
        graph, twin = self._original.graph, self._pairing(inputs, silent).twins[blob].name
        if not (isinstance(self._original, NcnnOriginal) and graph.producers[twin].chooses_boxes):
            return None
        feeds = self._original.feeds(inputs)
        return Candidate(starting_at(graph, feeds), QUICK_REFERENCE).unsuppressed(twin, feeds)

    def stream(self, inputs: Blobs, progress: Progress = silent) -> tuple[Stream, Container[str]]:
        twins, blobs_of = self._pairing(inputs, progress, exact=True).twins, dict[str, list[str]]()
        for blob, twin in twins.items():
            blobs_of.setdefault(twin.name, []).append(blob)
        steps = (
            {blob: twins[blob].as_blob(tensor) for name, tensor in tensors.items() for blob in blobs_of.get(name, ())}
            for tensors in self._original.stream(self._original.feeds(inputs), list(blobs_of))
        )
        return ((list(blobs), blobs) for blobs in steps), twins


class _QuickFile(_File):
    """An ncnn model that is only paired in NumPy. Its outputs come from our CPU engine."""

    _names: list[str] | None = None

    def _tensors(self, inputs: Blobs, names: list[str]) -> Blobs:
        feeds = Original.feeds(self._original, inputs)  # only renamed: the runner checks their shapes, and just once
        if self._runners is None or names != self._names:
            self.__exit__()
            original = Candidate(starting_at(self._original.graph, feeds), QUICK_REFERENCE, tuple(names))
            self._runners, self._names = RunnerPerShape(original), names
        return self._runners.run(feeds)


def open_baseline(workload: Workload, baseline: str | Model, quick: bool = False) -> Baseline:
    """Returns the baseline that `--baseline` names. Nothing runs until it is asked for blobs. Use it in a `with` block.

    With `quick`, our CPU engine computes in fp32 what NumPy would.
    """
    if baseline == NO_BASELINE:
        return Baseline()
    if baseline == AUTO_BASELINE:
        source = workload.model.converted_from
        is_onnx = source and content.recognise(content.read_head(source)) is content.ONNX
        own = str(QUICK_REFERENCE) if workload.info.is_heavy else REFERENCE.name
        baseline = str(source) if is_onnx and _has_onnx_runtime() else own
    if isinstance(baseline, str) and not names_a_file(baseline):
        config = Config.parse(baseline)
        return Configured(workload, QUICK_REFERENCE if quick and config.traits.is_reference else config)
    original = (
        NcnnOriginal(baseline) if isinstance(baseline, Model) else _original(Path(baseline).expanduser(), workload)
    )
    return (_QuickFile if quick and isinstance(original, NcnnOriginal) else _File)(workload, original)


def sized_like(workload: Workload, baseline: str | Model) -> Workload:
    """Returns the workload with the input shapes of an ONNX or .npz baseline, where it would otherwise assume some."""
    if not (isinstance(baseline, str) and names_a_file(baseline)):
        return workload
    model, spec, path = workload.model, workload.spec, Path(baseline).expanduser()
    declared, given = declared_shapes(model), specs_by_blob(model, spec.inputs)
    unsized = [blob for blob, x in given.items() if not (blob in declared or x.shape or x.npy or x.names_an_array)]
    if not unsized or workload.given or not path.is_file():
        return workload
    if content.recognise(content.read_head(path)) not in (content.ONNX, content.ZIP):
        return workload
    shapes = {}
    for blob, shape in _original(path, workload).input_shapes(model.inputs).items():
        shape = shape[1:] if len(shape) > 1 and shape[0] == 1 and len(shape) != 3 else shape
        if blob in unsized and 0 < len(shape) <= MAX_RANK and all(shape):
            shapes[blob] = (shape[2], *shape[:2]) if looks_like_hwc(shape) else shape
    for choice in (shapes, {blob: shape[1:] if shape[0] == 1 else shape for blob, shape in shapes.items()}):
        if choice and all(choice.values()) and fits(model, declared | choice):
            added = (InputSpec(blob, shape=shape) for blob, shape in choice.items())
            return workload.with_spec(replace(spec, inputs=(*spec.inputs, *added)))
    return workload


def _has_onnx_runtime() -> bool:
    return all(map(find_spec, ("onnx", "onnxruntime")))


def _original(path: Path, workload: Workload) -> Original:
    path = Path(model_path(path))
    kind = content.recognise(content.read_head(path))
    is_raw = path.suffix.lower() == ".raw" and kind not in (content.NPY, content.ZIP)
    if is_raw or kind in (content.NPY, content.ZIP):
        if len(workload.dataset) > 1:
            raise InputError(f"{path}: saved blobs belong to one input, not to a set.")
        if kind is content.ZIP:
            return SavedBlobs(path)
        return DumpedBlobs(path, (raw_dump if is_raw else npy_dump)(path, workload))
    if kind is not content.ONNX:
        return NcnnOriginal(load(path, plugins=workload.spec.plugins))
    if not _has_onnx_runtime():
        raise InputError(f"{path}: an ONNX baseline needs ONNX Runtime. Add it with: pip install onnx onnxruntime")
    from ..runners.onnx import OnnxOriginal

    return OnnxOriginal(path)
