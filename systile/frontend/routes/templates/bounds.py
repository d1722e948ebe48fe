"""How much room a template's own symbols need, given the bucket of the user's."""

import math
from collections.abc import Sequence

from systile.frontend.routes.traces import Sizes


def room_for(name: str, bucket: Sizes, seen: Sequence[Sizes]) -> int:
    """An estimate of the most that `name` can be within `bucket`, from the traces that were seen.

    One of those must lie within the bucket. A trace that exceeds the estimate gets a new one.
    """

    def fullness(sizes: Sizes) -> float:
        return math.prod(sizes[symbol] / top for symbol, top in bucket.items())

    inside = [sizes for sizes in seen if all(sizes[s] <= top for s, top in bucket.items())]
    largest, most = max(inside, key=fullness), max(sizes[name] for sizes in inside)
    if largest[name] < most:  # It does not grow with the sizes: a remainder, perhaps.
        return 2 * most + 1
    return most if fullness(largest) == 1 else math.ceil((most + 1) / fullness(largest))
