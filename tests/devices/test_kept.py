"""A device keeps the baseline's blobs from one toggle to the next, and sends its own ahead."""

from concurrent.futures import ThreadPoolExecutor

import asking
import numpy as np
import pytest
from graphs import conv, layer_rows, noise
from troubled import saved_model

from layerscope.engine.runners.ncnn import kept, link
from layerscope.engine.runners.ncnn.protocol import Code
from layerscope.engine.study import profiler
from layerscope.engine.support.prefetch import prefetched

BLOB_BYTES, LAYERS = 4 * 16 * 16 * 16, 12


@pytest.fixture
def chain(tmp_path):
    lines = [conv(f"c{n + 1}", f"c{n}", 16, 16, kernel=1) for n in range(LAYERS)]
    return saved_model(tmp_path, noise((16, 16, 16)), "ReLU c0 x>c0", *lines)


@pytest.fixture
def toggle(on, chain, monkeypatch, brief_timing):
    """Profiles the chain. Returns how many blobs went to the device, and each layer's own error."""
    sizes, ask = [], link.Link.ask

    def counting(self, code, numbers=(), *parts, **options):
        if code is Code.RUN:
            sizes.extend(map(len, parts))
        return ask(self, code, numbers, *parts, **options)

    def profile(settings):
        sizes.clear()
        run = asking.profile(chain, f"ncnn,threads=1,on={on},{settings}", "reference", runs=1)
        return sizes.count(BLOB_BYTES), [row.local_rel_error for row in layer_rows(run).values()]

    link.disconnect()
    monkeypatch.setattr(link.Link, "ask", counting)
    monkeypatch.setattr(profiler, "_MOST_KEPT_ROWS", 0)  # or toggling back would need no walk at all
    return profile


def test_a_second_toggle_sends_no_layers_input_again(toggle):
    first, errors = toggle("pack=auto")
    assert max(errors) < 1e-5
    assert toggle("pack=1")[0] == first - LAYERS - 1
    assert toggle("pack=auto") == (first - LAYERS - 1, errors)


def test_a_model_that_does_not_fit_keeps_the_part_that_does(toggle, monkeypatch):
    monkeypatch.setattr(kept, "MOST_BYTES", 5 * BLOB_BYTES)
    first, errors = toggle("pack=auto")
    assert [toggle("pack=auto") for _ in range(2)] == [(first - 5, errors)] * 2


def test_another_input_takes_the_place_of_what_is_no_longer_used(toggle, chain, monkeypatch):
    monkeypatch.setattr(kept, "MOST_BYTES", (LAYERS + 1) * BLOB_BYTES)
    first, _ = toggle("pack=auto")
    np.save(chain.inputs[0].file, noise((16, 16, 16), seed=1))
    sent, errors = zip(*(toggle("pack=auto") for _ in range(3)), strict=True)
    assert sent == (first, first, first - LAYERS - 1)
    assert max(map(max, errors)) < 1e-5


def test_prefetching_keeps_the_order_passes_errors_on_and_closes_its_source():
    closed = []

    def numbers():
        try:
            yield from (1, 2)
            raise ValueError("third")
        finally:
            closed.append(True)

    with ThreadPoolExecutor(1) as executor:
        whole, left = prefetched(numbers(), executor), prefetched(numbers(), executor)
        assert [next(whole), next(whole), next(left)] == [1, 2, 1]
        with pytest.raises(ValueError, match="third"):
            next(whole)
        left.close()
    assert closed == [True, True]
