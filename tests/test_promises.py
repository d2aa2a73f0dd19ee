"""What a release has made public. Nothing here may go or change; add to it whatever a later release makes public."""

import csv
import inspect
import json
import re
import tomllib
from operator import attrgetter
from pathlib import Path

import pytest
from graphs import conv, graph, noise, source

import layerscope
from layerscope.engine.config import ENGINES, OPTIONS, Config
from layerscope.engine.judge.decoders import DECODERS
from layerscope.engine.judge.limits import KEYS
from layerscope.engine.model.spec import FITS, TASKS
from layerscope.engine.results.exports.matrix import write_matrix
from layerscope.engine.results.metrics import METRICS
from layerscope.engine.results.run import RECORDING, SETUP, UNPLACED, WAITING

ROOT = Path(__file__).parents[1]
SAVED = ROOT / "tests" / "results" / "report-format-1-sets.json"

CLASSES = "CustomLayer Decoder EngineError Error Images InputError Model ModelError Report Runner"
GUESSED = "task='auto', decoder='auto', value_range=None"
JUDGED = "baseline='auto', blobs=None"
FUNCTIONS = {
    "fix": f"model, inputs=None, config='vulkan,precision=fp16a', *, max_error=0.02, {JUDGED}, shapes=None, "
    f"require=(), {GUESSED}",
    "load": "path, weights=None, *, plugins=()",
    "optimize": f"model, inputs=None, config=None, *, blobs=None, shapes=None, "
    f"max_error=None, weights_as=None, {GUESSED}",
    "prepare": "model, config='cpu', shapes=None, *, blobs=None",
    "profile": f"model, inputs=None, configs='cpu', *, {JUDGED}, runs=None, shapes=None, {GUESSED}, "
    "max_error=None, require=(), against=None, max_slowdown=None",
    "quantize": f"model, inputs, config=None, *, max_error=None, require=(), blobs=None, {GUESSED}, "
    "shapes=None, table=None",
    "read_image": "path, shape, mean=(), norm=(), bgr=False, fit='stretch'",
    "sweep": f"model, inputs=None, configs=(), *, {JUDGED}, shapes=None, budget_s=60.0, {GUESSED}, "
    "max_error=None, require=(), sizes=(), smaller=False",
    "tune": "model, inputs=None, config=None, *, max_error=None, require=(), smaller=False, budget_s=120.0, "
    f"blobs=None, shapes=None, {GUESSED}",
}
METHODS = {
    "CustomLayer": "params",
    "CustomLayer.forward": "self, *inputs, **_",
    "CustomLayer.output_shapes": "self, *inputs, **_",
    "CustomLayer.weight_shapes": "self",
    "Decoder.accepts": "self, outputs, height, width",
    "Decoder.decode": "self, outputs, height, width",
    "Images": "path, shape, mean=(), norm=(), bgr=False, fit='stretch'",
    "Model.with_masks": "self, masks",
    "Report.from_json": "path",
    "Report.rows": "self",
    "Report.to_csv": "self, path",
    "Report.to_json": "self, path",
    "Runner.__enter__": "self",
    "Runner.close": "self",
    "Runner.run": "self, inputs",
}

# In the JSON, and as attributes. A step's are the CSV's columns, which tests/results/test_report.py holds.
OF_A_MODEL = "name path weights_path inputs outputs layers blobs problems"
OF_A_RUN = """name model config device baseline load_ms first_run_ms total_ms untimed_total_ms peak_bytes output_error
top5_agreement embedding_cosine task decoder metrics inputs shown_input made_up int8_error emulated unjudged conditions
findings steps software busy ncnn_version shaders_ms dispatch_ms unclocked task_guessed box_extras marginal"""
OF_A_STEP = """kind layer_index layer type output shape engine kernel precision pack storage time_ms time_min_ms
time_p95_ms time_share flops gflops weight_bytes output_bytes workspace_bytes live_bytes max_abs_error rel_error
local_rel_error cosine nonfinite note headroom underflow_share saturated_share int8_error emulated dispatches"""
OF_AN_INPUT = "name output_error metrics"
OF_A_FINDING = "topic importance text layer_index"
OF_CONDITIONS = "ncnn cores threads mhz_before mhz_after celsius_before celsius_after throttled"
OF_A_POINT = "config device time_ms load_ms peak_bytes error emulated throttled"

