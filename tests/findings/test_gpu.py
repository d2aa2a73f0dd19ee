"""What is said of ncnn's times on Vulkan, and of two versions. The times are made up."""

from dataclasses import replace

import asking
import numpy as np
import pytest
from graphs import point
from troubled import big_sum

from layerscope.engine.findings import explained, gpu, versions
from layerscope.engine.findings.evidence import Evidence
from layerscope.engine.measure.step_times import with_times
from layerscope.engine.model.behaviour import DESCRIBED_VERSION
from layerscope.engine.results.fingerprint import Fingerprint, Sketch
from layerscope.engine.results.run import RECORDING, SETUP, WAITING, Importance, InputResult, Kind, Step


def layer(index, **fields):
    return Step(kind=Kind.LAYER, layer_index=index, layer=f"l{index}", type="ReLU", **fields)


def traced(layers_ms, host_ms=(0, 0, 0), download_ms=0, **figures):
    """Each layer has one dispatch. The host's times are those of setting up, recording and waiting."""
    steps = [layer(index, dispatches=1) for index in range(len(layers_ms))]
    steps += [Step(kind=Kind.DOWNLOAD, layer_index=0, layer="l0")]
    steps += [Step(kind=Kind.OTHER, layer=name) for name in (SETUP, RECORDING, WAITING)]
    times = [*layers_ms, download_ms, *host_ms]
    return point("ncnn-vulkan", sum(times), steps=tuple(with_times(steps, [[ms] for ms in times])), **figures)


def of_gpu(run):
    return {finding.topic: finding for finding in gpu.findings(run)}


def test_a_run_that_is_mostly_the_hosts_says_so():
    finding = of_gpu(traced([3, 1], host_ms=(3, 2, 1)))["host"]
    assert finding.headline.startswith("60% of the run is the host's")
    assert "2.00 ms recording 2 dispatches" in finding.text
    assert finding.importance is Importance.NOTABLE


def test_on_a_software_driver_that_is_ordinary():
    assert of_gpu(traced([3, 1], host_ms=(3, 2, 1), software=True))["host"].importance is Importance.ORDINARY


def test_a_run_of_large_layers_gets_no_finding():
    assert not of_gpu(traced([30, 30, 30, 30], host_ms=(1, 1, 1), download_ms=1, dispatch_ms=0.01, shaders_ms=0.01))


def test_small_layers_are_counted_by_what_a_dispatch_costs():
    """A dispatch costs 0.1 + 0.2 ms, so a layer is small up to 0.5 ms."""
    finding = of_gpu(traced([0.25, 0.3, 0.45, 0.55, 3], host_ms=(0, 0.5, 0), dispatch_ms=0.2))["dispatch"]
    assert finding.headline.startswith("Each of 3 small layers")
    assert finding.saves_ms == pytest.approx(0.9)


def test_a_dispatch_never_costs_more_than_the_quickest_layer():
    finding = of_gpu(traced([0.1, 0.1, 0.1, 0.3], dispatch_ms=5))["dispatch"]
    assert finding.saves_ms == pytest.approx(0.3)


def test_transfers_and_shaders_are_named_when_they_cost_much():
    found = of_gpu(traced([1], download_ms=1, shaders_ms=0.5))
    assert "50% of the run" in found["transfer"].text
    assert found["transfer"].layer_index == 0
    assert "500 µs on shaders" in found["shaders"].text


def test_emulated_times_and_other_engines_get_none():
    run = traced([3, 1], host_ms=(3, 2, 1))
    assert not of_gpu(replace(run, emulated=True))
    assert not of_gpu(replace(run, steps=run.steps[:3]))


def release(version, errors=(0, 0, 0), times_ms=(1, 1, 1), output=1.0, config="ncnn"):
    steps = [layer(index, rel_error=error, nonfinite=0) for index, error in enumerate(errors)]
    result = InputResult("photo", fingerprint=Fingerprint({}, {"y": Sketch.of(np.full(4, output))}))
    figures = {"steps": tuple(with_times(steps, [[ms] * 5 for ms in times_ms])), "samples_ms": (sum(times_ms),) * 5}
    name = f"{config},version={version}"
    return point(name, sum(times_ms), ncnn_version=f"1.0.{version}", inputs=(result,), **figures)


def changes(**new):
    run = versions.with_changes(release(20250503, **new), [release(20240820)])
    return {finding.topic: finding for finding in run.findings}


def test_the_first_change_beyond_rounding_is_named():
    finding = changes(errors=(1e-7, 0.2, 0.3), output=1.3)["version-values"]
    assert finding.layer_index == 1
    assert finding.importance is Importance.NOTABLE
    assert "differ by about 3.0e-01" in finding.text


def test_rounding_and_equal_results_are_ordinary():
    rounded, equal = changes(errors=(0, 0, 1e-7), output=1 + 1e-7)["version-values"], changes()["version-values"]
    assert "only by rounding" in rounded.text
    assert rounded.layer_index == 2
    assert "did not change" in equal.text
    assert rounded.importance is equal.importance is Importance.ORDINARY


def test_outputs_that_differ_where_no_error_does_get_advice():
    assert "--baseline ncnn,version=20240820" in changes(output=2)["version-values"].text


def test_the_first_and_the_largest_change_in_time_are_named():
    finding = changes(times_ms=(1, 2, 6))["version-time"]
    assert finding.layer_index == 1
    assert "3.0× as long" in finding.text
    assert 'largest change is in ReLU "l2"' in finding.text
    assert "No layer's time changed" in changes(times_ms=(1.05, 1, 1))["version-time"].text


def test_only_runs_that_differ_in_nothing_else_are_compared():
    runs = [release(20250503), release(20240820, config="ncnn,pack=1"), release(20240102), release(20240102)]
    assert [bool(versions.with_changes(run, runs).findings) for run in runs] == [True, False, False, False]
    for finding in versions.with_changes(runs[0], [*runs, release(20230223)]).findings:
        assert finding.text.startswith("From ncnn 1.0.20240102 to 1.0.20250503")


@pytest.mark.parametrize(("ran", "has_caveat"), [("1.0.20240820", True), (DESCRIBED_VERSION, False), ("", False)])
def test_what_is_foretold_of_another_version_says_so(tmp_path, ran, has_caveat):
    case = big_sum(tmp_path)
    run = replace(asking.profile(case, "cpu", runs=1), ncnn_version=ran)
    [finding] = [x for x in explained(Evidence(asking.opened(case), run)).findings if x.topic == "headroom"]
    assert (f"known of {DESCRIBED_VERSION}, not of {ran}" in finding.text) == has_caveat
