from dataclasses import replace

from graphs import point

from layerscope.engine.judge.advice import advice
from layerscope.engine.judge.limits import limits_of
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.results.run import Opinion

LIMITS = limits_of(0.02)


def timed(config, time_ms, error=1e-7, kept=41, **more):
    samples = tuple(time_ms * factor for factor in (0.99, 1, 1.01))
    metrics, counts = {"detection_recall": kept / 41}, {"detection_recall": (kept, 41)}
    return point(config, time_ms, error, samples_ms=samples, metrics=metrics, counts=counts, **more)


FULL, HALF = timed("ncnn-vulkan", 14), timed("ncnn-vulkan,precision=fp16s", 10, 2e-3)
LOSSY = timed("ncnn-vulkan,precision=fp16a", 10, 0.05, kept=38)


def test_the_fastest_run_that_keeps_the_limit_is_advised_in_the_tasks_terms():
    found = advice([FULL, HALF, LOSSY], LIMITS)
    assert found.run is HALF
    assert found.headline == "Ship ncnn-vulkan with fp16s: 1.4× as fast as fp32, and all 41 detections are kept."
    assert found.detail == "fp16a is no faster, and 3 of 41 detections are lost."


def test_real_ncnn_decides_where_it_is_there():
    ours = [timed("vulkan", 5), timed("vulkan,precision=fp16s", 1, 2e-3)]
    assert advice([*ours, FULL, HALF], LIMITS).run is HALF
    assert advice([*ours, FULL], LIMITS).run is ours[1]
    assert "Layerscope's own engine" in advice(ours, LIMITS).detail


def test_a_tie_is_called_one_and_goes_to_the_more_accurate():
    found = advice([timed("ncnn-vulkan,precision=fp16s", 13.5, 2e-3), FULL], LIMITS)
    assert found.run is FULL
    assert "in speed it ties with fp16s" in found.headline


def test_a_run_that_ncnn_gets_wrong_is_not_advised():
    opinion = Opinion("ncnn-vulkan,precision=fp16s", "20250503", {"output_error": 0.3})
    found = advice([timed("vulkan", 5), timed("vulkan,precision=fp16s", 1, 2e-3, opinions=(opinion,))], LIMITS)
    assert found.run.config == "vulkan"
    assert "fp16s is faster, but it misses the limit in ncnn 20250503" in found.detail


def test_nothing_is_advised_on_what_proves_nothing():
    assert advice([replace(run, seeded=True) for run in (FULL, HALF)], LIMITS).run is None
    assert advice([FULL, replace(HALF, busy=True)], LIMITS).run is None
    assert advice([FULL, replace(HALF, emulated=True)], LIMITS).run is None
    assert advice([LOSSY, replace(LOSSY, config="ncnn")], LIMITS).headline == "None of these keeps the limit."
    assert advice([FULL, replace(HALF, baseline="ncnn-vulkan,precision=fp16s")], LIMITS).run is FULL


def test_times_that_cannot_be_ranked_still_leave_a_word_on_accuracy():
    busy = [replace(run, busy=True) for run in (FULL, HALF, LOSSY)]
    assert advice(busy[:2], LIMITS).detail == "The limit is kept by each of them: at worst, all 41 detections are kept."
    assert advice(busy, LIMITS).detail.endswith("The limit is missed by ncnn-vulkan with fp16a.")
    assert advice([replace(run, seeded=True) for run in busy], LIMITS).detail == ""


def test_a_first_run_on_a_made_up_input_does_not_decide():
    first = replace(timed("ncnn-vulkan", 5), made_up=True, subject=Spec("net.param", inputs=(InputSpec(seed=1),)))
    found = advice([first, FULL, HALF], LIMITS)
    assert found.run is HALF
    assert "made up" not in found.detail
    assert advice([first, HALF], LIMITS).run is None


def test_emulated_runs_are_not_ranked_but_their_accuracy_is_told():
    ours = [timed("cpu", 5), timed("cpu,precision=fp16s", 6, 2e-3)]
    broken = timed("cpu,precision=fp16a", 30, 0.5, kept=3, emulated=True)
    cured = timed("cpu,precision=fp16a,conv=gemm", 30, 0.01, emulated=True)
    assert advice([*ours, broken, cured], LIMITS).detail.startswith(
        "The limit is also kept by cpu with fp16a gemm, which only a device can time. "
        "The limit is missed by cpu with fp16a."
    )
