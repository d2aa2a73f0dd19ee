import itertools

import numpy as np
import pytest
from graphs import conv, graph, layer_rows, noise, source

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.ir.backend import OutOfMemory
from layerscope.engine.measure.difference import worst_error
from layerscope.engine.model.shapes import input_type
from layerscope.engine.runners.registry import open_backend, prepare
from layerscope.engine.samples import write_sample
from layerscope.engine.support.units import format_bytes

X = source((16, 8, 8))
BLOB = 16 * 8 * 8 * 4


def profile(model, config, **options):
    (run,) = layerscope.profile(model, None, config, runs=1, **options).runs
    assert run.output_error < (1e-4 if "precision" not in config else 1e-2)
    return run


@pytest.fixture
def block(tmp_path):
    layers = [conv("a", "x", 16, 16), "BatchNorm norm a>norm 0=16", "BinaryOp add norm,x>add 0=0", "ReLU relu add>y"]
    return graph(tmp_path, X, *layers)


def test_merged_layers_say_where_they_went(block):
    rows = layer_rows(profile(block, "cpu,fuse=on"))
    assert [rows[name].note for name in ("norm", "add", "relu")] == ["merged into a"] * 3
    assert [rows[name].time_ms for name in ("norm", "add", "relu")] == [0, 0, 0]
    assert "includes norm, add, relu" in rows["a"].note
    assert rows["a"].rel_error is None  # its own output never exists
    assert 0 < rows["relu"].local_rel_error < 1e-5


def test_nothing_is_merged_by_default(block):
    assert all(row.kernel for name, row in layer_rows(profile(block, "cpu")).items() if name != "x")


def test_a_wanted_blob_is_not_merged_away(block):
    rows = layer_rows(profile(block, "cpu,fuse=on", blobs=["a", "y"]))
    assert rows["a"].rel_error < 1e-5
    assert "merged" not in rows["norm"].note


def test_layers_with_different_masks_stay_apart(block):
    rows = layer_rows(profile(block.with_masks({4: 3}), "cpu,fuse=on,precision=fp16s"))
    assert (rows["a"].precision, rows["relu"].precision) == ("fp16s", "fp32")
    assert rows["relu"].output_bytes == 2 * rows["a"].output_bytes


def test_concatenation_happens_in_place_only_when_fusing(tmp_path):
    model = graph(tmp_path, X, conv("a", "x", 16, 16), conv("b", "x", 16, 32), "Concat both a,b>y 0=0")
    assert layer_rows(profile(model, "cpu,fuse=on"))["both"].kernel == "view"
    assert layer_rows(profile(model, "cpu"))["both"].kernel not in ("", "view")


def test_what_depends_only_on_shapes_is_computed_while_planning(tmp_path):
    model = graph(tmp_path, X, "PriorBox boxes x,x>y -23300=1,4.0 9=-233 10=-233 11=-233.0 12=-233.0 13=0.5")
    row = layer_rows(profile(model, "cpu"))["boxes"]
    assert (row.note, row.time_ms) == ("computed while planning", 0)


def test_a_masked_layer_leaves_the_gpu_and_says_so(tmp_path):
    model = graph(tmp_path, X, conv("a", "x", 16, 16), conv("b", "a", 16, 16, more="31=16"), conv("c", "b", 16, 16))
    run = profile(model, "vulkan")
    moves = [(step.kind, step.engine) for step in run.steps if step.kind in ("upload", "download")]
    assert moves == [(kind, engine) for engine in ("vulkan", "cpu", "vulkan") for kind in ("upload", "download")]
    assert [(row.engine, "mask" in row.note) for row in layer_rows(run).values()][1:] == [
        ("vulkan", False),
        ("cpu", True),
        ("vulkan", False),
    ]


def test_a_failed_allocation_moves_that_layer_off_the_gpu(tmp_path, monkeypatch):
    backend = type(open_backend(Config("vulkan")))
    build = backend.build

    def stingy(self, launches, *more):
        for launch in launches:
            if launch.kernel.weight_bytes > 30_000:
                raise OutOfMemory("the device has no memory for its weights", launch)
        return build(self, launches, *more)

    monkeypatch.setattr(backend, "build", stingy)
    rows = layer_rows(profile(graph(tmp_path, X, conv("a", "x", 16, 16, 1), conv("b", "a", 16, 64)), "vulkan"))
    assert (rows["a"].engine, rows["b"].engine) == ("vulkan", "cpu")
    assert "no memory for its weights" in rows["b"].note


def test_a_plan_that_cannot_fit_is_refused_with_its_size(tmp_path):
    layers = [f"ReLU r{n} {f'r{n - 1}' if n else 'x'}>r{n}" for n in range(1023)]
    model = graph(tmp_path, source((1024, 1024, 1024)), *layers)
    with pytest.raises(layerscope.InputError, match=r"needs 4\.0\d TiB of memory"):
        layerscope.prepare(model, "cpu,reuse=off,pack=1")