# The matrix has these once, and then these for each run.
OF_THE_MATRIX = "layer_index layer type shape"
OF_A_RUN_IN_THE_MATRIX = "time_ms output_bytes rel_error local_rel_error"

METRIC_TASKS = {
    "top1_agreement": "classify",
    "cosine": "embed",
    "detection_recall": "detect",
    "detection_precision": "detect",
    "iou": "segment",
    "psnr_db": "image",
    "keypoint_agreement": "keypoints",
    "text_agreement": "text",
}
LIMITED = """flops weight_bytes total_ms untimed_total_ms first_run_ms load_ms peak_bytes output_error top5_agreement
embedding_cosine int8_error"""

# The default comes first.
VALUES = {
    "precision": "fp32 fp16p fp16s fp16a bf16",
    "weights": "auto fp32 fp16",
    "pack": "auto 1 4 8 16",
    "storage": "buffer image",
    "conv": "auto direct gemm winograd23 winograd43 winograd63",
    "fuse": "off on",
    "reuse": "on off",
    "isa": "auto generic sse2 avx avx2 avxvnni avx512 avx512vnni neon neon82",
    "threads": "auto 1 64",
    "device": "auto 0 255",
    "coopmat": "auto on off",
    "shared": "auto on off",
    "on": "local adb adb:R58M12 ssh:pi@board my-board",
    "cores": "auto big little all",
    "mimic": "auto on off",
    "version": "auto 20240820",
}
# Each engine's keys, and those of their values that it has never had.
ENGINE_KEYS = {
    "cpu": ("precision pack conv weights fuse reuse mimic isa threads", "fp16p"),
    "vulkan": ("precision pack conv weights fuse reuse mimic storage device coopmat shared", "16 winograd63"),
    "reference": ("", ""),
    "ncnn": ("precision pack conv threads on cores version", "fp16p"),
    "ncnn-vulkan": ("precision pack conv device on storage version", "16 winograd63"),
}


