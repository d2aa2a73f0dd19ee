import pytest

from layerscope.engine.improve.quantizer.ranking import MOST_TRIALS, rank_layers


@pytest.mark.parametrize("count", [10, MOST_TRIALS, MOST_TRIALS + 1, 1000])
def test_the_worst_layers_come_first_in_a_bounded_number_of_trials(count):
    damages, trials = dict.fromkeys(range(count), 0.001) | {3: 0.5, count - 2: 0.2}, []

    def damage_of(layers):
        trials.append(layers)
        return sum(damages[index] ** 2 for index in layers) ** 0.5

    order = rank_layers(dict.fromkeys(damages, 1.0), damage_of)
    assert order[:2] == [3, count - 2]
    assert sorted(order) == list(damages)
    assert len(trials) <= min(count, MOST_TRIALS)


def test_of_two_layers_that_do_like_damage_the_cheaper_comes_first():
    assert rank_layers({0: 9.0, 1: 2.0}, lambda _: 0.1) == [1, 0]
