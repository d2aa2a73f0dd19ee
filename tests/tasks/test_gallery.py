import asking
import numpy as np
import pytest
from asking import profile
from graphs import conv, noise, source, write_graph
from PIL import Image, ImageColor

from layerscope import InputError
from layerscope.engine.formats.labels import labels_beside, read_labels
from layerscope.engine.model.boxes import records
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.results.exports.pictures import KEPT, LOST, NEW, Painter
from layerscope.engine.tasks.gallery import sheets, write_pictures

PAINTER = Painter(Image.new("RGB", (401, 201)), {}, bgr=False)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", b"\xef\xbb\xbfcat\r\nno\r\n\r\n"),
        ("coco.names", "0 cat\n1: no".encode("utf-16")),
        ("synset_words.txt", b"'n01440764 cat, Felis catus'\n'n01443537 no'\n"),
        ("metadata.yaml", b"task: detect\nnames:\n  0: cat\n  1: no\n"),
        ("metadata.yaml", b"names: [cat, no]"),
    ],
)
def test_labels_are_read_as_people_have_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert labels_beside(tmp_path / "net.param") == {0: "cat", 1: "no"}


@pytest.mark.parametrize("content", ["", "names: cat", "names: {a: b}", "names: [[1]]", "[", "- 1"])
def test_a_file_without_labels_is_refused(tmp_path, content):
    (tmp_path / "metadata.yaml").write_text(content)
    with pytest.raises(InputError, match=r"metadata\.yaml"):
        read_labels(tmp_path / "metadata.yaml")
    assert labels_beside(tmp_path / "net.param") == {}


def test_kept_lost_and_new_boxes_are_drawn_where_they_lie():
    kept, lost, new = ([0, 0.9, left, 0.5, left + 0.2, 0.9] for left in (0.1, 0.4, 0.7))
    pictures = PAINTER.paint("detect", records(box=np.array([new, kept])), records(box=np.array([kept, lost])))
    edges = {kind: [x.image.getpixel((left, 150)) for left in (41, 161, 281)] for kind, x in pictures.items()}
    kept, lost, new, none = map(ImageColor.getrgb, (KEPT, LOST, NEW, "black"))
    assert edges == {"baseline": [kept, lost, none], "run": [kept, none, new], "difference": [none, lost, new]}


def test_a_masks_difference_marks_the_changed_pixels():
    difference = PAINTER.paint("segment", np.array([[0, 2], [-2, 1]]), np.array([[0, 1], [1, 1]]))["difference"]
    assert difference.note == "2 of 4 pixels differ"
    assert np.asarray(difference.image)[50::100, 100::200].any(2).tolist() == [[False, True], [True, False]]


def test_moved_keypoints_and_changed_masks_are_drawn_in_the_difference():
    box = np.array([[0, 0.9, 0, 0, 1, 1]])
    old, new = (
        records(box=box, points=np.array([[[x, 0.5, 1], [0.9, 0.9, 1]]]), aspect=np.ones(1)) for x in (0.2, 0.6)
    )
    for task in ("detect", "keypoints"):
        difference = PAINTER.paint(task, new, old)["difference"]
        assert difference.note.endswith("1 keypoint moved")
        assert difference.image.getpixel((160, 100)) == ImageColor.getrgb(LOST)
    old, new = (records(box=box, mask=np.array([[[1.0, 1, last, last]]])) for last in (1, -1))
    marked = np.asarray(PAINTER.paint("detect", new, old)["difference"].image).any(2)
    assert marked[100, [100, 300]].tolist() == [False, True]


def test_both_texts_are_spelt_with_the_dictionary_beside_the_model(tmp_path):
    (tmp_path / "keys.txt").write_text("<\nb\n犬\n", "utf-8")
    np.save(tmp_path / "x.npy", np.eye(4, dtype=np.float32)[[0, 1, 1, 0, 2, 0, 2, 3]])
    np.save(tmp_path / "app.npy", np.eye(4, dtype=np.float32)[[0, 1, 0, 0, 2, 0, 0, 3]])
    path = write_graph(tmp_path / "net.param", "Input x >x", "ReLU y x>y")
    workload = asking.opened(Spec(str(path), inputs=(InputSpec(file=str(tmp_path / "x.npy")),), task="text"))
    (sheet,) = sheets(workload, profile(workload, "cpu", str(tmp_path / "app.npy"), runs=1))
    assert [picture.note for picture in sheet.pictures.values()] == ["<b犬", "<bb犬", "1 character changed"]


def opened(folder, *lines, task="auto", **given):
    path = write_graph(folder / "net.param", source((3, 16, 16)), *lines)
    return asking.opened(Spec(str(path), inputs=(InputSpec(**given),), task=task))


def test_a_picture_is_shown_in_its_colours_and_saved_with_its_difference(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    Image.new("RGB", (30, 20), (200, 100, 0)).save(folder / "a.png")
    workload = opened(tmp_path, "ReLU y x>y", file=str(folder), bgr=True, norm=(1 / 255,))
    run = profile(workload, "cpu,precision=bf16", runs=1)
    assert write_pictures(workload, run, str(tmp_path / "out")) == 3
    assert Image.open(tmp_path / "out/a.png-baseline.png").getpixel((0, 0)) == (200, 100, 0)
    with pytest.raises(InputError, match="join the inputs"):
        write_pictures(workload, run, str(folder))
    assert list(sheets(workload, profile(workload, "cpu", "none", runs=1))[0].pictures) == ["run"]


@pytest.mark.parametrize("task", ["classify", "embed", "segment", "keypoints", "image"])
@pytest.mark.parametrize("scale", [1e6, np.nan])
def test_broken_outputs_can_be_drawn(tmp_path, task, scale):
    np.save(tmp_path / "x.npy", scale * noise((3, 16, 16)))
    workload = opened(tmp_path, conv("y", "x", 3, 3), task=task, file=str(tmp_path / "x.npy"))
    (sheet,) = sheets(workload, profile(workload, "cpu,precision=fp16s", runs=1))
    assert {picture.image.mode for picture in sheet.pictures.values()} == {"RGB"}
