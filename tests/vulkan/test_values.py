"""Values at the edges of a precision, and memory that holds anything."""

from contextlib import closing

import numpy as np
import pytest
from harness import assert_close, chain, check, conv, expected, layer

from layerscope.engine.config import Config
from layerscope.engine.ir.backend import Launch, Slot
from layerscope.engine.ir.layouts import Element, Layout, narrow, widen
from layerscope.engine.runners.registry import prepare
from layerscope.engine.vulkan import open_backend

FLT_MAX = float(np.finfo(np.float32).max)


def run(case, config):
    with prepare(case.model, Config.parse(config), case.shapes) as program:
        return next(iter(program.run(case.inputs).values()))


@pytest.mark.parametrize("options", ["fp16p,pack=1", "fp16p,storage=image", "fp16s", "bf16,pack=1"])
def test_stores_round_to_the_nearest_and_overflow_shows(options, need):
    x = np.random.default_rng(0).uniform(1, 9, (5, 3, 7)).astype(np.float32)
    x.flat[:6] = 65519, 65520, -1e9, np.inf, np.nan, 1 + 2**-11
    element = Element(options[:4])
    found = run(layer("ReLU", x, slope=1.0), need(f"vulkan,precision={options}"))
    np.testing.assert_array_equal(found, widen(narrow(x, element), element))


@pytest.mark.parametrize(
    "case",
    [
        layer("Clip", (5, 4, 4), min=-FLT_MAX, max=FLT_MAX),
        layer("Pooling", -np.arange(1, 81, dtype=np.float32).reshape(5, 4, 4), kernel_w=3, pad_left=1),
        layer("Softmax", np.float32([60000, -60000, -np.inf, 59968, 0])),
    ],
    ids=["clip", "pool", "softmax"],
)
def test_the_largest_float_does_not_become_nan_in_half(case, need):
    check(case, need("vulkan,precision=fp16a"))


@pytest.mark.parametrize("options", ["precision=fp32", "precision=fp16p,conv=gemm"])
def test_whatever_lies_in_padding_is_ignored(options, adapter, pretend):
    case = chain((5, 6, 7), conv(5, 11, 3), "Softmax 0=0 1=1", conv(11, 6, 1), "Reduction 0=4 1=0 -23303=1,0 5=1")
    with prepare(case.model, Config.parse(f"vulkan,reuse=off,{options}"), case.shapes) as program:
        executable, launches = program._executables["vulkan"], program._plan.launches["vulkan"]
        executable.write(launches[0].inputs[0], case.inputs["x0"])
        poisoned = 0
        for number, launch in enumerate(launches):
            executable.run(number, number + 1)
            slot = launch.output
            if spare := -slot.shape[0] % slot.layout.pack:
                values = np.concatenate([executable.read(slot), np.full((spare, *slot.shape[1:]), np.nan)])
                executable.write(Slot(values.shape, slot.layout, slot.nbytes, slot.offset), values)
                poisoned += 1
        found = executable.read(launches[-1].output)
    assert poisoned >= 3
    assert_close(found, expected(case)["y3"], 5e-3)


@pytest.mark.parametrize("staged", [False, True], ids=["mapped", "staged"])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        (Layout(Element.FP32, 8, "image"), Layout(Element.FP16, 1)),
        (Layout(Element.BF16, 4), Layout(Element.FP16, 1, "image")),
        (Layout(Element.INT8, 1), Layout(Element.INT8, 8)),
        (Layout(Element.INT32, 4), Layout(Element.INT32, 1)),
    ],
    ids=str,
)
def test_any_slot_can_be_written_converted_and_read(source, target, staged, pretend):
    if staged:
        pretend(unified_memory=False)
    backend, shape = open_backend(Config("vulkan")), (11, 2, 3, 5)
    values = np.random.default_rng(0).integers(-128, 128, shape)
    if source.element is Element.INT32:  # they pass as floats: among them a denormal and a signalling NaN
        values = values * 16777259 // 2
        values.flat[:2] = 5, -8_000_000
    slots, end = [], 0
    for layout in (source, target):
        slots.append(Slot(shape, layout, backend.footprint(shape, layout), end))
        end += -(-slots[-1].nbytes // backend.alignment) * backend.alignment
    launch = Launch(backend.convert(shape, source, target, Config("vulkan")), (slots[0],), slots[1])
    with closing(backend.build([launch], {"buffer": end, "image": end}, lambda share: None)) as executable:
        executable.write(slots[0], values.astype(np.int32 if source.element is Element.INT32 else np.float32))
        executable.run(0, 1)
        for slot in slots:
            np.testing.assert_array_equal(executable.read(slot), values)


@pytest.mark.parametrize("axis", [0, 2])
def test_concatenation_of_many_thin_parts(axis, need):
    shapes = [tuple(extent if at == axis else 3 for at in range(3)) for extent in (1, 2, 1, 1, 3, 1, 9, 1, 1, 2)]
    check(layer("Concat", *shapes, axis=axis), need("vulkan,storage=image"))


@pytest.mark.parametrize(
    "case",
    [layer("Softmax", (70_000,)), layer("Pooling", (5, 90, 90), kind=1, global_pooling=1)],
    ids=["softmax", "pool"],
)
def test_long_reductions_are_shared_by_a_team(case):
    with prepare(case.model, Config("vulkan"), case.shapes) as program:
        dispatches = [item for launch in program._plan.launches["vulkan"] for item in launch.kernel.dispatches]
    (reduction,) = [item for item in dispatches if "TEAM" in item.values]
    team, length = reduction.values["TEAM"], reduction.values["line_quads"] * reduction.values["line_length"]
    assert length >= 8100
    assert 8 <= team <= reduction.values["THREADS"]
    assert reduction.turns < length / 2
    check(case, "vulkan")
