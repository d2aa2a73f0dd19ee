"""Races Layerscope against ONNX Runtime, OpenVINO and cuDNN as well as ncnn, on plain convolutional networks.

    python benchmarks/rivals.py GRAPH... [-c cpu,threads=1]

On `cpu` the rivals are ONNX Runtime and, if it is installed, OpenVINO. On `vulkan` it is cuDNN, replayed by PyTorch as
a CUDA graph. All get the same weights and input, are timed from host array to host array in turns, and must agree.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from race import TOLERANCES, Course, Run, listed_shape, relative_error, start, take_turns

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.formats.write import write_model
from layerscope.engine.ir import primitives as p
from layerscope.engine.ir.tensor import Array, Constant, DType, Shape, Tensor
from layerscope.engine.model.graph import Model
from layerscope.engine.model.shapes import declared_shapes
from layerscope.engine.ops.builder import Builder
from layerscope.engine.support.host import default_threads

Operator = tuple[str, list[Tensor], dict[str, Any]]
"""One of ONNX's, with its inputs and attributes."""


def operators(primitive: p.Primitive) -> Iterator[Operator]:
    """Each after the first also takes the result of the one before."""
    inputs, activation = list(primitive.inputs), p.IDENTITY
    if isinstance(primitive, p.Weighted):
        inputs += [primitive.weights, *filter(None, [primitive.epilogue.bias])]
        activation = primitive.epilogue.activation
    match primitive:
        case p.Convolution(stride=stride, dilation=dilation, pad=pad, groups=groups):
            yield "Conv", inputs, {"strides": stride, "dilations": dilation, "pads": pad * 2, "group": groups}
        case p.Dense():
            yield "Gemm", inputs, {"transB": 1}
        case p.Pool(x=x, y=y, kernel=kernel, stride=stride, pad=pad, adaptive=False):
            ends = (np.array(y.shape[1:]) - 1) * stride + kernel - x.shape[1:] - pad
            window = {"kernel_shape": kernel, "strides": stride, "pads": pad * 2, "ceil_mode": int(max(ends - pad) > 0)}
            yield "AveragePool" if primitive.average else "MaxPool", inputs, window
        case p.Reduce(reducer=p.Reducer.SUM, axes=axes) if axes == range(1, 3):
            yield "GlobalAveragePool", inputs, {}
        case p.Elementwise(operation=p.Operation.ADD | p.Operation.COPY, function=activation):
            yield "Add" if len(inputs) == 2 else "Identity", inputs, {}
        case p.Concat(axis=axis):
            yield "Concat", inputs, {"axis": axis + 1}
        case p.Copy(is_reshape=True, y=Tensor(rank=1)):
            yield "Flatten", inputs, {}
        case _:
            raise SystemExit(f"The rivals are given no {type(primitive).__name__} of this kind.")
    if activation.kind is p.Unary.RELU:
        yield "Relu", [], {}


def as_onnx(model: Model, shape: Shape, head: str) -> onnx.ModelProto:
    builder, x = Builder(), Tensor(shape, DType.FLOAT)
    tensors = {model.inputs[0]: x}
    for layer in model.ancestors([head]):
        if given := [tensors[blob] for blob in layer.inputs]:
            made = given * len(layer.outputs) if layer.type == "Split" else layer.op.lower(builder, *given)
            tensors.update(zip(layer.outputs, made, strict=True))
    names, nodes, weights = {x: "x"}, [], []
    for primitive in builder.primitives:
        for kind, inputs, attributes in operators(primitive):
            for constant in (tensor for tensor in inputs if isinstance(tensor, Constant)):
                names[constant] = f"w{len(weights)}"
                weights.append(onnx.numpy_helper.from_array(constant.read(), names[constant]))
            sources = [names[tensor] for tensor in inputs or [primitive.y]]
            names[primitive.y] = f"y{len(nodes)}"
            nodes.append(onnx.helper.make_node(kind, sources, [names[primitive.y]], **attributes))
    first, last = (
        onnx.helper.make_tensor_value_info(names[end], onnx.TensorProto.FLOAT, (1, *end.shape))
        for end in (x, tensors[head])
    )
    graph = onnx.helper.make_graph(nodes, "network", [first], [last], weights)
    return onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 13)])


def on_onnx_runtime(network: onnx.ModelProto, x: Array, config: Config) -> Run:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = config.threads or default_threads()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads slow the next side
    session = onnxruntime.InferenceSession(network.SerializeToString(), settings, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})


