import subprocess
import sys
from dataclasses import replace

from layerscope.engine.results.comparison import Comparison, Entry
from layerscope.engine.results.run import Kind, LayerInfo, ModelInfo, Run, Step


def entry(number, path, *lines):
    """A run of a chain of `type name output`, in which layer n takes `10 × number + n` ms."""
    rows = [line.split() for line in lines]
    layers = tuple(LayerInfo(n, kind, name, (), (blob,)) for n, (kind, name, blob) in enumerate(rows))
    steps = [Step(kind=Kind.LAYER, layer_index=x.index, time_ms=10 * number + x.index) for x in layers]
    steps.append(Step(kind=Kind.DOWNLOAD, layer_index=len(layers) - 1, time_ms=99))
    info = ModelInfo(path, path, None, layers, {}, (), ())
    return Entry(number, Run(model=path, config="cpu", device="", info=info, steps=tuple(steps)))


ORIGINAL = entry(1, "a.param", "Input in x", "Convolution conv c", "ReLU relu r", "Softmax prob p")
MERGED = entry(2, "b.param", "Input in x", "Convolution conv r", "Softmax renamed p")
STRANGER = entry(3, "c.param", "Input in tokens", "Embed embed e", "LSTM lstm h")
ALL = Comparison(ORIGINAL.run.info, (ORIGINAL, MERGED, STRANGER))


def times(comparison):
    return [{layer: step.time_ms for layer, step in comparison.steps(x).items()} for x in comparison.entries]


def test_three_runs_of_three_models_are_matched_by_name_and_then_by_blob():
    assert times(ALL) == [{0: 10, 1: 11, 2: 12, 3: 13}, {0: 20, 1: 21, 3: 22}, {0: 30}]
    assert ALL.layer_indices(MERGED) == {0: 0, 1: 1, 2: 3}
    assert (ALL.current, ALL.compared, ALL.title) == (ORIGINAL, MERGED, "#1 vs #2, #3")
    assert [ALL.is_related(x) for x in ALL.entries] == [True, True, False]


def test_matches_are_kept_until_the_graph_changes():
    matched = ALL.steps(MERGED)
    assert ALL.with_model(replace(ORIGINAL.run.info, name="masked")).with_entries([MERGED]).current_steps is matched
    assert times(ALL.with_model(MERGED.run.info)) == [{0: 10, 1: 11, 2: 13}, {0: 20, 1: 21, 2: 22}, {0: 30}]


def test_one_run_or_none():
    alone, empty = ALL.with_entries([MERGED]), Comparison()
    assert (alone.title, alone.compared, alone.compared_steps) == ("#2", None, {})
    assert (empty.title, empty.current, empty.current_steps) == ("", None, {})


def test_it_needs_no_qt():
    code = "import sys, layerscope.engine.results.comparison; sys.exit('PySide6' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_errors_against_another_baseline_are_left_out_whether_or_not_the_run_is_compared():
    def against(number, baseline):
        steps = tuple(replace(step, rel_error=0.5) for step in ORIGINAL.run.steps)
        return Entry(number, replace(ORIGINAL.run, steps=steps, baseline=baseline))

    current, alike, other = against(1, "reference"), against(2, "reference"), against(3, "original.onnx")
    for entries in ((current,), (current, alike, other)):
        comparison = Comparison(current.run.info, entries)
        assert [comparison.steps(x)[1].rel_error for x in (current, alike, other)] == [0.5, 0.5, None]
