from itertools import islice

from systile_dialect.collecting import grouped, reachable


def test_each_item_is_reached_once_and_the_nearest_first():
    edges = {"a": "bc", "b": "da", "c": "d", "d": "", "e": "a"}
    assert "".join(reachable("aa", edges.get)) == "abcd"


def test_a_search_goes_no_further_than_it_is_read():
    assert list(islice(reachable([0], lambda n: [n + 1]), 3)) == [0, 1, 2]


def test_groups_keep_the_order_of_their_items():
    groups = grouped(["bb", "a", "cc"], len)
    assert list(groups.items()) == [(2, ["bb", "cc"]), (1, ["a"])]
    assert groups[3] == []
