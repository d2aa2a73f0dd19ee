"""An ONNX file as a baseline. This is the only code that imports ONNX Runtime."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from ..formats.content import reading
from ..ir.tensor import Array, Shape, format_shape
from ..model.graph import Layer, Model
from ..ops.numeric import sigmoid
from ..support.errors import InputError
from .original import Original
from .runner import Blobs

_NCNN_NAMES = {
    "kernel_shape": "kernel_h kernel_w",
    "strides": "stride_h stride_w",
    "dilations": "dilation_h dilation_w",
    "pads": "pad_top pad_left pad_bottom pad_right",
    "epsilon": "eps",
    **{name: name for name in ("group", "alpha", "beta")},
}


class OnnxOriginal(Original):
    """Each node runs in a one-node session. Weights are inputs of that, so nodes that are alike share a session."""

    def __init__(self, path: Path) -> None:
        self._path, self._sessions = path, dict[bytes, Any]()
        with self._explained("read"):
            self._proto = onnx.load(path, format="protobuf", load_external_data=False)
        graph = self._proto.graph
        weights = {tensor.name: tensor for tensor in graph.initializer}
        self._inputs = {value.name: value.type.tensor_type for value in graph.input if value.name not in weights}
        self._sources: list[Any] = [*self._inputs]  # of each layer
        layers = [Layer(at, "Input", name, (), (name,)) for at, name in enumerate(self._inputs)]

        def add(source: Any, type: str, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> None:
            layers.append(Layer(len(layers), type, name, tuple(inputs), tuple(outputs)))
            self._sources.append(source)

        for node in graph.node:
            inputs, outputs = list(dict.fromkeys(_reads(node))), list(filter(None, node.output))
            for name in filter(weights.__contains__, inputs):  # just before its first use, so that it is held briefly
                add(weights.pop(name), "Constant", name, (), (name,))
            add(node, node.op_type, node.name or "".join(outputs[:1]), inputs, outputs)
        super().__init__(Model(path, tuple(layers)))
        if lacking := [x for node in layers for x in node.inputs if x not in self.graph.producers]:
            raise InputError(f'{path}: nothing in the ONNX graph gives "{lacking[0]}". Export it again.')

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # those of ONNX Runtime and of protobuf have no common base
            raise InputError(f"{self._path}: ONNX Runtime cannot {verb} the baseline: {error}") from error

    @property
    def output_names(self) -> Sequence[str]:
        return [value.name for value in self._proto.graph.output if value.name in self.graph.producers]

    def _declared(self, name: str) -> list[int]:
        """With 0 for an extent that is free."""
        return [max(extent.dim_value, 0) for extent in self._inputs[name].shape.dim]

    def input_shapes(self, blobs: Sequence[str]) -> dict[str, Shape]:
        """Inputs pair as in `feeds`. A batch that is free counts as 1."""
        free = iter(name for name in self._inputs if name not in blobs)
        names = {blob: blob if blob in self._inputs else next(free, "") for blob in blobs}
        declared = {blob: self._declared(name) for blob, name in names.items() if name}
        return {blob: (x[0] or 1, *x[1:]) for blob, x in declared.items() if x and all(x[1:])}

    def _fits(self, name: str, values: Array) -> bool:
        declared = self._declared(name)
        return len(declared) == values.ndim and all(a in (0, b) for a, b in zip(declared, values.shape, strict=True))

    def feeds(self, inputs: Blobs) -> dict[str, Array]:
        return {name: self._feed(name, values) for name, values in super().feeds(inputs).items()}

    def _feed(self, name: str, values: Array) -> Array:
        """With a batch axis, or with the channels last, if the file wants it so. Another size may well work."""
        if name not in self._inputs:
            return values[None]
        ways = [values[None], values, np.moveaxis(values, 0, -1)[None], *(values[:, None], values.squeeze())]
        ways = [x for x in ways if x.ndim == len(self._declared(name))] or [values[None]]
        fitting = next((x for x in ways if self._fits(name, x)), ways[0])
        return np.asarray(fitting, helper.tensor_dtype_to_np_dtype(self._inputs[name].elem_type), order="C")

    def evaluate(self, node: Layer, inputs: Sequence[Array]) -> Sequence[Array]:
        source = self._sources[node.index]
        shapes = ", ".join(format_shape(x.shape) for x in inputs if isinstance(x, np.ndarray))
        with self._explained(f"compute {node} ({shapes or 'no inputs'}) in"):
            if isinstance(source, onnx.TensorProto):
                return [self._weights(source)]
            if node.type == "Constant" and source.attribute[0].name == "value":
                return [self._weights(source.attribute[0].t)]
            if node.type == "Sigmoid" and inputs[0].dtype == np.float32:
                # ONNX Runtime's is off by up to 1e-7 whatever the result, which is 1% of a detector's faint score.
                with np.errstate(over="ignore"):
                    return [sigmoid(inputs[0])]
            alone, names = self._alone(source, node, inputs)
            if alone not in self._sessions:
                self._sessions[alone] = _session(alone, threads=1)
            outputs: list[Array] = self._sessions[alone].run(None, dict(zip(names, inputs, strict=True)))
            return outputs

    def _weights(self, tensor: Any) -> Array:
        """External data is read here, since onnx refuses a linked file, and model caches are made of links."""
        if tensor.external_data:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            location = PurePath(entries["location"])
            if location.anchor or ".." in location.parts:
                raise InputError(f'its weights lie outside its folder, in "{location}"')
            with reading(self._path.parent / location) as file:
                file.seek(int(entries.get("offset", 0)))
                data = file.read(int(entries.get("length", -1)))
            tensor = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
        values: Array = numpy_helper.to_array(tensor)
        return values

    @cached_property
    def _has_links(self) -> bool:
        """Whether a file of external data is a link, which ONNX Runtime may refuse too."""
        entries = (entry for x in self._sources for entry in getattr(x, "external_data", ()))
        files = {self._path.parent / entry.value for entry in entries if entry.key == "location"}
        return any(file.is_symlink() or (file.is_file() and file.stat().st_nlink > 1) for file in files)

    def _alone(self, source: Any, node: Layer, inputs: Sequence[Array]) -> tuple[bytes, list[str]]:
        """A model of one node, and the names of its inputs."""
        names = {name: f"v{at}" for at, name in enumerate((*node.inputs, *node.outputs))}
        if any(_bodies(source)):  # they read tensors by name
            names = {name: name for name in names}
        wiring = ([names.get(name, "") for name in side] for side in (source.input, source.output))
        copy = helper.make_node(source.op_type, *wiring, domain=source.domain)
        copy.attribute.extend(source.attribute)
        given = [_typed(names[name], values) for name, values in zip(node.inputs, inputs, strict=True)]
        graph = helper.make_graph([copy], "node", given, [onnx.ValueInfoProto(name=names[x]) for x in node.outputs])
        whole = self._proto
        model = helper.make_model(
            graph, opset_imports=whole.opset_import, ir_version=whole.ir_version, functions=whole.functions
        )
        return model.SerializeToString(), [value.name for value in given]

    @cached_property
    def _whole(self) -> Any:
        return _session(str(self._path))

    def run(self, feeds: Blobs, names: Sequence[str]) -> Blobs:
        """In one call, if only the file's own inputs and outputs are involved, and ONNX Runtime computes each node."""
        as_declared = feeds.keys() == self._inputs.keys() and all(self._fits(*feed) for feed in feeds.items())
        if not (names and as_declared and set(names) <= set(self.output_names)) or self._has_links:
            return super().run(feeds, names)
        if any(node.type == "Sigmoid" for node in self.graph.ancestors(names, feeds)):
            return super().run(feeds, names)
        with self._explained("run"):
            return dict(zip(names, self._whole.run(list(names), feeds), strict=True))

    def wording(self, node: Layer) -> str:
        kinds = onnx.AttributeProto
        plain = kinds.FLOAT, kinds.INT, kinds.STRING, kinds.INTS
        attributes = getattr(self._sources[node.index], "attribute", ())
        return ", ".join(helper.printable_attribute(x) for x in attributes if x.type in plain)

    def settings(self, node: Layer) -> dict[str, object]:
        found: dict[str, object] = {}
        for attribute in getattr(self._sources[node.index], "attribute", ()):
            value, names = helper.get_attribute_value(attribute), _NCNN_NAMES.get(attribute.name, "").split()
            values = value if isinstance(value, list) else [value]
            if len(names) == len(values):
                found |= dict(zip(names, values, strict=True))
        if node.type == "Conv":
            found["pad_value"] = 0.0
        if node.type.endswith(("MaxPool", "AveragePool")):
            found["kind"] = "max" if node.type.endswith("MaxPool") else "average"
        if node.type == "LeakyRelu":
            found["slope"] = found.pop("alpha", 0.01)
        return found


def _session(model: bytes | str, threads: int = 0) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads, options.enable_cpu_mem_arena = 4, threads, not threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it would slow the engine that is timed
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _typed(name: str, values: Array | list[Array]) -> Any:
    if isinstance(values, list):
        element = helper.np_dtype_to_tensor_dtype(values[0].dtype) if values else onnx.TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, element, None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), None)


def _bodies(node: Any) -> Iterator[Any]:
    """Of an If, a Loop or a Scan."""
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _reads(node: Any) -> Iterator[str]:
    yield from filter(None, node.input)
    for body in _bodies(node):
        own = {item.name for item in (*body.input, *body.initializer)} | {y for x in body.node for y in x.output}
        yield from (name for inner in body.node for name in _reads(inner) if name not in own)