def arguments_of(function):
    """As they are written in a definition, without their types."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([x.replace(annotation=x.empty) for x in parameters]))[1:-1]


def lacking(names, thing):
    return [name for name in names.split() if not (name in thing if isinstance(thing, dict) else hasattr(thing, name))]


def test_the_public_names_keep_their_arguments():
    assert sorted(layerscope.__all__) == [*CLASSES.split(), *FUNCTIONS]
    promised = FUNCTIONS | METHODS
    assert {name: arguments_of(attrgetter(name)(layerscope)) for name in promised} == promised


def test_the_programs_keep_their_names():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert ([*project["scripts"]], [*project["gui-scripts"]]) == (["layerscope"], ["layerscope-window"])


def test_the_public_classes_keep_their_bases_and_defaults():
    assert issubclass(layerscope.ModelError, layerscope.InputError)
    assert all(issubclass(kind, layerscope.Error) for kind in (layerscope.InputError, layerscope.EngineError))
    layer, decoder = layerscope.CustomLayer({0: 1}), layerscope.Decoder()
    assert (layer.type, layer.tagged, layer.params, layer.weights) == ("", (), {0: 1}, {})
    assert (decoder.name, decoder.threshold, decoder.overlap) == ("", 0.25, 0.45)


def test_a_report_keeps_its_keys_and_attributes(tmp_path):
    report = layerscope.Report.from_json(SAVED)
    report.to_json(tmp_path / "report.json")
    document = json.loads((tmp_path / "report.json").read_text())
    assert not lacking("runs reached", report)
    assert not lacking("format models runs", document) + lacking(OF_A_MODEL, document["models"][0])
    run, saved = next(pair for pair in zip(report.runs, document["runs"], strict=True) if pair[0].conditions)
    assert not lacking(OF_A_RUN, run) + lacking(f"{OF_A_RUN} model_index", saved)
    assert not lacking(OF_CONDITIONS, run.conditions) + lacking(OF_CONDITIONS, saved["conditions"])
    for key, names in {"steps": OF_A_STEP, "inputs": OF_AN_INPUT, "findings": OF_A_FINDING}.items():
        assert not lacking(names, getattr(run, key)[0]) + lacking(names, saved[key][0])


def test_results_keep_their_attributes_and_methods(tmp_path, brief_timing):
    model, inputs = graph(tmp_path, source((4, 4, 4)), conv("y", "x", 4, 4)), [{"x": noise((4, 4, 4))}]
    assert not lacking("inputs outputs problems", model)
    sweep = layerscope.sweep(model, inputs, "cpu,threads=1")
    outcomes = [improve(model, inputs, "cpu") for improve in (layerscope.fix, layerscope.optimize, layerscope.quantize)]
    outcomes.append(layerscope.tune(model, inputs, budget_s=1))
    assert not lacking(f"{OF_A_POINT} metrics", sweep.points[0])
    assert not [name for outcome in outcomes for name in lacking("reached error metrics verified model", outcome)]
    assert {arguments_of(method) for method in (sweep.to_csv, *(x.save for x in outcomes))} == {"path"}
    assert (arguments_of(sweep.best), list(sweep.best())) == ("max_error=None", ["time", "memory", "error"])
    sweep.to_csv(tmp_path / "sweep.csv")
    assert (tmp_path / "sweep.csv").read_text("utf-8-sig").startswith(OF_A_POINT.replace(" ", ","))


def test_a_sweep_of_sizes_keeps_the_keys_of_its_winners(tmp_path, brief_timing):
    model = graph(tmp_path, source((4, 8, 8)), conv("y", "x", 4, 4))
    sweep = layerscope.sweep(model, None, "cpu,threads=1", sizes=[{"x": (4, 4, 4)}])
    assert list(sweep.best()) == ["time", "size"]


def test_the_matrix_keeps_its_columns(tmp_path):
    run = layerscope.Report.from_json(SAVED).runs[0]
    write_matrix(layerscope.Report((run,)), tmp_path / "matrix.csv")
    with open(tmp_path / "matrix.csv", newline="", encoding="utf-8-sig") as file:
        heads = next(csv.reader(file))
    assert heads == [*OF_THE_MATRIX.split(), *(f"{key} ({run.config})" for key in OF_A_RUN_IN_THE_MATRIX.split())]


def test_the_rows_of_the_hosts_work_keep_their_names():
    assert (SETUP, RECORDING, WAITING, UNPLACED) == ("setup", "recording", "waiting", "unplaced")


def test_every_key_that_the_manual_offers_to_scripts_is_promised():
    page = (ROOT / "docs" / "reference" / "reports.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\|[^|]*\|(.*)\|$", page.partition("## JSON")[2])
    offered = set(re.findall(r"`(\w+)`", " ".join(rows)))
    promised = f"{OF_A_MODEL} {OF_A_RUN} model_index {OF_AN_INPUT} {OF_A_FINDING} {OF_CONDITIONS}"
    assert "total_ms" in offered
    assert offered - set(promised.split()) == set()


def test_metrics_limits_tasks_and_decoders_keep_their_names():
    assert {key: metric.task for key, metric in METRICS.items()}.items() >= METRIC_TASKS.items()
    assert KEYS.keys() >= {*LIMITED.split(), *METRIC_TASKS}
    assert {*TASKS} >= {*METRIC_TASKS.values(), "tensor"}
    assert DECODERS.keys() >= {"rows", "yolov5", "yolov8", "yolox", "boxes-scores", "yolo26", "nanodet"}
    assert {*FITS} >= {"stretch", "letterbox", "crop"}


@pytest.mark.parametrize("engine", ENGINE_KEYS)
def test_configurations_keep_their_keys_values_and_defaults(engine):
    assert (list(OPTIONS), ENGINES.keys() >= ENGINE_KEYS.keys()) == (list(VALUES), True)
    keys, never = map(str.split, ENGINE_KEYS[engine])
    for key in keys:
        default, *others = (value for value in VALUES[key].split() if value not in never)
        assert Config.parse(f"{engine},{key}={default}") == Config.parse(engine)
        assert [Config.parse(f"{engine},{key}={x}").settings() for x in others] == [{key: x} for x in others]
