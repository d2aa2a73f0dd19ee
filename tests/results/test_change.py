from types import SimpleNamespace

import numpy as np
import pytest

from layerscope.engine.results.change import change_between, pace_of, time_change


def noisy_run(dice, work=1.0, busy=1.0):
    """Jitter, interruptions and a drift that the yardstick misses, on a machine that is `busy` times slower."""

    def times(count):
        return busy * dice.lognormal(0, 0.02, count) * np.where(dice.random(count) < 0.1, dice.uniform(1, 4, count), 1)

    samples_ms = list(work * dice.lognormal(0, 0.03) * times(30))
    return SimpleNamespace(emulated=False, busy=False, samples_ms=samples_ms, pace=pace_of(list(times(12))))


def test_a_configuration_against_itself_shows_no_clear_change_even_if_the_machine_slows():
    dice = np.random.default_rng(0)
    trials = [change_between(*(noisy_run(dice, busy=dice.choice([1, 1.5])) for _ in range(2))) for _ in range(400)]
    assert sum(change.text == "no clear change" for change in trials) >= 380


@pytest.mark.parametrize("work", [1.3, 0.7])
def test_a_real_change_of_30_percent_shows(work):
    dice = np.random.default_rng(1)
    assert sum(change_between(noisy_run(dice), noisy_run(dice, work)).clear for _ in range(400)) >= 380


@pytest.mark.parametrize(
    ("after", "text"),
    [
        ([13] * 5, "30% more time"),
        ([7] * 5, "30% less time"),
        ([4] * 5, "2.5× as fast"),
        ([30] * 5, "3.0× as long"),
        ([10.5] * 5, "no clear change"),
        ([8, 9, 14, 20, 30], "no clear change"),
        ([20, 20], "no clear change"),
        ([0] * 5, "no clear change"),
        ([], "no clear change"),
    ],
)
def test_wording(after, text):
    assert time_change([10] * 5, after).text == text
