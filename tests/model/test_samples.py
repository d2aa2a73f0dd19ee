import shutil

import pytest

from layerscope.engine.formats.load import load
from layerscope.engine.formats.write import write_model
from layerscope.engine.samples import SAMPLES, write_sample
from layerscope.engine.support.errors import InputError
from layerscope.engine.support.files import stamp


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_has_its_seeded_weights_and_says_that_they_are_random(tmp_path, name):
    graph = write_sample(name, tmp_path / "sample")
    seeded = write_model(load(shutil.copy(graph, tmp_path)), tmp_path / "seeded.param")[1]
    assert load(graph).weights_path.read_bytes() == seeded.read_bytes()
    assert "random weights" in SAMPLES[name].title


def test_equal_files_are_not_written_again(tmp_path):
    files = [graph := write_sample("overflow", tmp_path), graph.with_suffix(".bin")]
    before = list(map(stamp, files))
    write_sample("overflow", tmp_path)
    assert list(map(stamp, files)) == before


def test_the_cache_is_mended():
    weights = write_sample("overflow").with_suffix(".bin")
    right = weights.read_bytes()
    weights.write_bytes(bytes(len(right)))
    write_sample("overflow")
    assert weights.read_bytes() == right


def test_other_weights_in_the_users_folder_are_not_lost(tmp_path):
    (tmp_path / "mobile.bin").write_bytes(b"trained")
    with pytest.raises(InputError, match="would be lost"):
        write_sample("mobile", tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"trained"]
