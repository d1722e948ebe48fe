"""A bounded cache of things that are slow to build."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from systile_dialect.errors import UnsupportedError

Built = TypeVar("Built")


class BuildCache(Generic[Built]):
    """Keeps the most recently used. One thread builds at a time; others can still look up."""

    def __init__(
        self, capacity: int, building: AbstractContextManager[object] | None = None
    ) -> None:
        self.capacity = capacity
        self._entries: OrderedDict[Hashable, Built] = OrderedDict()
        self._using = threading.Lock()
        self._building = building or threading.RLock()

    def _find(self, key: Hashable) -> Built | None:
        with self._using:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def values(self) -> list[Built]:
        with self._using:
            return list(self._entries.values())

    def get(self, key: Hashable, build: Callable[[], Built]) -> Built:
        if (found := self._find(key)) is not None:
            return found
        with self._building:
            if (found := self._find(key)) is None:
                found = build()
                with self._using:
                    self._entries[key] = found
                    if len(self._entries) > self.capacity:
                        self._entries.popitem(last=False)
            return found


def built_or_refused(
    cache: BuildCache[Built | UnsupportedError], key: Hashable, build: Callable[[], Built]
) -> Built:
    """Like `cache.get`, but an UnsupportedError of `build` is kept too, and raised each time."""

    def attempt() -> Built | UnsupportedError:
        try:
            return build()
        except UnsupportedError as reason:
            return reason

    if isinstance(built := cache.get(key, attempt), UnsupportedError):
        raise built.with_traceback(None)
    return built
