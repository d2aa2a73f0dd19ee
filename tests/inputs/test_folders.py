import pytest

from layerscope.engine.inputs.sets import files_in


@pytest.fixture
def photos(tmp_path):
    for name in ("set/cats/1.png", "elsewhere/dogs/2.png", "stranger.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path / "set"


def test_a_linked_subfolder_is_read(photos):
    (photos / "dogs").symlink_to("../elsewhere/dogs")
    assert files_in(str(photos)) == ["cats/1.png", "dogs/2.png"]


@pytest.mark.parametrize("target", [".", "..", "../..", "../cats", "link", "nowhere"])
def test_a_loop_or_a_broken_link_adds_nothing(photos, target):
    (photos / "cats/link").symlink_to(target)
    assert files_in(str(photos)) == ["cats/1.png"]


def test_a_folder_with_two_names_is_read_once(photos):
    (photos / "kittens").symlink_to("cats")
    assert files_in(str(photos)) == ["cats/1.png"]
