import random
from itertools import combinations, pairwise

import pytest

from layerscope.app.views.graph.layout import Box, Wire, arrange, assign_rows, tangling_wires

CARD = Box(180, 40)


def finish(steps):
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return stop.value


def rows_of(edges, count=0):
    return finish(assign_rows(max([count, *(target + 1 for _, target in edges)]), wires_of(edges)))


def wires_of(edges):
    return [Wire(source, target, source) for source, target in edges]


def lay_out(edges, boxes=None):
    rows = rows_of(edges, len(boxes or ()))
    return finish(arrange(boxes or [CARD] * len(rows), rows, wires_of(edges)))


def line(first, last):
    return list(pairwise(range(first, last + 1)))


def test_nothing_has_an_empty_layout():
    assert lay_out([]).centres == []


def test_a_chain_is_straight_however_long():
    layout = lay_out(line(0, 3000))
    assert len({x for x, _ in layout.centres}) == 1
    assert all(len(route) == 2 for route in layout.routes)


def test_a_shortcut_bends_around_a_straight_chain():
    layout = lay_out([*line(0, 6), (0, 3), (3, 6)])
    [spine] = {x for x, _ in layout.centres}
    assert max(abs(x - spine) for x, _ in layout.routes[-1]) > CARD.width / 2


def test_equal_branches_are_symmetric_even_beside_a_third_wire():
    x = [x for x, _ in lay_out([(0, 1), (0, 2), (1, 3), (2, 3), (3, 4), (4, 5), (3, 6)]).centres]
    assert x[0] == x[3] == x[4] == (x[1] + x[2]) / 2


def test_a_late_input_waits_beside_its_consumer():
    assert rows_of([*line(1, 6), (0, 6)]) == [4, 0, 1, 2, 3, 4, 5]


def test_wires_that_need_not_cross_do_not():
    edges = [(0, 5), (0, 7), (1, 4), (1, 6), (2, 5), (2, 6), (3, 4)]
    x = [x for x, _ in lay_out(edges).centres]
    assert not any((x[a] - x[c]) * (x[b] - x[d]) < 0 for (a, b), (c, d) in combinations(edges, 2))


def test_wires_of_one_bundle_share_a_lane():
    *_, short, long = lay_out([*line(0, 8), (0, 4), (0, 8)]).routes
    assert short[:2] == long[:2]


@pytest.mark.parametrize("seed", range(25))
def test_nodes_keep_apart_and_wires_avoid_them(seed):
    chance = random.Random(seed)
    boxes = [Box(chance.randint(40, 250), chance.choice([22, 40]), *chance.choices([0, 0, 70], k=2)) for _ in range(40)]
    edges = [(chance.randrange(max(n - 12, 0), n), n) for n in range(1, 40) for _ in range(chance.randint(0, 3))]
    layout = lay_out(edges, boxes)
    areas = [
        (x - box.width / 2 - box.left, y - box.height / 2, x + box.width / 2 + box.right, y + box.height / 2)
        for box, (x, y) in zip(boxes, layout.centres, strict=True)
    ]

    def overlap(a, b):
        return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]

    assert not any(overlap(a, b) for a, b in combinations(areas, 2))
    for (source, target), route in zip(edges, layout.routes, strict=True):
        assert (route[0][1], route[-1][1]) == (areas[source][3], areas[target][1])
        assert abs(route[0][0] - layout.centres[source][0]) < boxes[source].width / 2
        for (x0, y0), (x1, y1) in pairwise(route):  # a curve stays within the box of its ends
            assert y0 < y1
            assert not any(overlap((min(x0, x1), y0, max(x0, x1), y1), area) for area in areas)


def left_out(edges):
    return {edges[index] for index in finish(tangling_wires(wires_of(edges), rows_of(edges)))}


def test_a_long_fan_out_is_left_out_but_a_few_long_shortcuts_are_not():
    fan = [(0, target) for target in range(10, 100, 10)]
    assert left_out([*line(0, 100), (0, 3), *fan, (1, 99), (2, 98)]) == set(fan)


def test_a_side_input_with_a_long_fan_out_is_left_out_altogether():
    fan = [(0, target) for target in range(6, 101, 10)]
    assert left_out([*line(1, 101), *fan]) == set(fan)


def test_a_very_wide_fan_keeps_only_some_of_its_wires():
    assert left_out([(0, n) for n in range(1, 101)]) == {(0, n) for n in range(33, 101)}


def test_of_a_crowd_of_long_wires_the_shortest_stay():
    nested = [(n, 200 - n) for n in range(60)]
    assert left_out([*line(0, 200), *nested]) == set(nested[:-14])
