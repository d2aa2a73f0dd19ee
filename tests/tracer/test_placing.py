"""Reading the tracer's events, and tying them to layers. Nothing here needs a GPU."""

import random
import struct
from contextlib import suppress

import pytest

from layerscope.engine.results.run import Kind
from layerscope.engine.runners.ncnn.protocol import Act, Garbled
from layerscope.engine.runners.ncnn.tracer.clocks import Traced, why_not_credible
from layerscope.engine.runners.ncnn.tracer.events import Command, Event, What, activities, held_bytes, split_events
from layerscope.engine.runners.ncnn.tracer.placing import Surveyed, place

MS = 1_000_000
(ONE_NS,) = struct.unpack("<I", struct.pack("<f", 1))


def shader(pipeline, groups=1):
    return Command(pipeline, groups, Kind.LAYER)


def conversion(groups=1):
    return Command(-1, groups, Kind.CONVERT)


def event(what, ms, handle=0, amount=0, begin=0, end=0):
    return Event(what, ms * MS, handle, amount, begin, end)


def extraction(gpu_ms=(2, 3, 1), bits=64, start=1):
    """An upload, a layer and a download, in 20 ms of the host's."""
    ticks = [(start + MS * sum(gpu_ms[:count])) % 2**bits for count in range(4)]
    return [
        event(What.MARK, 0),
        event(What.READY, 1),
        event(What.FROM_HOST, 3),
        event(What.DISPATCH, 4, 50, 1, *ticks[0:2]),
        event(What.DISPATCH, 5, 77, 1, *ticks[1:3]),
        event(What.DISPATCH, 6, 50, 1, *ticks[2:4]),
        event(What.TO_HOST, 6),
        event(What.SUBMIT, 7),
        event(What.WAITED, 15),
        event(What.RELEASE, 19),
        event(What.CLOCK, 20, bits, ONE_NS),
        event(What.END, 20),
    ]


def test_layers_that_share_a_pipeline_are_told_apart_by_their_order():
    survey = [Surveyed(shader(1), 4), Surveyed(shader(2), 4), Surveyed(shader(1), 2)]
    assert place([shader(1), shader(2), shader(1)], survey) == ([4, 4, 2], set())


def test_a_conversion_goes_to_the_layer_that_needed_it():
    download = Command(-1, 1, Kind.DOWNLOAD)
    survey = [Surveyed(shader(1), 1), Surveyed(download, 1), Surveyed(conversion(), 2), Surveyed(shader(2), 2)]
    assert place([shader(1), conversion(), shader(2)], survey) == ([1, 2, 2], set())


def test_a_conversion_that_either_of_two_layers_may_own_is_not_guessed():
    survey = [Surveyed(shader(1), 1), Surveyed(conversion(), 1), Surveyed(conversion(), 2), Surveyed(shader(2), 2)]
    assert place([shader(1), conversion(), shader(2)], survey) == ([1, None, 2], set())


@pytest.mark.parametrize("stranger", [shader(9), shader(2, groups=5)])
def test_nothing_is_placed_after_a_dispatch_that_the_survey_lacks(stranger):
    survey = [Surveyed(shader(number), number) for number in (1, 2, 3)]
    assert place([shader(1), stranger, shader(3)], survey) == ([1, None, None], {2, 3})


def test_dispatches_beyond_the_survey_are_unplaced():
    assert place([shader(1), shader(1)], [Surveyed(shader(1), 7)]) == ([7, None], set())


@pytest.mark.parametrize(("bits", "start"), [(64, 1), (36, 2**36 - 3 * MS)])
def test_events_give_the_gpus_and_the_hosts_times_also_if_the_counter_wraps(bits, start):
    (activity,) = activities(extraction(bits=bits, start=start), {77: 1})
    assert [command.kind for command in activity.commands] == [Kind.UPLOAD, Kind.LAYER, Kind.DOWNLOAD]
    assert [command.gpu_ms for command in activity.commands] == pytest.approx([2, 3, 1])
    assert activity.commands[0].staging_ms == 2
    assert activity.recorded_ms == 4
    assert activity.waited_ms == 8
    assert activity.download_ms == 4


@pytest.mark.parametrize(
    ("gpu_ms", "reason"), [((2, 3, 1), ""), ((20, 30, 10), "do not agree"), ((0, 0, 6), "do not agree")]
)
def test_timestamps_that_cannot_be_true_are_refused(gpu_ms, reason):
    (activity,) = activities(extraction(gpu_ms), {77: 1})
    found = why_not_credible([Traced(Act.FINISH, "y", 20, activity)])
    assert reason in found
    assert bool(found) == bool(reason)


def test_memory_is_how_far_the_living_buffers_were_filled():
    used = [(1, 100), (1, 300), (1, 200), (2, 1000), (3, 50)]
    events = [event(What.USED, 0, buffer, end) for buffer, end in used]
    assert held_bytes([*events, event(What.FREED, 0, 2)]) == 350


def test_damaged_events_give_only_our_error():
    dice, whole, read = random.Random(0), [number for x in extraction() for number in x], 0
    for _ in range(2000):
        numbers = [*whole, len(whole)]
        for _ in range(dice.choice([1, 2, 8])):
            numbers[dice.randrange(len(numbers))] = dice.choice([*range(-1, 15), 2**63 - 1, -(2**63)])
        with suppress(Garbled):
            activities(split_events(numbers)[1], {77: 1})
            read += 1
    assert 0 < read < 2000
