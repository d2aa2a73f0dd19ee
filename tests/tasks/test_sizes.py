from dataclasses import replace

import asking
import numpy as np
import pytest
from graphs import conv, noise, source, write_graph
from PIL import Image

from layerscope import InputError
from layerscope.engine.judge.limits import Limit
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.runners.original import Original
from layerscope.engine.runners.planned import PlannedRunner

CONFIGS = ["cpu,threads=1"]


def spec_of(folder, *lines):
    return Spec(str(write_graph(folder / "net.param", source((3, 64, 64)), *lines)))


def test_smaller_sizes_fit_the_graph_and_a_mask_is_held_against_the_first(tmp_path):
    lines = "Pooling p x>p 1=16 2=16", "Interp u p>u 0=1 1=16.0 2=16.0", "Concat j u,x>j", conv("c", "j", 6, 4, 1)
    result = asking.sweep_sizes(spec_of(tmp_path, *lines, "Softmax y c>y"), (), CONFIGS, budget_s=1e6)
    points = sorted(result.points, key=lambda point: point.shape)
    assert [point.shape for point in points] == [(3, 32, 32), (3, 48, 48), (3, 64, 64)]
    assert (np.diff([point.peak_bytes for point in points]) > 0).all()
    assert 0.05 < points[0].metrics["iou"] < points[2].metrics["iou"] == pytest.approx(1, abs=0.01)
    assert [line for line in result.lines() if "IoU" not in line] == []


def test_the_largest_tile_within_a_limit_is_named_and_a_misfit_is_skipped(tmp_path):
    spec, sizes = spec_of(tmp_path, conv("y", "x", 3, 3)), [(3, 16, 16), (3, 32, 32), (4, 8, 8)]
    sizes = [[InputSpec(shape=shape)] for shape in sizes]
    result = asking.sweep_sizes(spec, sizes, CONFIGS, budget_s=1e6, required=[Limit.parse("flops<=200k")])
    result.to_csv(tmp_path / "sweep.csv")
    assert (result.best()["size"].shape, [size for size, _ in result.skipped]) == ((3, 32, 32), ["4x8x8"])
    assert ",3x16x16" in (tmp_path / "sweep.csv").read_text()


@pytest.mark.parametrize(("baseline", "named"), [("auto", "cpu,conv=direct"), ("original.param", "original.param")])
def test_no_photo_is_run_in_numpy(tmp_path, monkeypatch, baseline, named):
    monkeypatch.chdir(tmp_path)
    spec, in_numpy, run, stream = spec_of(tmp_path, conv("y", "x", 3, 4, 1)), [], PlannedRunner.run, Original.stream
    (tmp_path / "original.param").write_bytes((tmp_path / "net.param").read_bytes())
    for seed in range(3):
        Image.fromarray(np.uint8(128 + 30 * noise((8, 8, 3), seed))).save(f"{seed}.png")

    def counted_run(runner, *given):
        in_numpy.extend([runner] * (runner.device.engine == "reference"))
        return run(runner, *given)

    monkeypatch.setattr(PlannedRunner, "run", counted_run)
    monkeypatch.setattr(Original, "stream", lambda *given: in_numpy.append(1) or stream(*given))
    spec, sizes = replace(spec, inputs=(InputSpec(file="."),)), [[InputSpec(shape=(3, n, n))] for n in (32, 48)]
    result = asking.sweep_sizes(spec, sizes, CONFIGS, budget_s=1e6, baseline=baseline)
    points = result.points
    assert (len(in_numpy), [0.5 < point.metrics["iou"] <= 1 for point in points]) == (0, [True] * 3)
    assert (max(point.error for point in points) < 1e-5, points[0].baseline.endswith(named)) == (True, True)


def test_sizes_beyond_the_budget_are_named(tmp_path):
    sizes = [[InputSpec(shape=(3, 32, 32))]]
    result = asking.sweep_sizes(spec_of(tmp_path, conv("y", "x", 3, 3)), sizes, CONFIGS, budget_s=1e-9)
    assert (len(result.points), result.skipped) == (1, (("3x32x32", "the time budget ran out"),))


def test_a_model_of_one_size_says_so(tmp_path):
    with pytest.raises(InputError, match="no smaller input fits"):
        asking.sweep_sizes(spec_of(tmp_path, "Reshape y x>y 0=12288"))
