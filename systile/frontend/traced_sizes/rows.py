"""The rows of one call of `systile.vmap`: their types, and the size of each symbol in each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from systile.frontend.routes.sizes import Specs
from systile.frontend.traced_sizes.bodies import plain_avals
from systile.frontend.traced_sizes.lengths import Columns, Lengths, LengthSource, NeedsLengths
from systile.frontend.traced_sizes.ragged import Ragged
from systile_dialect import extent as ex
from systile_dialect.errors import InputError
from systile_dialect.extent import Extent, compute, format_sizes
from systile_dialect.rows import stored_shape
from systile_dialect.signature import solve

ONE_SHAPE = "the rows of this call all have one shape"


class RowTypes:
    """Each leaf is a Ragged, an array with an entry for each row, or one that the rows share."""

    def __init__(
        self, leaves: Sequence[Any], is_mapped: Sequence[bool], name: Callable[[int], str]
    ) -> None:
        self._name = name
        parts = {i: x.parts() for i, x in enumerate(leaves) if isinstance(x, Ragged)}
        lengths = {i: n.traced() if isinstance(n, Lengths) else n for i, (_, n) in parts.items()}
        self.storage = [parts[i][0] if i in parts else x for i, x in enumerate(leaves)]
        self.ragged = [
            lengths[i].axes if i in lengths else () if m else None for i, m in enumerate(is_mapped)
        ]
        self._require_one_count({i: each.source.rows for i, each in lengths.items()})
        self.source = reduce(LengthSource.joined, (each.source for each in lengths.values()))
        self._given = {i: each.formulas for i, each in lengths.items()}
        used = ex.symbols(*(formula for each in self._given.values() for formula in each))
        self.is_known = used <= self.source.example.keys()
        """Whether the host has the lengths, at each call."""

        self._sample = self._sample_row()
        self.avals = [self._aval(index, leaf) for index, leaf in enumerate(leaves)]
        """Those of one row."""

    def _require_one_count(self, counts: dict[int, Any]) -> None:
        first = next(iter(counts))
        # On a symbolic count, `isinstance` would send a dynamic function to the exact route.
        if type(counts[first]) is int and not counts[first]:
            raise InputError(f"{self._name(first)} has no rows")
        for index, axes in enumerate(self.ragged):
            shape = () if axes is None or axes else jnp.shape(self.storage[index])
            if axes == () and not shape:
                raise InputError(f"{self._name(index)} is mapped over the rows, but is a scalar")
            if axes is not None and (count := counts.get(index, *shape[:1])) != counts[first]:
                raise InputError(
                    f"{self._name(index)} has {count} rows, but {self._name(first)} has "
                    f"{counts[first]}"
                )

    def _sample_row(self) -> dict[str, int]:
        """The lengths of a row that the function should take: the largest."""
        if not self.is_known:
            return dict(self.source.longest)
        example = self.source.example
        sizes = sum(compute(f, example, np) for each in self._given.values() for f in each)
        return self._lengths_in(int(np.argmax(sizes)))

    def _lengths_in(self, row: int) -> dict[str, int]:
        example = self.source.example
        return {name: int(each[row]) for name, each in example.items() if row < len(each)}

    def _aval(self, index: int, leaf: Any) -> Any:
        (aval,) = plain_avals([self.storage[index]])
        if index not in self._given:
            return aval if self.ragged[index] is None else aval.update(shape=aval.shape[1:])
        shape = leaf.row_shape(ex.shape_at(self._given[index], self._sample))
        return jax.core.ShapedArray(shape, aval.dtype)


class Rows(RowTypes):
    """The same, with the symbols of their specs."""

    def __init__(self, leaves: Sequence[Any], is_mapped: Sequence[bool], specs: Specs) -> None:
        super().__init__(leaves, is_mapped, specs.name)
        self.specs = self._pinned(specs)
        self.extents = self.specs.extents(self.avals)
        self.formulas = self._solved()
        """Each symbol, from the lengths."""
        if self.is_known:
            self._require_agreement()
        if not self.formulas:
            raise NeedsLengths(ONE_SHAPE)

    @property
    def stored_sizes(self) -> list[Extent | None]:
        pairs = zip(self.extents, self.ragged, strict=True)
        return [None if axes is None else stored_shape(each, axes)[0] for each, axes in pairs]

    @property
    def sizes_at(self) -> Callable[[Columns], Columns]:
        """A function from a batch's lengths to the sizes of the symbols. It holds no tracer."""
        formulas = self.formulas
        return lambda known: {s: compute(f, known, np) for s, f in formulas.items()}

    def sizes_in(self, row: int) -> dict[str, int]:
        """The size of each symbol in one row of the batch that is being traced."""
        return {s: ex.evaluate(f, self._lengths_in(row)) for s, f in self.formulas.items()}

    def _pinned(self, specs: Specs) -> Specs:
        """With a number for each symbol that some axis has which is not ragged."""
        given = zip(specs.leaves, self.ragged, strict=True)
        specs = specs._replace(leaves=[None if axes is None else spec for spec, axes in given])
        sizes: dict[str, int] = {}
        columns = zip(specs.extents(self.avals), self.avals, self.ragged, strict=True)
        for extents, aval, axes in columns:
            pairs = enumerate(zip(extents, aval.shape, strict=True))
            solve([pair for axis, pair in pairs if axis not in (axes or ())], sizes)
        return specs.fixing(sizes)

    def _equations(self) -> list[tuple[int, int, Extent, Extent]]:
        """Each ragged axis: its leaf, its number, its extent and its lengths."""
        return [
            (index, axis, self.extents[index][axis], formula)
            for index, formulas in self._given.items()
            for axis, formula in zip(self.ragged[index] or (), formulas, strict=True)
        ]

    def _solved(self) -> dict[str, Extent]:
        formulas: dict[str, Extent] = {}
        for _, _, extent, lengths in self._equations():
            if line := ex.as_line(extent):
                name, scale, offset = line
                formulas.setdefault(name, ex.floordiv(lengths - offset, scale))
        for index, _, extent, _ in self._equations():
            for name in sorted(ex.symbols(extent) - formulas.keys()):
                raise InputError(
                    f"the dynamic spec of {self._name(index)} does not tell the size of {name}: "
                    f"some ragged axis must be {name}, or a multiple of it"
                )
        return formulas

    def _gaps(self) -> list[Extent]:
        """For each ragged axis, by how much its lengths miss its spec."""
        return [ex.substitute(e, self.formulas) - lengths for _, _, e, lengths in self._equations()]

    def agree(self) -> Any:
        """For each row of traced lengths, whether they fit the specs."""
        return reduce(jnp.logical_and, (self.source.computed(gap) == 0 for gap in self._gaps()))

    def _require_agreement(self) -> None:
        """Raises unless the lengths fit the specs, which later batches must do too."""
        gaps, example = self._gaps(), self.source.example
        if self.source.assume([*gaps, *(-gap for gap in gaps)]):
            return
        for (index, axis, extent, lengths), gap in zip(self._equations(), gaps, strict=True):
            for row in np.flatnonzero(compute(gap, example, np)).tolist():
                sizes, size = self.sizes_in(row), ex.evaluate(lengths, self._lengths_in(row))
                known = format_sizes({name: sizes[name] for name in sorted(ex.symbols(extent))})
                wanted = (
                    f"{extent}, and {known} there"
                    if known
                    else f"static, and {extent} in another row"
                )
                raise InputError(
                    f"row {row} of {self._name(index)} has the size {size} "
                    f"along axis {axis}, but that is {wanted}: `dynamic` says which axes are "
                    "ragged, and which have the same length"
                )