def test_a_chain_needs_two_blobs_with_reuse_and_all_without(tmp_path):
    model = graph(tmp_path, X, *(f"TanH t{n} {f't{n - 1}' if n else 'x'}>t{n}" for n in range(9)))
    shared, apart = (profile(model, f"cpu,pack=1,reuse={reuse}") for reuse in ("on", "off"))
    assert (shared.peak_bytes, apart.peak_bytes) == (2 * BLOB, 10 * BLOB)
    assert layer_rows(shared)["t5"].live_bytes == 2 * BLOB
    assert layer_rows(apart)["t5"].live_bytes == 7 * BLOB


def test_values_that_take_turns_within_a_layer_are_not_alive_together(tmp_path):
    run = profile(graph(tmp_path, "Input x >x 0=16 1=64", "MultiHeadAttention a x>y 0=16 1=4 2=256"), "cpu,pack=4")
    row, scores = layer_rows(run)["a"], 4 * 64 * 64 * 4
    assert 2 * scores <= row.live_bytes <= run.peak_bytes - row.weight_bytes


@pytest.mark.parametrize("config", ["cpu", "cpu,fuse=on,conv=winograd43", "vulkan,precision=fp16s"])
def test_the_peak_is_the_weights_and_the_arenas(tmp_path, config):
    model, inputs = layerscope.load(write_sample("residual", tmp_path)), {"image": noise((3, 64, 64))}
    with prepare(model, Config.parse(config), {}) as run:  # a profile would wait for ncnn to compile its shaders too
        error = worst_error(run.run(inputs), layerscope.prepare(model, "reference").run(inputs))
    assert error < (1e-2 if "precision" in config else 1e-4)
    arenas = {place.arena for place in run.allocations}
    sizes = [max(place.offset + place.bytes for place in run.allocations if place.arena == name) for name in arenas]
    weights = sum(step.weight_bytes or 0 for step in run.steps)
    assert run.peak_bytes == pytest.approx(weights + sum(sizes), abs=256 * len(arenas))


def test_blobs_that_live_together_never_overlap(tmp_path):
    run = profile(layerscope.load(write_sample("mobile", tmp_path)), "cpu")
    blobs = [place for place in run.allocations if place.name]
    assert len(blobs) > 20
    for a, b in itertools.combinations(blobs, 2):
        together = a.first_step <= b.last_step and b.first_step <= a.last_step
        assert not (together and a.offset < b.offset + b.bytes and b.offset < a.offset + a.bytes), (a, b)


def test_an_input_that_is_only_split_is_still_rounded(tmp_path):
    model = graph(tmp_path, X, "Split both x>y,z")
    x = noise((16, 8, 8))
    found = layerscope.prepare(model, "cpu,precision=fp16s").run({"x": x})
    np.testing.assert_array_equal(found["z"], x.astype(np.float16))
    assert not np.shares_memory(found["y"], found["z"])


@pytest.mark.parametrize(
    ("threshold", "layer", "message"),
    [
        (0.01, "InnerProduct r found>y 0=4 2=20", "expects 5 input values"),
        (0.01, "BinaryOp r found,x>y", "expects"),
        (2.0, "Reduction r found>y 0=4", 'blob "found" has none'),
    ],
)
def test_a_shape_that_only_a_run_can_tell_is_checked_then(tmp_path, threshold, layer, message):
    detect = f"YoloDetectionOutput d x>found 0=2 1=2 2={threshold} -23304=4,1.0,1.0,2.0,2.0"
    runner = layerscope.prepare(graph(tmp_path, source((14, 3, 3)), detect, layer))
    with pytest.raises(layerscope.ModelError, match=rf'net\.param:5: \w+ "r" .*{message}'):
        runner.run({"x": noise((14, 3, 3))})


@pytest.mark.parametrize("mover", ["Padding m x>ids 2=1", "Noop m other,x>spare,ids", "Concat m x,x>ids"])
def test_ids_stay_integers_through_any_layer_that_moves_them(tmp_path, mover):
    inputs = ["Input x >x 0=4", "Input other >other 0=4"]
    model = graph(tmp_path, *inputs, mover, "Embed e ids>y 0=2 1=5 3=10")
    profile(model, "cpu", blobs=["y"])
    assert [input_type(model, blob) for blob in model.inputs] == ["int32", "float"]


def test_a_baseline_needs_room_for_one_layers_weights_only(tmp_path, monkeypatch):
    layers = [f"InnerProduct f{n} {f'f{n - 1}' if n else 'x'}>f{n} 0=64 2=4096" for n in range(4)]
    model = graph(tmp_path, "Input x >x 0=64", *layers)
    monkeypatch.setattr("layerscope.engine.runners.planned.available_bytes", lambda: 2 * 4096 * 4)
    prepare(model, Config("reference"), {}, timed=False)
    with pytest.raises(layerscope.InputError, match="of memory on the host"):
        layerscope.prepare(model, "reference")


def test_the_cpu_engine_and_the_reference_share_the_hosts_memory(tmp_path, monkeypatch):
    model = graph(tmp_path, X, "TanH t x>t", "ArgMax top t>y")  # the engine holds two blobs, and the reference one
    need = prepare(model, Config("cpu", pack="1"), {}).peak_bytes
    assert need > 3 * BLOB
    monkeypatch.setattr("layerscope.engine.runners.planned.available_bytes", lambda: need - 1)
    with pytest.raises(layerscope.InputError, match=f"needs {format_bytes(need)} of memory on the host"):
        layerscope.prepare(model, "cpu,pack=1")
