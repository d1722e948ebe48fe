"""Proves facts about an op's extents, from the requirements and the bucket of its function."""

from collections.abc import Sequence
from functools import lru_cache

from jaxlib.mlir import ir

from systile_dialect.extent import Extent
from systile_dialect.ranges import Ranges
from systile_dialect.signature import Requirement, bucket_of, ranges_within, requirements_of
from systile_dialect.traversal import enclosing_function


@lru_cache(maxsize=8)
def _remembered(requirements: tuple[Requirement, ...], *bucket: tuple[str, int]) -> Ranges:
    return ranges_within(requirements, dict(bucket))


def _ranges_at(op: ir.Operation) -> Ranges:
    function = enclosing_function(op)
    return _remembered(requirements_of(function), *bucket_of(function).items())


def are_equal(op: ir.Operation, left: Sequence[Extent], right: Sequence[Extent]) -> bool:
    """Whether two shapes are equal in every call that the function of `op` accepts."""
    if left == right:
        return True
    if len(left) != len(right):
        return False
    pairs = zip(left, right, strict=True)
    return all(a == b or _ranges_at(op).proves_equal(a, b) for a, b in pairs)


def is_at_most(op: ir.Operation, small: Extent, large: Extent) -> bool:
    """Whether `small <= large` in every call that the function of `op` accepts."""
    room = large - small
    return room >= 0 if isinstance(room, int) else _ranges_at(op).proves_non_negative(room)
