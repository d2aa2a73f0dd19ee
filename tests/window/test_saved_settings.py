"""Settings of format 1 that remember sets of inputs, tasks and unsaved models."""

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
