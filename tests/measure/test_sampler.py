"""When sampling stops, and when its times count as those of a busy machine."""

import pytest
from scripted import Scripted

from layerscope.engine.measure import crowding, sampler, warming
from layerscope.engine.measure.sampler import sample


@pytest.fixture(autouse=True)
def without_waiting(monkeypatch):
    monkeypatch.delenv(crowding.ASSUME_QUIET)
    monkeypatch.setattr(crowding, "_LEAST_WATCH_S", 0)
    monkeypatch.setattr(warming, "_WARM_UP_MS", 0)
    monkeypatch.setattr(sampler, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(sampler, "_YARDSTICK_MS", 0)
    monkeypatch.setattr(sampler, "_MOST_REPEATED_SECONDS", float("inf"))


def test_a_steady_runner_stops_early_and_an_unsteady_one_goes_on():
    steady, unsteady = sample([Scripted([1, 1.01, 1.02]), Scripted([1, 1.5, 2])], {}, per_step=True)
    assert len(steady.totals_ms) == 8
    assert len(unsteady.totals_ms) == 50


def test_a_runner_with_fewer_runs_than_rounds_gets_all_of_them():
    assert [len(x.samples_ms) for x in sample([Scripted([1]), Scripted([150])], {})] == [8, 3]


def test_a_glance_at_the_steps_makes_no_run_without_clocks_but_the_first():
    runner = Scripted([1])
    assert len(sampler.glance(runner, {}, per_step=True).steps_ms) == sampler.GLANCE_RUNS
    assert runner.clocked == [False, True, *[True] * sampler.GLANCE_RUNS]


def test_a_few_interrupted_runs_do_not_prolong_it():
    (timing,) = sample([Scripted([1] * 6 + [9])], {})
    assert len(timing.samples_ms) == 8


def test_the_runs_that_are_asked_for_are_all_made():
    assert [len(x.samples_ms) for x in sample([Scripted([1]), Scripted([900])], {}, runs=20)] == [20, 20]


def test_slow_runners_are_timed_in_five_inferences_each():
    runners = [Scripted([900]), Scripted([300])]
    sample(runners, {}, per_step=True)
    assert [runner.clocked for runner in runners] == [[False, False, True, True, True]] * 2


@pytest.mark.parametrize(("time_ms", "inferences"), [(900, 4), (9000, 3)])
def test_totals_of_a_slow_runner_waste_no_more_than_its_first_run(time_ms, inferences):
    runner = Scripted([time_ms])
    (timing,) = sample([runner], {})
    assert len(timing.samples_ms) == 3
    assert len(runner.clocked) == inferences


def test_a_first_run_that_only_compiled_is_no_sample():
    (timing,) = sample([Scripted([1])], {}, first_ms=[9000])
    assert timing.samples_ms == [1] * 8


@pytest.mark.parametrize(
    ("threads", "cores", "others", "busy"),
    [
        (2, 2, 0, False),
        (2, 2, 0.2, False),
        (2, 2, 0.7, True),
        (8, 2, 0, False),  # too many threads are the user's own choice
        (4, 8, 4, False),
        (4, 8, 6, True),
        (16, 16, 1, False),
    ],
)
def test_a_run_is_busy_if_other_programs_took_cores_that_it_needed(threads, cores, others, busy):
    (timing,) = sample([Scripted([1], [others], threads, cores)], {})
    assert timing.busy is busy


def test_a_brief_disturbance_is_measured_again():
    (timing,) = sample([Scripted([1], [3, 0], threads=4)], {})
    assert not timing.busy


def test_the_agent_of_one_runner_is_no_other_program_to_the_next():
    ours, agent = Scripted([1], [2], threads=2, cores=2), Scripted([1], [2], threads=2, cores=2, process=2)
    assert not any(timing.busy for timing in sample([ours, agent], {}))


def test_times_without_their_waits_are_not_busy():
    corrected, threaded = Scripted([1], [4]), Scripted([1], [4], threads=2)
    corrected.leaves_out_waits = True
    assert [timing.busy for timing in sample([corrected, threaded], {})] == [False, True]


@pytest.mark.parametrize(("times_ms", "busy"), [([1], False), ([1, 2, 4], True)])
def test_a_gpu_is_busy_only_if_its_times_show_it(times_ms, busy):
    (timing,) = sample([Scripted(times_ms, [4], engine="vulkan")], {})
    assert timing.busy is busy


def test_a_machine_without_counters_is_taken_for_quiet():
    runner = Scripted([1], [4], threads=4)
    runner.usage = lambda: None
    assert not sample([runner], {})[0].busy


@pytest.mark.parametrize(("awake", "notes"), [(True, 0), (False, 1)])
def test_only_a_gpu_that_may_be_asleep_gets_the_long_warm_up(monkeypatch, awake, notes):
    runner, noted = Scripted([10], engine="vulkan"), []
    runner.is_awake, runner.note_awake = lambda: awake, lambda: noted.append(True)
    monkeypatch.setattr(warming, "_WARM_UP_MS", 100)
    monkeypatch.setattr(warming, "perf_counter", lambda: len(runner.clocked) / 100)
    warming.warm_up([runner], {}, False, 1)
    assert len(runner.clocked) == pytest.approx(3 if awake else 50, abs=1)
    assert len(noted) == notes
