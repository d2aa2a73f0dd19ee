"""What people come to the window for, from start to end."""

import csv

import pytest
from PySide6.QtCore import Qt

import layerscope
from layerscope.app.session import opening, tasks
from layerscope.app.session.choices import sample_configs
from layerscope.engine.model.spec import Spec
from layerscope.engine.results.run import Kind
from layerscope.engine.samples import SAMPLES
from layerscope.engine.support.units import format_bytes, format_time


def test_open_and_inspect(desk):
    assert desk.window.start.isVisible()
    desk.open()
    assert desk.bench.graph.isVisible()
    assert {card.layer for card in desk.bench.graph.scene.diagram.cards} == set(range(5))
    assert desk.column("layer") == ["data", "conv", "relu", "pool", "dense"]
    assert "Layers 5" in desk.inspected()

    grid = desk.bench.table.grid
    cell = grid.visualRect(grid.model().index(1, 1)).center()
    desk.qtbot.mouseClick(grid.viewport(), Qt.MouseButton.LeftButton, pos=cell)
    desk.settle()
    assert desk.state.layer.name == desk.bench.inspector.name.text() == "conv"
    for fact in ("data 3×12×12", "conv 8×12×12", "kernel_w 3", "8×3×3×3", "Mean", "Line 4", "0=8 1=3 4=1 5=1 6=216"):
        assert fact in desk.inspected()


def test_toggle_fp16_and_image_storage_and_rerun(desk):
    if not desk.has_vulkan():
        pytest.skip("no Vulkan driver")
    desk.open()
    before = desk.run(engine="vulkan")
    desk.choose(precision="fp16s", storage="image")
    desk.qtbot.keyClick(desk.window, Qt.Key.Key_F5)
    desk.settle()

    after = desk.state.current.run
    assert (after.config, desk.state.comparison.compared.run) == ("vulkan,precision=fp16s,storage=image", before)
    conv = desk.state.comparison.current_steps[1]
    assert (conv.engine, conv.precision, conv.storage) == ("vulkan", "fp16s", "image")
    headline = desk.bench.headline
    assert headline.title.text() == "Run #2 vs #1"
    assert headline.values["Time"].text() == format_time(after.total_ms)
    assert headline.values["Peak memory"].text() == format_bytes(after.peak_bytes)
    assert 1e-2 > after.output_error > 10 * before.output_error
    assert headline.changes["Output error"].property("role") == "worse"
    assert desk.column("memory_change")[desk.column("type").index("Convolution")].startswith("−")
    desk.select("conv")
    for shown in (desk.texts(headline), desk.bench.table.caption.text(), desk.inspected()):
        assert after.device in shown


