"""`mimic` beside real ncnn, on Arm under qemu and on this machine's Vulkan driver."""

import sys
from collections import defaultdict

import pytest
from cases import layer
from extremes import ARM, COMPARABLE, LARGE, RUINED, VULKAN, error, errors, extreme_inputs, is_judged, job, type_of
from ncnn_jobs import run_jobs
from trained import float_models
from troubled import need

from layerscope.engine.runners.registry import engine


@pytest.fixture(params=[pytest.param(ARM, marks=pytest.mark.arm), VULKAN], ids=["arm", "vulkan"])
def sides(request):
    """Our configuration, and the Python whose ncnn it stands for."""
    if not request.param.on_gpu:
        return ARM, request.getfixturevalue("arm_python")
    need("ncnn-vulkan,precision=fp16a")
    if not engine("ncnn-vulkan").devices()[0].software:
        pytest.skip("the figures are those of lavapipe")
    return VULKAN, sys.executable


def verdicts(config, python, cases, count=None):
    """By type, for each input: the case's name, and whether we and ncnn ruin it."""
    inputs = {case: list(extreme_inputs(case, count)) for case in cases if is_judged(case, config)}
    found = defaultdict(list)
    results = run_jobs(python, [job(case, config, given) for case, given in inputs.items()])
    for (case, given), result in zip(inputs.items(), results, strict=True):
        assert result, f"ncnn dies of {case.describe()}"
        for _, ours, theirs in errors(case, config, given, result["outputs"]):
            found[type_of(case)].append((case.name, ours > RUINED, theirs > RUINED))
    return found


def test_a_sample_is_ruined_where_ncnn_ruins_it(sides):
    config, _ = sides
    cases = [*{type_of(case): case for case in reversed(LARGE)}.values()]
    cases = [case for case in cases if not config.on_gpu or type_of(case) in ("Softmax", "Reduction", "PriorBox")]
    found = [verdict for of_type in verdicts(*sides, cases, 8).values() for verdict in of_type]
    assert {theirs for _, _, theirs in found} == {False, True}
    assert [name for name, ours, theirs in found if ours != theirs] == []


def test_a_deconvolution_with_many_taps_has_about_ncnns_error(sides):
    """As one sum, its 1,600 terms would have over three times that error."""
    config, python = sides
    case = layer("Deconvolution", (64, 12, 12), num_output=8, kernel_w=5, pad_left=2, weight_data_size=12800)
    inputs = [{"x0": case.inputs["x0"] + 2}]  # far from the subnormal numbers
    [result] = run_jobs(python, [job(case, config, inputs)])
    [(_, ours, theirs)] = errors(case, config, inputs, result["outputs"])
    assert theirs / 2 <= ours <= 2 * theirs


@pytest.mark.exhaustive
def test_every_type_is_ruined_where_ncnn_ruins_it(sides):
    found = verdicts(*sides, COMPARABLE)
    differing = {type: [name for name, ours, theirs in each if ours != theirs] for type, each in found.items()}
    short = {type: len(names) for type, names in differing.items() if len(names) > 0.02 * len(found[type])}
    assert not short, {type: differing[type] for type in short}


@pytest.mark.exhaustive
def test_trained_models_have_about_ncnns_error(sides, shared):
    config, python = sides
    models, apart = list(float_models(shared)), {}
    for model, result in zip(models, run_jobs(python, [model.job(config) for model in models]), strict=True):
        wanted = model.exact()
        ours, theirs = error(model.run(config), wanted), error(result["outputs"][0], wanted)
        if not theirs / 2 <= ours <= 2 * theirs:
            apart[model.name] = ours, theirs
    assert len(apart) <= 2, apart


@pytest.mark.parametrize("kernel", [1, 5])
def test_a_deep_convolution_has_ncnns_error(sides, kernel):
    """With each product added alone, Vulkan's would be about 1.8 times ncnn's."""
    config, python = sides
    settings = {"num_output": 16, "kernel_w": kernel, "weight_data_size": 16 * 256 * kernel**2}
    case = layer("Convolution", (256, 9, 9), **settings)
    inputs = [{"x0": case.inputs["x0"] + 2}]
    [result] = run_jobs(python, [job(case, config, inputs)])
    [(_, ours, theirs)] = errors(case, config, inputs, result["outputs"])
    assert theirs / 1.25 <= ours <= 1.25 * theirs
