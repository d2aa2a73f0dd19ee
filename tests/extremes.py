"""Holds `mimic` against real ncnn on values near the ends of fp16: do both ruin a layer's result, or neither?"""

import zlib
from collections import Counter

import numpy as np
from cases import CASES, chain, conv, layer
from ncnn_jobs import run_job

from layerscope.engine.config import Config
from layerscope.engine.model.behaviour import behaviour
from layerscope.engine.runners.ncnn.options import ncnn_options
from layerscope.engine.runners.registry import prepare

RUINED = 0.05
ARM, VULKAN = Config.parse("cpu,precision=fp16a"), Config.parse("vulkan,precision=fp16a,mimic=on")
_LEAST_PER_TYPE, _LEAST_PER_CASE = 100, 12
_ABSENT = {"YoloV5Focus"}  # from ncnn, as are the types whose cases are `unlike_ncnn`
# With these inputs ncnn dies: on Arm, and on Vulkan.
_CRASHING = {"grid_sample-3", "grid_sample-9"}, {f"gemm_int8-{turn}" for turn in range(4)}
_SCALED_TOGETHER = {"BinaryOp", "Concat", "Eltwise", "Gemm", "MatMul", "MultiHeadAttention", "SDPA"}


def _reduction(shape, operation):
    return layer("Reduction", shape, operation=operation, reduce_all=0, axes=[1, 2], modern_axes=1)


def _dense(inputs, outputs):
    return layer("InnerProduct", (inputs,), num_output=outputs, weight_data_size=inputs * outputs)


# Sums, images and channel counts that are larger than those of `CASES`.
LARGE = [
    *(chain((i, side, side + 1), conv(i, o, 3, pad_left=pad)) for i, o, side, pad in [(16, 16, 12, 1), (3, 24, 14, 0)]),
    *(chain((i, side, side), conv(i, o, 3, pad_left=1)) for i, o, side in [(136, 16, 13), (132, 8, 6), (32, 16, 9)]),
    *(layer("Softmax", shape, axis=1, modern_axis=1) for shape in [(8, 4096), (3, 6000), (2, 1500, 3)]),
    *(layer("Softmax", shape) for shape in [(1000,), (20000,), (4000, 2, 3)]),
    *(layer("Pooling", (8, side, side), kind=1, kernel_w=side) for side in (7, 56)),
    layer("Pooling", (4, 64, 64), kind=1, global_pooling=1),
    *(_reduction((4, 64, 64), operation) for operation in (0, 2, 3, 8, 10)),
    *(layer("Interp", (1, 3, 1100), method=method, height_scale=2, width_scale=3) for method in (1, 2, 3)),
    layer("InstanceNorm", (4, 64, 64), size=4, eps=1e-5),
    layer("GroupNorm", (8, 32, 32), group=2, size=8, eps=1e-5),
    *(layer(type, (4, 2048), size=2048, eps=1e-5) for type in ("LayerNorm", "RMSNorm")),
    _dense(4096, 8),
    _dense(2050, 3),
    *(chain((8, 6, width), conv(8, 8, 3, 8, stride_w=2, pad_left=1)) for width in (8, 12, 14)),
    layer(
        "PriorBox",
        (2, 3, 3),
        (3, 400, 400),
        min_sizes=[300],
        max_sizes=[400],
        aspect_ratios=[2],
        image_w=-233,
        image_h=-233,
    ),
]
for _number, _case in enumerate(LARGE):
    _case.name = f"large-{_number}"

COMPARABLE = [case for case in (*CASES, *LARGE) if not case.unlike_ncnn and not case.types & _ABSENT]
_CASES_OF_TYPE = Counter(type for case in COMPARABLE for type in case.types)


def type_of(case):
    return case.model.layers[-1].type


def extreme_inputs(case, count=None):
    """The case's inputs, scaled and perhaps shifted. Half reach from 256 to twice fp16's limit; a quarter are tiny."""
    count = count or max(_LEAST_PER_CASE, -(-_LEAST_PER_TYPE // _CASES_OF_TYPE[type_of(case)]))
    rng = np.random.default_rng(zlib.crc32(case.text.encode() + case.name.encode()))
    scaled = list(case.inputs)[: None if case.types & _SCALED_TOGETHER else 1]
    for turn in range(count):
        peak = 2 ** rng.uniform(*[(8, 17), (0, 8), (8, 17), (-24, -8)][turn % 4])
        offset = rng.choice([0, 0, 1, 1, -1])
        inputs = dict(case.inputs)
        for blob in scaled[: rng.choice([1, len(scaled)])] if scaled else ():
            if (x := inputs[blob]).dtype == np.float32:
                x = x / (np.abs(x).max() or 1)
                inputs[blob] = (peak * (0.9 * offset + 0.1 * x if offset else x)).astype(np.float32)
        yield inputs


def _has_subnormal_tail(x):
    """On Arm, ncnn's cast makes 0 of subnormal values among the last three of a channel. `mimic` does not."""
    planes = x.reshape(len(x) if x.ndim > 2 else 1, -1)
    tails = np.abs(planes[:, planes.shape[1] // 4 * 4 :])
    return ((tails > 0) & (tails < 2**-14)).any()


def is_judged(case, config):
    """Whether ncnn with fp16 reads the case's blobs as they are meant, and runs it as it would on a phone."""
    layers = [step for step in case.model.layers if step.type != "Input"]
    if "Embed" not in case.types and any(x.dtype == np.int32 for x in case.inputs.values()):
        return False  # it rounds or packs them as if they were floats
    if "Cast" in case.types and (config.on_gpu or layers[0].op.settings().get("source") == 1):
        return False  # it takes fp16 for fp32
    if any(step.op.settings().get("kv_cache") for step in layers) or case.name in _CRASHING[config.on_gpu]:
        return False
    found = [behaviour(step, config) for step in layers]
    return not config.on_gpu or all(each.on_gpu or not each.takes_16_bits for each in found)


def job(case, config, inputs):
    graph, weights = case.path.read_text(), case.path.with_suffix(".bin")
    return {
        "graph": graph,
        "weights": weights,
        "options": ncnn_options(config),
        "inputs": inputs,
        "blobs": case.model.outputs,
    }


def error(found, wanted):
    """Of the worst blob."""
    errors = []
    for blob, exact in wanted.items():
        if found[blob].shape != exact.shape or not np.isfinite(found[blob]).all():
            return np.inf
        exact = exact.astype(np.float64)
        errors.append(np.linalg.norm(found[blob] - exact) / max(np.linalg.norm(exact), 1e-30))
    return max(errors)


def errors(case, config, inputs, outputs):
    """For each input on which fp32 is right, in ncnn too: its number, our error, and that of ncnn's `outputs`."""
    in_fp32 = run_job(**job(case, Config("ncnn", conv="direct"), inputs))["outputs"]
    with (
        prepare(case.model, Config("reference"), case.shapes) as exact,
        prepare(case.model, config, case.shapes) as ours,
    ):
        for number, (given, theirs) in enumerate(zip(inputs, outputs, strict=True)):
            if not config.on_gpu and any(map(_has_subnormal_tail, given.values())):
                continue
            wanted = exact.run(given)
            if (
                all(np.isfinite(values).all() for values in wanted.values())
                and error(in_fp32[number], wanted) < RUINED / 5
            ):
                yield number, error(ours.run(given), wanted), error(theirs, wanted)