def test_export_the_csv(desk):
    desk.open()
    runs = desk.run(), desk.run(precision="fp16s")
    desk.menu("CSV Table", desk.folder / "profile")
    with (desk.folder / "profile.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == sum(len(run.steps) for run in runs)
    convs = [row for row in rows if row["layer"] == "conv" and row["kind"] == Kind.LAYER]
    assert [(row["run"], row["precision"]) for row in convs] == [("1", "fp32"), ("2", "fp16s")]
    assert all(float(row["time_ms"]) > 0 for row in convs)


SOFTPLUS = (
    "Input data 0 1 data 0=8 1=8 2=4",
    "Clip unit 1 1 data unit 0=-1.0 1=1.0",
    "BinaryOp softplus_beta 1 1 unit beta 0=2 1=1 2=20.0",
    "UnaryOp softplus_exp 1 1 beta exp 0=7",
    "UnaryOp softplus_log 1 1 exp out 0=27",
)


def shorten_the_sample(desk):
    """A software driver takes long over each layer's shaders. tests/tasks cures the whole sample on Vulkan."""
    work, short = desk.state.work, Spec(str(desk.write(*SOFTPLUS, name="overflow.param")))

    def instead(title, task, *arguments, done, **options):
        work(title, task, *arguments, done=(lambda _: done(short)) if task is tasks.sample else done, **options)

    desk.state.work = instead


@pytest.mark.parametrize("engine", ["vulkan", "cpu"])
def test_from_nan_to_a_cured_model_in_three_clicks(desk, monkeypatch, replay, engine):
    if engine == "cpu":
        monkeypatch.setattr(opening, "sample_configs", lambda _: sample_configs(()))
    elif not desk.has_vulkan():
        pytest.skip("no Vulkan driver")
    else:
        shorten_the_sample(desk)
    desk.click(desk.window.start.samples["overflow"])
    assert desk.session.config.engine == engine
    assert desk.bench.headline.values["Output error"].text() == "∞"
    assert not desk.state.unsaved

    desk.click("Fix with masks")
    assert desk.state.current.run.output_error < 0.02
    assert desk.state.comparison.compared.run.output_error == float("inf")
    masked = {layer.name: layer.mask for layer in desk.state.model.layers if layer.mask}
    assert (set(masked), desk.state.layer.name) == ({"softplus_exp", "softplus_log"}, "softplus_exp")
    assert ("inserted 1 neutral fp32 layer" in desk.notice("masks")) == (engine == "cpu")

    desk.will_choose(desk.folder / "cured.param")
    desk.click("Save masked model…")
    assert {x.name: x.mask for x in layerscope.load(desk.folder / "cured.param").layers if x.mask} == masked
    replay(Spec(str(desk.folder / "cured.param")), desk.state.current.run.config, 0.02)

    desk.session.run()
    desk.settle()
    assert desk.state.current.run.output_error < 0.02
    desk.session.undo_changes() if engine == "cpu" else desk.session.clear_masks()
    desk.settle()
    assert (desk.state.model.name, any(layer.mask for layer in desk.state.model.layers)) == ("overflow.param", False)


def test_a_finding_leads_to_its_layer(desk, monkeypatch):
    monkeypatch.setattr(opening, "sample_configs", lambda _: sample_configs(()))
    desk.click(desk.window.start.samples["overflow"])
    desk.click(desk.bench.findings.cards[0])
    assert desk.state.layer.name == "softplus_exp"


def test_a_samples_options_do_not_carry_over_to_the_next_model(desk, monkeypatch):
    monkeypatch.setattr(opening, "sample_configs", lambda _: sample_configs(()))
    desk.open()
    desk.choose(pack="4")
    desk.menu(SAMPLES["overflow"].title)
    assert desk.toolbar.boxes["precision"].currentText().startswith("fp16")
    desk.open()
    assert desk.run().config == desk.session.settings.config == "cpu,pack=4"


def test_a_mask_set_by_hand_changes_the_next_run_and_can_be_cleared(desk):
    desk.open()
    desk.select("conv")
    desk.bench.inspector.preset_actions[1].trigger()
    desk.settle()
    desk.bench.inspector.bit_actions[2].trigger()
    desk.settle()
    assert desk.bench.inspector.mask_button.text() == "Mask 3"
    desk.run(precision="fp16s")
    steps = desk.state.comparison.current_steps
    assert (steps[1].precision, steps[4].precision) == ("fp32", "fp16s")
    desk.click("Clear masks")
    assert (desk.state.layer.mask, desk.notice("masks")) == (0, None)


def test_a_run_has_the_masks_that_were_set_while_the_worker_was_busy(desk):
    desk.open()
    desk.session.set_masks({1: 3})
    desk.session.set_masks({4: 3})
    assert desk.run().subject.masks == ((1, 3), (4, 3))


def test_a_minimal_case_holds_the_chosen_layers(desk):
    desk.open()
    desk.run(precision="fp16s")
    desk.select("conv")
    dialog = desk.window.documents.export_case()
    dialog.last.setValue(2)
    desk.will_choose(desk.folder / "case.param")
    desk.click("Export…", dialog)
    assert [layer.type for layer in layerscope.load(desk.folder / "case.param").layers][1:] == ["Convolution", "ReLU"]
    assert desk.notice("error") is None
    assert "case.param" in desk.notice("case")
