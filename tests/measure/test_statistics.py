import numpy as np
import pytest

from layerscope.engine.measure import statistics


@pytest.mark.parametrize(
    ("values", "span", "nonfinite"),
    [
        (np.float32([2, np.nan, -7, np.inf, 0]), (-7, 2), 2),
        (np.float32([-np.inf, 3, 5]), (3, 5), 1),
        (np.float32([np.nan]), (0, 0), 1),
        (np.float32([]), (0, 0), 0),
        (np.int8([[-128, 4], [1, 2]]), (-128, 4), 0),
    ],
)
def test_only_finite_values_count(values, span, nonfinite, monkeypatch):
    monkeypatch.setattr(statistics, "_CHUNK", 2)
    assert statistics.finite_range(values) == span
    assert statistics.largest(values) == max(-span[0], span[1])
    assert statistics.count_nonfinite(values) == nonfinite
    assert [x for part in statistics.finite_chunks(values) for x in part] == values[np.isfinite(values)].tolist()
