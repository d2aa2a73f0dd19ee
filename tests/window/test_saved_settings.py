"""Settings of format 1 that remember sets of inputs, tasks, unsaved models and versions of ncnn."""

import json
from pathlib import Path

from saved import holds

from layerscope.app.session.settings import SettingsFile

SAMPLE = Path(__file__).with_name("settings_format_1_sets.json").read_bytes()


def test_they_are_read_and_written_whole(tmp_path):
    (tmp_path / "settings.json").write_bytes(SAMPLE)
    file = SettingsFile(tmp_path / "settings.json")
    unsaved, photos = file.values.models
    assert (file.problem, unsaved.origin, unsaved.decoder) == ("", "detector.param", "rows")
    assert (photos.task, photos.inputs[0].fit, photos.more_inputs[0][0].file) == ("segment", "letterbox", "extra.png")
    file.save()
    assert holds(json.loads(file.path.read_bytes()), json.loads(SAMPLE))


def test_those_with_a_version_of_ncnn_and_a_range_are_read_and_written_whole(tmp_path):
    saved = Path(__file__).with_name("settings_format_1_options.json").read_bytes()
    (tmp_path / "settings.json").write_bytes(saved)
    file = SettingsFile(tmp_path / "settings.json")
    picture, pose = file.values.models
    config = file.values.last_config()
    assert (file.problem, config.engine, config.storage, str(config.version)) == (
        "",
        "ncnn-vulkan",
        "image",
        "20250503",
    )
    assert (picture.value_range, pose.task, pose.decoder) == ((-1, 1), "keypoints", "yolo26")
    assert "dispatches" in file.values.columns
    file.save()
    assert holds(json.loads(file.path.read_bytes()), json.loads(saved))
