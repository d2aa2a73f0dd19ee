import pytest
from PySide6.QtWidgets import QFileDialog

from layerscope.app.widgets.files import ask_to_write

KINDS = {".svg": "SVG drawing", ".png": "PNG picture"}


@pytest.mark.parametrize(
    ("typed", "kind", "written"),
    [
        ("net", "PNG picture (*.png)", "net.png"),
        ("net", "", "net.svg"),
        ("net.svg", "PNG picture (*.png)", "net.svg"),
        ("old", "SVG drawing (*.svg)", "old"),
    ],
)
def test_a_missing_suffix_is_added_unless_that_would_replace_a_file_unasked(
    tmp_path, monkeypatch, typed, kind, written
):
    (tmp_path / "old.svg").write_text("kept")
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / typed), kind))
    assert ask_to_write(None, "Export", "net.svg", KINDS) == str(tmp_path / written)
