import tracemalloc
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import asking
import numpy as np
import pytest
from asking import fix, profile, sweep
from graphs import conv, graph, layer_rows, noise, source, write_graph
from PIL import Image

import layerscope
from layerscope import InputError, Report
from layerscope.app.session.tasks import errors_on
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.results.run import Importance

SMALL = source((3, 16, 16)), conv("y", "x", 3, 4)


def photos(folder, levels, size=(20, 16)):
    """Flat pictures, by name."""
    for name, level in levels.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (level,) * 3).save(folder / name, "PNG")
    return str(folder)


def opened(folder, *inputs, lines=SMALL, **spec):
    return asking.opened(Spec(str(write_graph(folder / "net.param", *lines)), inputs=inputs, **spec))


def levels_of(workload, blob="x"):
    return [(sample.name, sample.arrays[blob].max()) for sample in workload.dataset]


def test_a_folder_gives_its_photos_in_order_and_names_the_unreadable(tmp_path):
    folder = photos(tmp_path / "in", {"10.png": 1, "9.JPG": 2, ".hidden.png": 3, "out/other.png": 4})
    for name in ("1.jpg", "notes.txt", "._9.JPG", "phone.HEIC"):
        Path(folder, name).write_text("no picture")
    workload = opened(tmp_path, InputSpec(file=folder))
    assert levels_of(workload) == [("9.JPG", 2), ("10.png", 1)]
    assert list(workload.dataset.unreadable) == ["1.jpg", "phone.HEIC"]
    assert levels_of(workload.only("10.png")) == [("10.png", 1)]
    assert str(Path(folder, "10.png")) in workload.files


def test_a_folder_of_folders_and_further_files(tmp_path):
    folder = photos(tmp_path / "in", {"cat/a.png": 1, "dog/a.png": 2})
    more = tuple((InputSpec(file=f"{folder}/{kind}/a.png"),) for kind in ("dog", "cat"))
    workload = opened(tmp_path, InputSpec("x", folder, norm=(10,)), more_inputs=more)
    assert levels_of(workload) == [("cat/a.png", 10), ("dog/a.png", 20), ("a.png (3)", 20), ("a.png (4)", 10)]
    assert workload.spec.command_line("cpu").count("--input") == 3


def test_folders_of_two_inputs_are_read_side_by_side(tmp_path):
    lines = source((3, 4, 4), "a"), source((3, 4, 4), "b"), "BinaryOp y a,b>y"
    given = [InputSpec(x, photos(tmp_path / x, {f"{x}1.png": n, f"{x}2.png": 2 * n})) for x, n in (("a", 1), ("b", 5))]
    assert levels_of(opened(tmp_path, *given, lines=lines), "b") == [("a1.png", 5), ("a2.png", 10)]
    (tmp_path / "b/b2.png").unlink()
    with pytest.raises(InputError, match=r"has 2 files, .* has 1 file"):
        levels_of(opened(tmp_path, *given, lines=lines), "b")


def test_a_set_with_nothing_to_read_or_a_missing_file_is_refused(tmp_path):
    (folder := tmp_path / "in").mkdir()
    with pytest.raises(InputError, match="holds no image"):
        levels_of(opened(tmp_path, InputSpec(file=str(folder))))
    (folder / "a.jpg").write_text("no picture")
    with pytest.raises(InputError, match=r"a\.jpg"):
        levels_of(opened(tmp_path, InputSpec(file=str(folder))))
    with pytest.raises(InputError, match=r"typo\.png"):
        levels_of(opened(tmp_path, more_inputs=((InputSpec(file="typo.png"),),)))


def test_a_made_up_input_is_named_and_raises_no_serious_alarm(tmp_path):
    lines = source((3, 16, 16)), "Convolution y x>y 0=1 1=1 6=3"
    np.array([0, 6e4, 6e4, 6e4], "f4").tofile(tmp_path / "net.bin")
    real = InputSpec(file=photos(tmp_path / "in", {"a.png": 1}))
    made_up, given = (profile(opened(tmp_path, *x, lines=lines), "cpu,precision=fp16s", runs=1) for x in ([], [real]))
    assert (given.findings[0].topic, given.findings[0].importance) == ("nonfinite", Importance.SERIOUS)
    assert (made_up.findings[0].topic, made_up.findings[0].importance) == ("nonfinite", Importance.NOTABLE)
    assert "made-up" in made_up.findings[0].text
    assert not any("made-up" in finding.text for finding in given.findings)


def test_a_report_of_the_first_release_still_means_noise(tmp_path):
    old = Report.from_json(Path(__file__).parents[1] / "results/report-format-1.json").runs[0].subject
    assert opened(tmp_path, *(replace(x, shape=None) for x in old.inputs)).dataset.first.arrays["x"].tolist() == (
        opened(tmp_path, InputSpec(seed=0)).dataset.first.arrays["x"].tolist()
    )


def saved_arrays(folder, *arrays):
    folder.mkdir()
    for number, values in enumerate(arrays):
        np.save(folder / f"{number}.npy", values)
    return InputSpec(file=str(folder))


