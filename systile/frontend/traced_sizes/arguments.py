"""The arguments of a call of `systile.vmap`: which are mapped, and which axes are ragged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import jax
import numpy as np

from systile.frontend.routes import libraries
from systile.frontend.routes.calls import Dynamic, Invocation
from systile.frontend.routes.sizes import Specs
from systile.frontend.traced_sizes.batches import is_ragged, is_whole
from systile.frontend.traced_sizes.lengths import Lengths
from systile.frontend.traced_sizes.looping import first_row
from systile.frontend.traced_sizes.ragged import Ragged
from systile_dialect import extent as ex
from systile_dialect.errors import InputError

CLOSED_OVER = "_closed_over"
"""The keyword under which a call takes what the function closes over."""


class RowArguments:
    """Applies the options `in_axes` and `dynamic` to the arguments of each call."""

    def __init__(self, in_axes: Any, dynamic: Dynamic | None) -> None:
        self._in_axes, self._dynamic = in_axes, dynamic

    def prepared(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Invocation:
        """The call with arrays and batches alone as leaves, and the rows along their first axes."""
        args = jax.tree.map(libraries.with_static_parts, args, is_leaf=is_whole)
        return self._as_specified(
            self._with_rows_first(Invocation.of(args, kwargs, is_leaf=is_ragged))
        )

    def _axes(self, call: Invocation) -> list[int | None]:
        given, count = self._in_axes, len(call.tree.children()[0].children())
        each = list(given) if isinstance(given, tuple | list) else [given] * count
        if len(each) != count:
            raise InputError(
                f"in_axes has {len(each)} entries, but the call gives {count} arguments"
            )
        named = {name: 0 for name in call.arguments(call.leaves)[1] if name != CLOSED_OVER}
        prefixes: dict[Any, Any] = dict(enumerate(each))
        return call.by_leaf(prefixes | named, "in_axes")

    def is_mapped(self, call: Invocation) -> list[bool]:
        return [axis is not None for axis in self._axes(call)]

    def _with_rows_first(self, call: Invocation) -> Invocation:
        leaves = list(call.leaves)
        for index, (leaf, axis) in enumerate(zip(leaves, self._axes(call), strict=True)):
            if isinstance(leaf, Ragged) and axis != 0:
                raise InputError(
                    f"{call.name(index)} is a Ragged, so its in_axes must be 0, not {axis}"
                )
            if axis is None and isinstance(leaf, bool | int | str | Enum):
                leaves[index] = libraries.as_static(leaf)
            elif axis:
                leaves[index] = (np if isinstance(leaf, np.ndarray) else jax.numpy).moveaxis(
                    leaf, axis, 0
                )
        return Invocation.of(*call.arguments(leaves), is_leaf=is_ragged)

    def specs(self, call: Invocation) -> Specs:
        name = call.without_arrays().name
        if self._dynamic:
            return Specs(call.specs(self._dynamic), (), name)
        return Specs(["n, ..." if isinstance(x, Ragged) else None for x in call.leaves], (), name)

    def _as_specified(self, call: Invocation) -> Invocation:
        """With each axis ragged that the specs name, even if these rows happen to agree on it."""
        leaves, specs = list(call.leaves), self.specs(call)
        for index, leaf in enumerate(leaves if self._dynamic else ()):
            if isinstance(leaf, Ragged) and isinstance(leaf.parts()[1], Lengths) and len(leaf):
                avals = first_row([leaf], [True]) * len(leaves)
                own = [spec if i == index else None for i, spec in enumerate(specs.leaves)]
                named = tuple(ex.dynamic_axes(specs._replace(leaves=own).extents(avals)[index]))
                spans = np.ptp(leaf.lengths.reshape(len(leaf), -1), axis=0)
                varying = np.compress(spans, leaf.axes)
                if named and named != leaf.axes and set(varying.tolist()) <= set(named):
                    leaves[index] = Ragged.from_rows(leaf.to_rows(), named)
        return call._replace(leaves=leaves)
