"""Improve: a changed model runs beside the old one, and is saved whole."""

import os
from dataclasses import replace
from pathlib import Path

import asking
import numpy as np
import pytest
from troubled import need

import layerscope
from layerscope.app.session.opening import open_model
from layerscope.app.window.improve_dialog import ImproveDialog
from layerscope.engine.config import Config
from layerscope.engine.formats.write import write_model
from layerscope.engine.improve import saving
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.support.errors import Remedy


def trained(desk, name="trained.param"):
    return write_model(layerscope.load(desk.write()), desk.folder / name)


def test_an_optimized_model_is_marked_and_saved_with_its_weights(desk):
    graph, weights = trained(desk)
    weights = weights.rename(desk.folder / "other.bin")
    weights.write_bytes(weights.read_bytes() + bytes(4))  # so that the new weights differ from these
    open_model(desk.session, Spec(str(graph), str(weights)))
    desk.settle()
    before = desk.run()
    desk.menu("Optimize")
    desk.click("Optimize", desk.window.findChild(ImproveDialog))
    after = desk.state.current.run
    assert desk.state.comparison.compared.run.info == before.info
    assert (len(after.info.layers), after.output_error < 1e-5) == (4, True)
    assert desk.session.baseline == after.baseline == str(Path(after.subject.path).with_name("original.param"))
    [(index, changes)] = desk.bench.graph.scene.changes.items()
    assert after.info.layers[index].name == "conv"
    assert list(map(str, changes)) == ["activation identity → relu", 'removed ReLU "relu"']
    assert desk.notice("masks").startswith("Optimized")

    for name in ("lone.bin", "other.param", "old.param", "old.bin"):
        (desk.folder / name).write_bytes(b"precious")
    kept = weights.read_bytes()
    for name, why in {"lone": "would be lost", "other": "reads it", "trained": "reads it"}.items():
        desk.menu("Save Model", desk.folder / f"{name}.param")
        assert why in desk.notice("error"), name
    assert ((desk.folder / "lone.param").exists(), weights.read_bytes()) == (False, kept)
    desk.menu("Save Model", desk.folder / "old.param")
    assert (desk.folder / "old.bin").read_bytes() == Path(after.subject.weights).read_bytes()
    assert len(layerscope.load(desk.folder / "old.param").layers) == 4


@pytest.mark.parametrize("reachable", [True, False])
def test_quantizing_needs_inputs_and_is_measured_against_the_original(desk, reachable):
    graph, _ = trained(desk)
    desk.open(graph)
    desk.menu("Quantize")
    dialog = desk.window.findChild(ImproveDialog)
    assert not dialog.start_button.isEnabled()
    (folder := desk.folder / "set").mkdir()
    for number, values in enumerate(np.random.default_rng(0).normal(size=(8, 3, 12, 12))):
        np.save(folder / f"{number}.npy", values.astype(np.float32))
    desk.session.use(replace(desk.state.spec, inputs=(InputSpec(file=str(folder)),)))
    desk.settle()
    assert dialog.inputs.text() == "8 arrays"
    dialog.limit.setCurrentIndex(dialog.limit.findData("mean_error"))
    dialog.bound.setValue(10 if reachable else 0)
    desk.click("Quantize", dialog)
    entry = desk.state.current
    if not reachable:
        assert ("mean_error<=0 is not met" in desk.notice("error"), entry.run.info.path) == (True, str(graph))
        return
    assert (entry.run.baseline, len(entry.run.inputs), 1e-4 < entry.run.output_error < 0.2) == (str(graph), 8, True)
    assert desk.state.comparison.compared.run.info.path == str(graph)
    assert desk.bench.headline.title.text() == "Run #2 (int8) vs #1"
    assert any("same names" in finding.text for finding in entry.run.findings)
    table = desk.bench.table
    assert {"int8_error", "precision"} <= set(table.table.keys)
    table.resize(2000, table.height())
    table._widths["note"] = 3000  # it stands before a figure here, and still gives way before the names do
    table._spread_columns()
    assert table.grid.columnWidth(table.table.keys.index("type")) == table._widths["type"]


def test_a_finding_leads_to_a_model_that_is_tuned_and_compared_in_ncnn(desk):
    need("ncnn")
    desk.open(trained(desk)[0])
    assert desk.window.menus.improve.actions()[0].text() == "&Make It Faster…"
    desk.session.choose(Config.parse("cpu,fuse=on,threads=1"))  # unfused, the finding needs the ReLU to take 1%
    assert Remedy.TUNE in [finding.remedy for finding in desk.run().findings]
    desk.click(desk.bench.findings.ordinary_line)
    desk.click("Make It Faster…")
    dialog = desk.window.findChild(ImproveDialog)
    assert not dialog.smaller.isEnabled()
    dialog.budget.setValue(1)
    desk.click("Make It Faster", dialog)
    after, before = desk.state.current.run, desk.state.comparison.compared.run
    assert before.config == after.config == "ncnn,threads=1"
    assert after.output_error < 1e-4
    assert "Time:" in desk.notice("masks")
    desk.menu("Save Model", desk.folder / "fast.param")
    assert len(layerscope.load(desk.folder / "fast.param").layers) == len(after.info.layers)


def test_improving_can_be_cancelled(desk):
    desk.open()
    desk.run()
    runs = desk.state.runs
    desk.menu("Optimize")
    desk.window.findChild(ImproveDialog).accept()
    assert desk.window.activity.text() == "Optimizing…"
    desk.click("Cancel")
    assert (desk.state.runs, desk.state.spec.origin, desk.notice("error")) == (runs, None, None)


def test_fix_fp16_first_runs_in_fp16(desk):
    desk.open(trained(desk)[0])
    desk.menu("Fix fp16")
    assert desk.state.current.config.precision == "fp16a"
    assert desk.window.notices.shown["error"].level == "info"


def test_the_oldest_changed_models_leave_the_cache(desk, monkeypatch):
    monkeypatch.setattr(saving, "_drafts", lambda: desk.folder / "changed")
    workload = asking.opened(Spec(str(trained(desk)[0])))
    workload = workload.with_model(replace(workload.model, source=b""))
    paths = []
    for age in range(4):
        paths.append(Path(saving.drafted(workload, "new").spec.path))
        os.utime(paths[-1].parent, (age, age))
        monkeypatch.setattr(saving, "_MOST_DRAFT_BYTES", 2 * sum(x.stat().st_size for x in paths[-1].parent.iterdir()))
    assert [path.exists() for path in paths] == [False, False, True, True]
