from pathlib import Path

import numpy as np
import pytest
from graphs import conv, source, write_graph
from PIL import Image

from layerscope import InputError, Report
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.results.run import Importance
from layerscope.engine.tasks.profile import profile
from layerscope.engine.tasks.workload import Workload

SMALL = source((3, 16, 16)), conv("y", "x", 3, 4)


def photos(folder, levels, size=(20, 16)):
    """Flat pictures, by name."""
    for name, level in levels.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (level,) * 3).save(folder / name, "PNG")
    return str(folder)


def opened(folder, *inputs, lines=SMALL, **spec):
    return Workload.open(Spec(str(write_graph(folder / "net.param", *lines)), inputs=inputs, **spec))


def levels_of(workload, blob="x"):
    return [(name, inputs[blob].max()) for name, inputs in workload.named_inputs()]


def test_a_folder_gives_its_photos_in_order_and_names_the_unreadable(tmp_path):
    folder = photos(tmp_path / "in", {"10.png": 1, "9.JPG": 2, ".hidden.png": 3, "out/other.png": 4})
    for name in ("1.jpg", "notes.txt", "._9.JPG", "phone.HEIC"):
        Path(folder, name).write_text("no picture")
    workload = opened(tmp_path, InputSpec(file=folder))
    assert levels_of(workload) == [("9.JPG", 2), ("10.png", 1)]
    assert list(workload.unreadable) == ["1.jpg", "phone.HEIC"]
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
    assert opened(tmp_path, implied=old.implied).first_input["x"].tolist() == (
        opened(tmp_path, InputSpec(seed=0)).first_input["x"].tolist()
    )
