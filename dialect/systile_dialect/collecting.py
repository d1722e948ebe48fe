"""Two ways to collect items that the standard library lacks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_T = TypeVar("_T")
_Key = TypeVar("_Key")


def reachable(starts: Iterable[_T], neighbours: Callable[[_T], Iterable[_T]]) -> Iterator[_T]:
    """Yields the starts and all that they lead to, each once, the nearest first."""
    pending, seen = list(starts), set[_T]()
    for item in pending:
        if item not in seen:
            seen.add(item)
            yield item
            pending += neighbours(item)


def grouped(items: Iterable[_T], key: Callable[[_T], _Key]) -> dict[_Key, list[_T]]:
    """The items that have each key, in their order. A key that none has gives an empty list."""
    groups: dict[_Key, list[_T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
