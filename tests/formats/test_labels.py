import pytest

from layerscope.engine.formats.labels import NotUnicode, labels_beside, read_labels


def labels_of(folder, text):
    (folder / "labels.txt").write_bytes(text.encode())
    return read_labels(folder / "labels.txt")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 person\n2 car\n7 fire truck\n", {0: "person", 2: "car", 7: "fire truck"}),
        ("1 dog\n\n0 cat\n", {0: "cat", 1: "dog"}),
        ("1. cat\n2. dog\n", {1: "cat", 2: "dog"}),
        ("5: bus\n17: cat\n", {5: "bus", 17: "cat"}),
        ("0\t10 km/h\n1\t20 km/h\n", {0: "10 km/h", 1: "20 km/h"}),
        ("0 10 km/h\n1 20 km/h\n", {0: "10 km/h", 1: "20 km/h"}),
        ('3,"cat"\r\n4,dog\r\n', {3: "cat", 4: "dog"}),
        ("0,7\n1,cat\n", {0: "7", 1: "cat"}),
        ("{0: 'tench, Tinca tinca',\n 1: 'goldfish'}", {0: "tench", 1: "goldfish"}),
        ("0 n01440764 tench\n1 n01443537 goldfish\n", {0: "tench", 1: "goldfish"}),
    ],
)
def test_numbers_that_are_class_ids(tmp_path, text, expected):
    assert labels_of(tmp_path, text) == expected


@pytest.mark.parametrize(
    "names",
    [
        ["10 km/h", "20 km/h", "30 km/h"],
        ["0 km/h", "10 km/h", "20 km/h"],
        ["stop", "1 way", "50 km/h"],
        ["1 star", "2 stars", "3 stars"],
        ["1 euro", "50 cent"],
        ["2 wheeler", "3 wheels", "18 wheel truck"],
        ["1,000 yen", "5,000 yen"],
        ["12:30", "13:45"],
        ["0", "1", "2"],
        ["0.5 l", "1.5 l"],
        ["猫", "", "größer"],
    ],
    ids=" ".join,
)
def test_numbers_that_are_text(tmp_path, names):
    assert labels_of(tmp_path, "\n".join(names)) == dict(enumerate(names))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "cat\n小狗\n".encode("gbk")),
        ("coco.names", "cat\ncafé\n".encode("cp1252")),
        ("metadata.yaml", "names:\n  0: 猫\n".encode("shift_jis")),
    ],
)
def test_a_code_page_gets_a_message_also_beside_the_model(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NotUnicode, match=f"{name}:2: .*UTF-8"):
        labels_beside(tmp_path / "net.param")
