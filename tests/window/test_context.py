"""A language model's caches, mask and tables are set by one length."""

import pytest

import layerscope

DECODER = (
    *("Input x 0 1 x", "Input m 0 1 mask", "Input kv 0 2 k v", "RMSNorm n 1 1 x a 0=16"),
    *("Reshape heads 1 1 a b 0=8 1=-1 2=2", "Split s 1 3 b c0 c1 c2", "SDPA att 6 3 c0 c1 c2 mask k v y k2 v2 5=1 7=1"),
)


def choose(desk, length, phase):
    dialog = desk.window.documents.choose_input()
    dialog.context.length.setValue(length)
    dialog.context.phase.setCurrentText(phase)
    dialog.context.phase.activated.emit(dialog.context.phase.currentIndex())
    return dialog


def test_one_length_gives_all_shapes_and_the_result_is_in_tokens_a_second(desk):
    desk.open(desk.write(*DECODER))
    dialog = choose(desk, 40, "Decoding")
    dialog.apply(run=True)  # before the worker has found the shapes
    desk.settle()
    assert [dialog.inputs.item(row).text() for row in range(3)] == ["x: 1x16", "mask: 1x41", "2 caches: 2x40x8"]
    assert "tokens/s, decoding after 40 tokens" in desk.window.workbench.headline.rate.text()

    choose(desk, 12, "Prefill").apply(run=True)
    desk.settle()
    run = desk.state.current.run
    assert [run.info.blobs[blob].shape for blob in ("x", "mask", "k")] == [(12, 16), (12, 12), (0,)]
    rate = desk.window.workbench.headline.rate.text().split()[0]
    assert float(rate.replace(",", "")) == pytest.approx(12_000 / run.total_ms, rel=0.01)
    layerscope.Report((run,)).to_json(desk.folder / "saved.json")
    assert layerscope.Report.from_json(desk.folder / "saved.json").runs[0].info.context == run.info.context


def test_a_context_that_the_graph_refuses_is_not_applied(desk):
    desk.open(desk.write(*(line.replace("1=-1", "1=1") for line in DECODER)))
    dialog = choose(desk, 12, "Prefill")
    dialog.apply()
    desk.settle()
    assert "does not allow a prefill of 12 tokens" in dialog.fault.text()
    assert not desk.state.spec.inputs