@pytest.mark.parametrize(
    ("config", "baseline"), [("cpu,precision=bf16", "reference"), ("cpu,precision=fp16s", "cpu"), ("cpu", "none")]
)
def test_a_set_has_the_worst_inputs_errors_and_all_inputs_ranges(tmp_path, config, baseline):
    lines = source((3, 16, 16)), conv("a", "x", 3, 22), "ReLU r a>r", "Split s r>p,q", conv("b", "p", 22, 5, 1)
    lines += "Pooling c q>c 0=1 4=1", "BinaryOp tiny b>tiny 0=2 1=1 2=1e-5"
    arrays = noise((3, 16, 16)), 90 * noise((3, 16, 16), 1), noise((3, 24, 16), 2) / 50
    workload = opened(tmp_path, saved_arrays(tmp_path / "in", *arrays), lines=lines)
    whole = profile(workload, config, baseline, runs=1)
    alone = {x.name: profile(workload.only(x.name), config, baseline, runs=1) for x in whole.inputs}
    assert [x.output_error for x in whole.inputs] == pytest.approx([run.output_error for run in alone.values()])
    if baseline == "none":
        assert {run.output_error for run in (whole, *alone.values())} == {None}
        assert {step.rel_error for step in whole.steps} == {None}
    else:
        worst = max(run.output_error for run in alone.values())
        assert whole.output_error == pytest.approx(worst, rel=1e-12)  # layouts order the sums
    for name, row in layer_rows(whole).items():
        rows = [layer_rows(run)[name] for run in alone.values()]
        assert row.rel_error == layer_rows(alone[whole.shown_input])[name].rel_error
        assert row.headroom == min((x.headroom for x in rows if x.headroom), default=None)
    assert layer_rows(whole)["tiny"].underflow_share == max(
        layer_rows(x)["tiny"].underflow_share for x in alone.values()
    )
    other = errors_on(workload.spec, whole, "1.npy")
    assert layer_rows(other)["b"].rel_error == layer_rows(alone["1.npy"])["b"].rel_error
    Report((whole,)).to_json(tmp_path / "report.json")
    assert Report.from_json(tmp_path / "report.json").runs[0].inputs == whole.inputs


def test_saturation_covers_the_set(tmp_path):
    lines = source((8, 4, 4)), conv("y", "x", 8, 8, 1, "8=2")
    workload = opened(tmp_path, saved_arrays(tmp_path / "in", noise((8, 4, 4)), 9 * noise((8, 4, 4))), lines=lines)
    whole, loud = (layer_rows(profile(x, "reference", runs=1))["y"] for x in (workload, workload.only("1.npy")))
    assert whole.saturated_share == loud.saturated_share > 0.2


def test_profile_sweep_and_fix_name_an_unreadable_photo_and_judge_the_rest(tmp_path):
    folder = photos(tmp_path / "in", {"b.png": 9, "c.png": 200})
    Path(folder, "a.png").write_bytes(Path(folder, "b.png").read_bytes()[:50])
    workload = opened(tmp_path, InputSpec(file=folder), task="segment")
    run = profile(workload, "cpu,precision=bf16", runs=1)
    assert [x.name for x in run.inputs] == ["b.png", "c.png"]
    assert any('1 of 3 photos could not be read: "a.png"' in finding.text for finding in run.findings)
    swept = sweep(workload, ["cpu,precision=bf16"], budget_s=0.1)
    assert (swept.points[0].error, swept.points[0].metrics) == (run.output_error, run.metrics)
    assert "a.png" in swept.points[0].unreadable
    assert "a.png" in fix(workload, "cpu,precision=bf16", 0.5).warnings[0]


def test_a_sequence_from_python_is_not_held(tmp_path):
    class Many(Sequence):
        def __len__(self):
            return 40

        def __getitem__(self, index):
            return {"x": noise((3, 128, 128), index)}

    model = graph(tmp_path, source((3, 128, 128)), "Pooling y x>y 0=1 4=1")
    layerscope.profile(model, runs=1)
    tracemalloc.start()
    (run,) = layerscope.profile(model, Many(), "cpu,precision=bf16", runs=1).runs
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(run.inputs) == 40
    assert peak < 25 * 4 * 3 * 128 * 128
    assert profile(asking.opened(run.subject), run.config, runs=1).output_error == run.output_error


def test_an_accumulator_is_found_on_the_loudest_input(tmp_path):
    lines = source((64, 4, 4)), conv("y", "x", 64, 4)
    given = saved_arrays(tmp_path / "in", noise((64, 4, 4)), 9000 * noise((64, 4, 4)))
    run = profile(opened(tmp_path, given, lines=lines), "reference", runs=1)
    assert run.shown_input == "0.npy"
    assert layer_rows(run)["y"].largest_sum > 65504


def test_read_image_needs_only_a_shape_and_takes_a_fit(tmp_path):
    photos(tmp_path, {"a.png": 7}, size=(4, 2))
    assert layerscope.read_image(tmp_path / "a.png", (1, 4, 4), fit="letterbox")[0, :, 0].tolist() == [114, 7, 7, 114]
    with pytest.raises(InputError, match="letterbox"):
        layerscope.read_image(tmp_path / "a.png", (1, 4, 4), fit="pad")


def test_without_a_baseline_the_input_that_gives_nan_is_shown(tmp_path):
    given = saved_arrays(tmp_path / "in", np.ones((3, 16, 16)), -np.ones((3, 16, 16)))
    run = profile(opened(tmp_path, given, lines=(SMALL[0], "UnaryOp y x>y 0=5")), "cpu", "none", runs=1)
    assert (run.shown_input, layer_rows(run)["y"].nonfinite) == ("1.npy", 768)


def test_another_baseline_replaces_every_figure_of_the_outputs(tmp_path):
    lines = source((8, 4, 4)), "InnerProduct y x>y 0=64 2=8192"
    workload, half = (
        opened(tmp_path, saved_arrays(tmp_path / "in", noise((8, 4, 4))), lines=lines),
        "cpu,precision=bf16",
    )
    run = profile(workload, half, runs=1)
    again = errors_on(workload.spec, run, run.shown_input, half)
    assert run.embedding_cosine < 1
    assert (again.baseline, again.output_error, again.embedding_cosine) == (half, 0, 1)
