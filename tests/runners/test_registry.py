import numpy as np
import pytest
from graphs import conv, graph, layer_rows, noise, source

import layerscope
from layerscope.engine.config import ENGINES, Config, Traits
from layerscope.engine.ir.backend import Device
from layerscope.engine.ir.stored import plain
from layerscope.engine.measure.comparator import compare
from layerscope.engine.model.evaluate import evaluate
from layerscope.engine.results.run import Kind, Step
from layerscope.engine.runners.registry import Engine, prepare, register
from layerscope.engine.runners.runner import Runner


class Toy(Engine, Runner):
    """An engine, and its own runner, whose ReLU is 10% too large."""

    traits = Traits("toy", "wrong on purpose")
    device = Device("toy", 0, "a toy")

    def devices(self):
        return [self.device]

    def prepare(self, request, progress):
        self.model, self.layers, self.blobs = request.model, request.model.layers, request.model.outputs
        self.steps = [Step(kind=Kind.LAYER, layer_index=x.index, layer=x.name, type=x.type) for x in self.layers]
        return self

    def alone(self, layer, given):
        arrays = [given[blob] for blob in self.needs(layer)]
        outputs = arrays if layer.type == "Input" else evaluate(self.model, layer, arrays)
        return {layer.outputs[0]: outputs[0] * (1.1 if layer.type == "ReLU" else 1)}

    def stream(self, inputs):
        values = dict(inputs)
        for layer in self.layers:
            values |= (outputs := self.alone(layer, values))
            yield layer, outputs

    def run(self, inputs, times_ms=None):
        return list(self.stream(inputs))[-1][1]

    def close(self):
        pass


@pytest.fixture
def model(tmp_path):
    return graph(tmp_path, source((3, 6, 6)), conv("a", "x", 3, 8), "ReLU b a>b", "AbsVal c b>c")


def test_a_new_engine_is_one_class_and_one_line(model, request):
    request.addfinalizer(lambda: ENGINES.pop("toy"))
    register(Toy())
    (run,) = layerscope.profile(model, None, "toy", baseline="cpu", runs=1).runs
    own = {name: round(row.local_rel_error, 3) for name, row in layer_rows(run).items()}
    assert (run.device, round(run.output_error, 3), own) == ("a toy", 0.1, {"x": 0, "a": 0, "b": 0.1, "c": 0})
    assert (run.findings[0].topic, run.findings[0].layer_index) == ("diverges", 2)


def test_blobs_are_compared_under_a_map_whatever_their_order(tmp_path):
    ours = graph(tmp_path, source((4, 3, 3)), "TanH a x>a", "ReLU b x>b", "BinaryOp c a,b>c 0=0")
    theirs = graph(tmp_path, source((4, 3, 3)), "ReLU q x>q", "TanH p x>p", "BinaryOp r p,q>r 0=2")
    runners, visits = [prepare(model, Config(), {}) for model in (ours, theirs)], []
    inputs = {"x": noise((4, 3, 3))}
    names = {"x": "", "p": "a", "q": "b", "r": "c"}
    stream = (([names[x.name]], {names[x.name]: blobs[x.name]}) for x, blobs in runners[1].stream(inputs))
    compare(runners[0], stream, inputs, [visits.append], {"a", "b", "c"})
    assert [list(visit.expected) for visit in visits] == [[], ["a"], ["b"], ["c"]]
    assert [np.allclose(*map(plain, (*v.outputs.values(), *v.expected.values()))) for v in visits[1:]] == [
        True,
        True,
        False,
    ]
    assert [list(visit.alone) for visit in visits] == [[], [], [], ["c"]]
