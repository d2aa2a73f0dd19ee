"""Broken models and inputs that agree with their baseline, or that an engine would be blamed for."""

from itertools import count

import asking
import numpy as np
import pytest
from graphs import conv, noise
from troubled import FP32_TAG, INT8_TAG, need, saved_model

from layerscope.engine.ops import OPS
from layerscope.engine.runners.planned import PlannedRunner


def by_topic(run):
    return {finding.topic: finding for finding in run.findings}


def two_int8_layers(folder, x):
    """Calibrated for inputs up to 4. The first hands int8 to the second."""
    kernel = np.random.default_rng(0).integers(-127, 128, (8, 8), np.int8)
    common = INT8_TAG, kernel, np.zeros(8, np.float32), np.full(8, 200, np.float32)
    lines = conv("first", "x", 8, 8, kernel=1, more="8=102"), conv("second", "first", 8, 8, kernel=1, more="8=2")
    return saved_model(folder, x, *lines, weights=[*common, np.float32([31, 30]), *common, np.float32([30])])


@pytest.mark.parametrize("top", [0.02, 900])
def test_a_calibration_for_other_values_is_serious(tmp_path, top):
    run = asking.profile(two_int8_layers(tmp_path, noise((8, 12, 12)).clip(-2, 2) * top / 2), "cpu", runs=1)
    first, said = run.findings[0], " ".join(finding.text for finding in run.findings)
    assert (first.topic, first.importance, first.layer_index) == ("int8-whole", "serious", 1)
    assert f"calibrated for values up to 4.1, and gets {top}." in first.text
    assert (bool(run.unjudged), "exactly those" in said, "calibration table" in said) == (True, False, False)


def test_no_configuration_of_a_ruined_model_wins_a_sweep(tmp_path):
    sweep = asking.sweep(
        two_int8_layers(tmp_path, noise((8, 12, 12)) / 255), ["cpu,pack=1"], budget_s=0.1, max_error=0.1
    )
    assert "int8 ruins the baseline too" in sweep.lines()[-1]


@pytest.mark.parametrize(("gain", "holds"), [(255, False), (1, True)])
def test_no_cure_is_written_for_a_ruined_model(tmp_path, gain, holds):
    case, out = two_int8_layers(tmp_path, gain * noise((8, 12, 12))), tmp_path / "fixed.param"
    result = asking.fix(case, "cpu,precision=fp16s", 0.1, str(out))
    assert (result.reached, out.exists(), "int8 ruins the baseline" in result.lines()[0]) == (holds, holds, not holds)


def test_a_sound_calibration_is_measured_and_passes(tmp_path):
    run = asking.profile(two_int8_layers(tmp_path, noise((8, 12, 12))), "cpu", runs=1)
    assert 0.005 < run.int8_error < 0.05
    untimed = {finding.importance for finding in run.findings if finding.saves_ms is None}
    assert (run.unjudged, untimed) == ("", {"ordinary"})


@pytest.mark.parametrize("config", ["cpu", "vulkan"])
def test_nan_in_an_input_is_named_first(tmp_path, config):
    need(config)
    x = noise((8, 8, 8))
    x[0, ::3] = np.nan
    run = asking.profile(saved_model(tmp_path, x, "Pooling pool x>y 0=0 1=3 2=2"), config, runs=1)
    assert (run.findings[0].importance, run.findings[0].text[:26]) == ("serious", 'The input "x" holds 24 NaN')
    assert not any("or the driver" in finding.text for finding in run.findings)


@pytest.mark.parametrize(
    ("value", "config", "cause"),
    [(1e-40, "cpu", "holds subnormal"), (np.nan, "cpu", "holds 64 NaN"), (1e-9, "cpu,weights=fp16", "fp16 cannot")],
)
def test_odd_weights_are_named(tmp_path, value, config, cause):
    weights = FP32_TAG, np.full(64, value, np.float32), np.zeros(8, np.float32)
    case = saved_model(tmp_path, noise((8, 4, 4)) * 1e4, conv("c", "x", 8, 8, kernel=1), weights=weights)
    first = asking.profile(case, config, runs=1).findings[0].text
    assert (cause in first, "fault of the kernel" in first) == (True, False), first


def test_one_odd_run_among_the_timed_ones_is_found(tmp_path, monkeypatch):
    calls = count()
    monkeypatch.setattr(OPS["TanH"], "reference", lambda self, x: [x + np.float32(next(calls) == 30)])
    run = asking.profile(saved_model(tmp_path, noise((4, 4, 4)), "TanH racy x>y"), "reference", runs=20)
    assert "different outputs: 1 of " in by_topic(run)["repeatability"].text


def test_the_times_outlive_a_comparison_that_runs_out_of_memory(tmp_path, monkeypatch):
    def stream(self, inputs):
        raise MemoryError

    monkeypatch.setattr(PlannedRunner, "stream_stored", stream)
    run = asking.profile(saved_model(tmp_path, noise((4, 4, 4)), "TanH a x>y"), "cpu", runs=1)
    assert (run.total_ms > 0, run.output_error, list(by_topic(run))) == (True, None, ["memory"])
