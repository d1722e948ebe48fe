import pytest

from systile_dialect.extent import parse_extents
from systile_dialect.ranges import Ranges


def ranges(*equalities, top=None):
    known = Ranges()
    for gap in parse_extents(f"[{', '.join(equalities)}]"):
        known.assume(gap)
        known.assume(-gap)
    for name in "bkmn" if top else "":
        known.narrow(name, high=top)
    return known


@pytest.mark.parametrize(
    ("equalities", "top", "pair", "is_proved"),
    [
        ([], 8, "n, 8", False),
        ([], 8, "n, m", False),
        ([], 8, "n, 4 * (n // 4)", False),
        ([], 8, "n, n // 2 + (n + 1) // 2", True),
        (["n - m", "m - k"], None, "n, k", True),
        (["n - m"], None, "n, k", False),
        (["n - 4 * (n // 4)"], None, "b * n, 4 * b * (n // 4)", True),
        (["n - 4 * (n // 4)"], 64, "n % 2, 0", True),
        (["n - 4 * (n // 4)"], 64, "n % 8, 0", False),
        (["b * n - b * m"], 8, "n, m", False),
    ],
)
def test_equality_is_proved_only_where_it_holds(equalities, top, pair, is_proved):
    assert ranges(*equalities, top=top).proves_equal(*parse_extents(f"[{pair}]")) == is_proved
