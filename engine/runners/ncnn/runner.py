"""A model running in real ncnn."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from ...formats.binary import BINARY_MAGIC
from ...formats.edit import masked_source
from ...formats.write import write_model, write_weights
from ...ir.tensor import UNKNOWN, Array
from ...model.checks import check_request
from ...model.evaluate import evaluate
from ...model.graph import Layer
from ...model.liveness import last_reads
from ...results.run import Kind, Step
from ...support.errors import EngineError, Severity
from ..runner import Blobs, Request, Runner
from .log import last_words, logged
from .net import device_for, has_layer, load_files, new_net, package

WALK_BYTES = 256 << 20
"""How much an extractor may gather in a walk before a new one carries on from the blobs that are still needed."""

_AS_STORED = 1  # the kind of extraction that neither unpacks nor widens


class NcnnRunner(Runner):
    """A layer type that ncnn does not have is computed by its reference, between two parts of one inference."""

    def __init__(self, request: Request) -> None:
        model, config = request.model, request.config
        self.blobs, self._inference = check_request(model, request.shapes, request.blobs)
        self.device = device_for(config)
        self._model, self._config, self._ncnn = model, config, package()
        self.layers = model.ancestors(self.blobs)
        self._foreign = {layer.index for layer in model.layers if not has_layer(layer.type)}
        self.inputs = tuple(blob for layer in self.layers if layer.type == "Input" for blob in layer.outputs)
        wanted = {*self.blobs, *self.inputs}
        self._stops = [x for x in self.layers if x.index in self._foreign or wanted.intersection(x.outputs)]
        self._net = new_net(config, self.device.index)
        # With a pool of its own, ncnn would copy every blob that is extracted, inside the layer's time.
        self._net.opt.blob_allocator = self._pool = self._ncnn.PoolAllocator()
        try:
            self._numbers = self._load()
        except BaseException:
            self.close()
            raise
        self.steps = tuple(self._rows())
        self._layouts_known = False

    def _load(self) -> dict[str, int]:
        """Returns ncnn's number for each blob."""
        with tempfile.TemporaryDirectory(prefix="layerscope-") as folder:
            graph, weights = self._files(Path(folder))
            with graph.open("rb") as file:
                binary = file.read(len(BINARY_MAGIC)) == BINARY_MAGIC
            started = perf_counter()
            load_files(self._net, graph, weights, binary, self._model.path)
            self.load_ms = (perf_counter() - started) * 1000
        if binary:
            return {blob: int(blob) for blob in self._model.producers}
        return {blob.name: number for number, blob in reversed(list(enumerate(self._net.blobs())))}

    def _files(self, folder: Path) -> tuple[Path, Path]:
        """The user's own bytes wherever ncnn can take them, so that it shows what it would do in their program."""
        model, graph, weights = self._model, folder / "model.param", folder / "model.bin"
        if self._foreign or not model.source or any(p.severity is Severity.ERROR for p in model.problems):
            return write_model(model, graph, [layer for layer in self.layers if layer.index not in self._foreign])
        graph.write_bytes(masked_source(model))
        if model.weights_path is None:
            write_weights(model, weights)
        return graph, model.weights_path or weights

    def _rows(self) -> Iterator[Step]:
        on_vulkan = {top for layer in self._net.layers() if layer.support_vulkan for top in layer.tops}
        for layer in self.layers:
            shapes = (self._inference.shapes.get(blob, (UNKNOWN,)) for blob in layer.outputs)
            row = Step(
                kind=Kind.LAYER,
                layer_index=layer.index,
                layer=layer.name,
                type=layer.type,
                output=";".join(layer.outputs),
                engine=self._config.engine,
                flops=self._inference.flops.get(layer.index),
            ).shaped(shapes)
            if layer.index in self._foreign:
                note = "ncnn has no such layer type"
                row = replace(row, engine="reference", kernel="numpy", precision="fp32", note=note)
            elif self._config.on_gpu and layer.type != "Input":
                if self._numbers.get(layer.outputs[0]) in on_vulkan:
                    row = replace(row, precision=self._config.for_layer(layer.mask).precision)
                else:
                    row = replace(row, engine="ncnn", note="ncnn runs it on the CPU")
            yield row

    def run(self, inputs: Blobs, times_ms: Array | None = None) -> dict[str, Array]:
        if times_ms is not None:
            times_ms[:] = np.nan  # ncnn's Vulkan timestamps need a build of its own, and a submit a layer is no measure
        clocks = None if self._config.on_gpu else times_ms
        results: dict[str, Array] = {}
        with logged(), self._net.create_extractor() as extractor:
            for position, layer in enumerate(self._stops if clocks is None else self.layers):
                started, wanted = perf_counter(), [blob for blob in layer.outputs if blob in self.blobs]
                if layer.type == "Input" or layer.index in self._foreign:
                    results |= self._supply(extractor, layer, {**inputs, **results})
                    elapsed = perf_counter() - started
                else:
                    elapsed, empty = (0.0, False) if clocks is None else self._clock(extractor, layer, position)
                    results |= {blob: self._empty(blob) if empty else self._fetch(extractor, blob) for blob in wanted}
                if clocks is not None:
                    clocks[position] = elapsed * 1000
        self._layouts_known |= clocks is not None
        return {blob: results[blob].astype(np.float32, copy=blob in inputs) for blob in self.blobs}

    def _clock(self, extractor: Any, layer: Layer, position: int) -> tuple[float, bool]:
        """The layer's seconds, and whether its output is empty, which ncnn would take for not yet computed.

        Asking for a blob runs only what is missing: this layer. Asking again shows what the call itself costs.
        """
        number, blob = self._number(layer.outputs[0]), self._ncnn.Mat()
        started = perf_counter()
        status = extractor.extract(number, blob, _AS_STORED)
        middle = perf_counter()
        self._check(status, layer.outputs[0])
        if blob.empty():
            return middle - started, True
        again = perf_counter()
        extractor.extract(number, blob, _AS_STORED)
        overhead = perf_counter() - again
        if not self._layouts_known:
            precision = {8: "int8", 32: "fp32"}.get(blob.elembits(), self._config.for_layer(layer.mask).precision)
            size = blob.total() * blob.elemsize if len(layer.outputs) == 1 else None
            precision = "int8" if layer.op and layer.op.quantizes else precision
            row = replace(self.steps[position], pack=blob.elempack, precision=precision, output_bytes=size)
            self.steps = (*self.steps[:position], row, *self.steps[position + 1 :])
        return max(middle - started - overhead, 0.0), False

    def stream(self, inputs: Blobs) -> Iterator[tuple[Layer, Blobs]]:
        values, done_with = dict(inputs), last_reads(self.layers)
        extractor, gathered = self._keeping({}), 0
        try:
            for layer in self.layers:
                if gathered > WALK_BYTES:
                    extractor.clear()
                    extractor, gathered = self._keeping(values), 0
                outputs = self._compute(extractor, layer, values)
                yield layer, outputs
                gathered += sum(array.nbytes for array in outputs.values())
                values |= outputs
                for blob in done_with[layer.index]:
                    values.pop(blob, None)
        finally:
            extractor.clear()

    def alone(self, layer: Layer, given: Blobs) -> Blobs:
        if not all(blob in given and given[blob].size for blob in self.needs(layer)):
            return {}
        with self._keeping(given) as extractor:
            return self._compute(extractor, layer, given)

    def _keeping(self, values: Blobs) -> Any:
        """An extractor that starts from `values` and frees nothing."""
        extractor = self._net.create_extractor()
        extractor.set_light_mode(False)
        self._feed(extractor, values)
        return extractor

    def _compute(self, extractor: Any, layer: Layer, values: Blobs) -> dict[str, Array]:
        if layer.type == "Input" or layer.index in self._foreign:
            return self._supply(extractor, layer, values)
        with logged():
            return {blob: self._fetch(extractor, blob) for blob in layer.outputs}

    def _supply(self, extractor: Any, layer: Layer, known: Blobs) -> dict[str, Array]:
        """Gives ncnn the outputs of a layer that it does not run."""
        if layer.type == "Input":
            outputs = {blob: known[blob] for blob in layer.outputs}
        else:
            arrays = [known[blob] if blob in known else self._fetch(extractor, blob) for blob in layer.inputs]
            outputs = dict(zip(layer.outputs, evaluate(self._model, layer, arrays), strict=True))
        self._feed(extractor, outputs)
        return outputs

    def _feed(self, extractor: Any, values: Blobs) -> None:
        for blob, array in values.items():
            if blob in self._numbers and array.size:
                typed = np.ascontiguousarray(array, self._dtype(blob))
                extractor.input(self._numbers[blob], self._ncnn.Mat(typed).clone())  # layers work in place

    def _fetch(self, extractor: Any, blob: str) -> Array:
        mat = self._ncnn.Mat()
        self._check(extractor.extract(self._number(blob), mat), blob)
        if mat.empty():
            return self._empty(blob)
        values, dtype = np.array(mat), self._dtype(blob)
        # ncnn widens int8 by value, and has no type for int32.
        return values.view(dtype) if dtype == np.int32 else values.astype(dtype, copy=False)

    def _empty(self, blob: str) -> Array:
        shape = self._inference.shapes.get(blob, ())
        return np.zeros([max(extent, 0) for extent in shape] if UNKNOWN in shape else 0, np.float32)

    def _dtype(self, blob: str) -> np.dtype[Any]:
        dtype = self._inference.dtypes.get(blob)
        return dtype.numpy if dtype else np.dtype(np.float32)

    def _number(self, blob: str) -> int:
        if blob not in self._numbers:
            raise EngineError(
                f'{self._model.path}: ncnn finds no blob "{blob}" in this graph. `layerscope info` lists its problems.'
            )
        return self._numbers[blob]

    def _check(self, status: int, blob: str) -> None:
        if status:
            layer = self._model.producers[blob]
            raise EngineError(f"{self._model.path}: ncnn failed at or before {layer} ({last_words()}).")

    def close(self) -> None:
        self._net.clear()
        self._pool.clear()
