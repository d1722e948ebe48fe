"""What a program works out about its rows: where each starts, and in which order to take them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.builder import apply
from systile_dialect.extent import Extent, symbol
from systile_dialect.lattice_type import logical_type
from systile_dialect.ranges import Ranges
from systile_passes.logical import (
    INDEX,
    converted,
    index_constant,
    iota,
    reshaped,
    sorted_by,
    spread,
    summed,
    window_of,
    write_combiner,
)
from systile_passes.sizes import Formulas


class RowIndex:
    """Vectors with an entry for each row that the bucket has room for."""

    def __init__(
        self, count: ir.Value, lengths: Mapping[str, ir.Value], room: int, ranges: Ranges
    ) -> None:
        self.count, self.lengths, self._vector = count, lengths, logical_type([room], INDEX)
        self._formulas = Formulas(lengths, self._vector, ranges)
        self._numbers = iota([room])
        self._is_real = builder.compare(self._numbers, "LT", spread(count, [room]))
        self._starts: dict[Extent, ir.Value] = {}

    def _of_real_rows(self, values: ir.Value, other: int) -> ir.Value:
        return apply("select", self._is_real, values, self._formulas.of(other))

    def sizes(self, extent: Extent) -> ir.Value:
        return self._of_real_rows(self._formulas.of(extent), 0)

    def total(self, extent: Extent) -> ir.Value:
        return summed(self.sizes(extent))

    def starts(self, extent: Extent) -> ir.Value:
        """Where each row starts along an axis on which they lie end to end."""
        if extent not in self._starts:
            sizes, (room,) = self.sizes(extent), self._vector.shape
            operands = [sizes, index_constant(0)]
            window = {"window_dimensions": [room], "padding": np.array([[room - 1, 0]], np.int64)}
            ends = builder.create_op("reduce_window", [self._vector], operands, 1, **window)
            write_combiner(ends, partial(apply, "add"))
            self._starts[extent] = apply("subtract", ends.result, sizes)
        return self._starts[extent]

    def by_level(self, levels: Sequence[Mapping[str, int]]) -> tuple[ir.Value, list[ir.Value]]:
        """The rows, sorted by the first level that holds them, and where each level's rows end."""
        of, ranks = self._formulas.of, self._formulas.of(0)
        for level in levels[:-1]:
            tests = (builder.compare(of(symbol(s)), "GT", of(most)) for s, most in level.items())
            is_beyond = reduce(partial(apply, "or"), tests)
            ranks = apply("add", ranks, converted(is_beyond, INDEX))
        ranks = self._of_real_rows(ranks, len(levels))
        within = (builder.compare(ranks, "LE", of(rank)) for rank in range(len(levels)))
        ends = [summed(converted(each, INDEX)) for each in within]
        return sorted_by(ranks, self._numbers), ends


def entry(vector: ir.Value, place: ir.Value) -> ir.Value:
    return reshaped(window_of(vector, 0, place, 1), ())