def on_openvino(network: onnx.ModelProto, x: Array, config: Config) -> Run:
    sys.modules["openvino_telemetry"] = None  # it would report its use
    import openvino

    settings = {"INFERENCE_NUM_THREADS": config.threads or default_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    core = openvino.Core()
    request = core.compile_model(core.read_model(network.SerializeToString()), "CPU", settings).create_infer_request()
    return lambda: [request.infer([x], share_inputs=True)[0]]


def on_cudnn(network: onnx.ModelProto, x: Array, config: Config) -> Run:
    import torch
    from torch.nn import functional

    def on_device(values: torch.Tensor) -> torch.Tensor:
        order = torch.channels_last if values.ndim == 4 else torch.contiguous_format
        return values.to("cuda", torch.float32 if config.precision == "fp32" else torch.float16, memory_format=order)

    def pooling(function: Any) -> Any:
        return lambda x, kernel_shape, strides, pads, ceil_mode: function(
            x, kernel_shape, strides, pads[:2], ceil_mode=bool(ceil_mode)
        )

    functions = {
        "Conv": lambda x, w, b=None, *, strides, pads, dilations, group: functional.conv2d(
            x, w, b, strides, pads[:2], dilations, group
        ),
        "Gemm": lambda *operands, transB: functional.linear(*operands),
        "MaxPool": pooling(functional.max_pool2d),
        "AveragePool": pooling(functional.avg_pool2d),
        "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
        "Concat": lambda *parts, axis: torch.cat(parts, axis),
        "Flatten": lambda x: x.flatten(1),
        "Identity": lambda x: x,
        "Add": torch.add,
        "Relu": torch.relu,
    }
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    values = {w.name: on_device(torch.tensor(onnx.numpy_helper.to_array(w))) for w in network.graph.initializer}
    pinned = torch.tensor(x).pin_memory()
    uploaded, replayed = pinned.cuda(), torch.cuda.CUDAGraph()

    def infer() -> None:
        values["x"] = on_device(uploaded)
        for node in network.graph.node:
            attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
            values[node.output[0]] = functions[node.op_type](*map(values.get, node.input), **attributes)

    infer()  # cuDNN picks its kernels now
    with torch.cuda.graph(replayed):
        infer()

    def run() -> list[Array]:
        np.copyto(pinned.numpy(), x)
        uploaded.copy_(pinned, non_blocking=True)
        replayed.replay()
        return [values[network.graph.output[0].name].cpu().numpy().astype(np.float32)]

    return run


def race(path: Path, config: Config, folder: Path, turns: int, seconds: float) -> dict[str, list[float]]:
    """Each side's milliseconds in each turn. They stop before a softmax, which would hide wrong values."""
    model = layerscope.load(path)
    blob, last = model.inputs[0], model.producers[model.outputs[0]]
    head = last.inputs[0] if last.type == "Softmax" else last.outputs[0]
    shape = listed_shape(path) or declared_shapes(model)[blob]
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    course = Course(*write_model(model, folder / "model.param", model.ancestors([head])), {blob: x}, [head])
    rivals = {"cuDNN": on_cudnn} if config.on_gpu else {"ONNX Runtime": on_onnx_runtime}
    if not config.on_gpu and find_spec("openvino"):
        rivals["OpenVINO"] = on_openvino
    network = as_onnx(model, shape, head)
    runs = {"Layerscope": start("on", course, config), "ncnn": start("ncnn", course, config)}
    runs |= {name: load(network, x[None], config) for name, load in rivals.items()}
    for name, run in runs.items():
        if not (error := relative_error(run()[0], runs["Layerscope"]()[0])) <= TOLERANCES[config.precision]:
            raise SystemExit(f"{path}: {name} does not agree with Layerscope: the relative error is {error:.1e}.")
    return take_turns(runs, turns, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graphs", nargs="+", type=Path)
    parser.add_argument("-c", "--config", default="cpu", type=Config.parse)
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.1, help="of one turn")
    options = parser.parse_args()
    speed_ups = []
    for graph in options.graphs:
        with tempfile.TemporaryDirectory() as folder:
            times = race(graph, options.config, Path(folder), options.turns, options.seconds)
        print(f"{graph.stem}:", ", ".join(f"{side} {np.median(ms):.2f} ms" for side, ms in times.items()), flush=True)
        ours = times.pop("Layerscope")
        ratios = {side: float(np.median(np.divide(ms, ours))) for side, ms in times.items()}
        speed_ups.append(ratios | {"the best for each": min(ratios.values())})
    print(
        ", ".join(f"{statistics.geometric_mean(row[side] for row in speed_ups):.2f}× {side}" for side in speed_ups[0])
    )


if __name__ == "__main__":
    main()
