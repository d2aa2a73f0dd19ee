import signal

import pytest

from layerscope.engine.support import signals


@pytest.fixture
def events():
    seen = []
    before = signal.signal(signal.SIGINT, lambda *_: seen.append("handled"))
    yield seen
    signal.signal(signal.SIGINT, before)


def test_without_a_mask_a_signal_still_waits_for_the_outermost_block(events):
    with signals._stops_noted():
        with signals._stops_noted():
            signal.raise_signal(signal.SIGINT)
        events.append("ended")
    assert events == ["ended", "handled"]


@pytest.mark.parametrize("held", [signals.stops_held, signals._stops_noted])
def test_a_handler_that_the_block_sets_gets_the_signal_and_stays(events, held):
    with held():
        signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGINT, lambda *_: events.append("new"))
    signal.raise_signal(signal.SIGINT)
    assert events == ["new", "new"]
