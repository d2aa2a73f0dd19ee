from dataclasses import replace

import numpy as np
import pytest
from graphs import conv, noise
from troubled import FP32_TAG, need, open_model, saved_model

import layerscope
from layerscope.engine.model.rewrite import with_weights


@pytest.fixture
def model(tmp_path):
    lines = conv("a", "x", 2, 2, kernel=1), "Noop b a>b", "AbsVal c b>c"
    weights = [FP32_TAG, np.eye(2, dtype=np.float32), np.zeros(2, np.float32)]
    return open_model(saved_model(tmp_path, noise((2, 3, 3)), *lines, weights=weights))


@pytest.mark.parametrize("config", ["reference", "cpu", "ncnn"])
def test_a_changed_weight_reaches_every_engine(model, config):
    need(config)
    tripled, _ = model.rewritten({1: [with_weights(model.layers[1], {"weight": 3 * np.eye(2)})]})
    x = noise((2, 3, 3))
    for changed, gain in ((tripled, 3), (model, 1)):
        np.testing.assert_allclose(layerscope.prepare(changed, config).run({"x": x})["c"], gain * abs(x), rtol=1e-6)


def test_only_a_change_of_masks_keeps_the_files(model):
    masked, places = model.rewritten({1: [model.layers[1].with_mask(3)]})
    assert (masked.source, masked.weights_path, places[3]) == (model.source, model.weights_path, range(3, 4))
    shorter, places = model.rewritten({2: [], 3: [replace(model.layers[3], inputs=("a",))]})
    assert (shorter.source, shorter.weights_path) == (b"", None)
    assert [list(place) for place in places.values()] == [[0], [1], [], [2]]
    assert [layer.index for layer in shorter.layers] == [0, 1, 2]
