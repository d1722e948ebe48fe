"""Sorts things into classes, given pairs that belong together."""

from collections.abc import Hashable
from typing import Generic, TypeVar

_T = TypeVar("_T", bound=Hashable)


class Partition(Generic[_T]):
    """A union-find. Whatever was never joined is in a class of its own."""

    def __init__(self) -> None:
        self._parents: dict[_T, _T] = {}

    def root(self, item: _T) -> _T:
        """The one item that stands for all in this item's class."""
        parents, root = self._parents, item
        while root in parents:
            root = parents[root]
        if root is not item:
            parents[item] = root
        return root

    def join(self, one: _T, other: _T) -> None:
        one, other = self.root(one), self.root(other)
        if one != other:
            self._parents[other] = one
