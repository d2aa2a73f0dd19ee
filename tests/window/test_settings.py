import json
from pathlib import Path

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication
from saved import holds

from layerscope.app.session.settings import Settings, SettingsFile
from layerscope.app.widgets.theme import DARK, LIGHT, theme
from layerscope.engine.model.spec import InputSpec, Spec

SAMPLE = Path(__file__).with_name("settings_format_1.json").read_bytes()


def settings_from(folder, content):
    (folder / "settings.json").write_bytes(content)
    return SettingsFile(folder / "settings.json")


def test_format_1_is_read_and_written_whole(tmp_path):
    file = settings_from(tmp_path, SAMPLE)
    item = InputSpec("data", "/photos/cat.png", (3, 8, 8), (127.5,), bgr=True)
    then = InputSpec(seed=0, antialias=True)  # what went without saying in that release
    spec = Spec("/models/net.param", None, ("/models/focus.py",), (then, item), ("prob",))
    assert file.values == Settings("dark", "cpu,precision=fp16s", [spec.path], [spec], ["layer", "time_ms"])
    file.save()
    assert holds(json.loads(file.path.read_bytes()), json.loads(SAMPLE))
    assert SettingsFile(file.path).values == file.values


@pytest.mark.parametrize("content", [b"", SAMPLE[:90], b"\xff\x00\xfe", b"[]", b'{"format": 1, "recent": 3}'], ids=len)
def test_damaged_settings_are_explained_and_kept(tmp_path, content):
    file = settings_from(tmp_path, content)
    file.save()
    assert file.values == Settings()
    assert "cut short or damaged" in file.problem
    assert (tmp_path / "settings.damaged.json").read_bytes() == content


def test_newer_settings_are_explained_and_never_overwritten(new_desk, tmp_path):
    (tmp_path / "settings.json").write_text('{"format": 2}')
    desk = new_desk()
    desk.open()
    assert "newer Layerscope" in desk.notice("settings")
    assert (tmp_path / "settings.json").read_text() == '{"format": 2}'


def test_two_windows_keep_each_others_settings(tmp_path):
    first = settings_from(tmp_path, SAMPLE)
    second = SettingsFile(first.path)
    changed = Spec("/models/net.param", "/models/other.bin")
    first.values.theme = "light"
    first.values.note_recent("/first.param")
    first.values.remember(changed)
    second.values.columns = ["type"]
    second.values.note_recent("/second.param")
    second.values.remember(Spec("/second.param"))
    for file in (first, second, first, second):
        file.save()
    saved = SettingsFile(first.path).values
    assert saved.theme == "light"
    assert saved.columns == ["type"]
    assert saved.recent == ["/second.param", "/first.param", "/models/net.param"]
    assert saved.models == [Spec("/second.param"), changed]
    assert second.values.theme == "dark"
    assert [path.name for path in tmp_path.iterdir()] == ["settings.json"]


def test_a_full_list_of_recent_files_is_merged_too(tmp_path):
    first = settings_from(tmp_path, json.dumps({"format": 1, "recent": list("abcdefgh")}).encode())
    second = SettingsFile(first.path)
    first.values.note_recent("x")
    second.values.note_recent("c")
    first.save()
    second.save()
    assert SettingsFile(first.path).values.recent == list("cxabdefg")


def test_settings_that_a_newer_version_writes_meanwhile_are_not_overwritten(tmp_path):
    file = settings_from(tmp_path, SAMPLE)
    file.path.write_text('{"format": 2}')
    file.save()
    assert file.path.read_text() == '{"format": 2}'


def test_docks_saved_with_the_earlier_tabs_keep_their_sizes(new_desk, tmp_path):
    (tmp_path / "settings.json").write_bytes(Path(__file__).with_name("settings_format_1_docks.json").read_bytes())
    desk = new_desk()
    desk.open()
    assert desk.bench.docks["Inspector"].width() == 297
    assert desk.bench.docks["Details"].height() == 266
    assert all(dock.isVisible() for dock in desk.bench.docks.values())


def test_values_that_mean_nothing_here_fall_back(new_desk, tmp_path):
    odd = {"format": 1, "config": "quantum", "columns": ["mood"], "geometry": "é", "docks": "AAAA"}
    (tmp_path / "settings.json").write_text(json.dumps(odd))
    desk = new_desk()
    desk.open()
    assert desk.run().config == "cpu"
    assert "conv" in desk.column("layer")


def test_docks_options_and_columns_keep_their_places(new_desk):
    desk = new_desk()
    desk.open()
    desk.choose(precision="fp16s")
    desk.bench.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, desk.bench.docks["Findings"])
    desk.bench.docks["Runs"].hide()
    desk.bench.table.show_column("type", False)
    desk.click(desk.bench.details.enlarge_button)
    assert not desk.bench.graph.isVisible()
    desk.state.close = lambda: None  # the workers are shared, and slow to start again
    desk.window.close()

    later = new_desk()
    later.open()
    docks = later.bench.docks
    assert later.bench.dockWidgetArea(docks["Findings"]) == Qt.DockWidgetArea.RightDockWidgetArea
    assert (docks["Runs"].isVisible(), docks["Inspector"].isVisible()) == (False, True)
    assert later.toolbar.boxes["precision"].currentText() == "fp16s"
    assert "type" not in later.bench.table.table.keys
    later.menu("Reset the Layout")
    assert docks["Runs"].isVisible()


def test_the_theme_reaches_what_is_drawn(desk):
    desk.open()
    for entry, palette in {"Dark": DARK, "Light": LIGHT}.items():
        desk.menu(entry)
        assert theme.palette is palette
        assert not QApplication.instance().styleSheet()  # replacing that one is slow
        assert desk.bench.inspector.grab().toImage().pixelColor(2, 2).name() == palette.surface
