"""The static check of each shortcut.

It trusts nothing that planned or wrote one: it reads the guard and the two branches alone.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxlib.mlir import ir

from systile_dialect.attributes import integer, integers
from systile_dialect.constants import is_constant
from systile_dialect.errors import VerifyError
from systile_dialect.ops import violation
from systile_dialect.traversal import body, definition, producer, terminator
from systile_passes.base import Pass
from systile_passes.sparsity.axes import (
    DOT,
    axis_links,
    can_cut,
    followed,
    is_ordinary,
    links_of,
    logical,
    meaning,
    shape_of,
)
from systile_passes.sparsity.facts import Facts
from systile_passes.sparsity.guards import read_guard
from systile_passes.sparsity.known import Known
from systile_passes.sparsity.labels import Labelling, holds
from systile_passes.sparsity.marks import KEPT, shortcuts
from systile_passes.sparsity.windows import (
    Runs,
    Window,
    indices_of,
    proper,
    runs_of,
    seen_through,
    take,
)


@dataclass(frozen=True)
class VerifyDeadTiles(Pass):
    """Shows that wherever a guard holds, its sparse branch gives what its dense branch does.

    (D1) The sparse branch applies the dense branch's ops to parts of the same inputs, and puts
         the parts of each result together in order.
    (D2) Each term that a sparse sum leaves out is dead, given only the bounds that the guard tests.
    """

    NAME = "systile-verify-dead-tiles"

    def run_on_function(self, function: ir.Operation) -> None:
        wholes_of_strips(function)


def wholes_of_strips(parent: ir.Operation) -> dict[ir.Operation, ir.Operation]:
    """Verifies each shortcut, and gives the dense product that each sparse one is a strip of."""
    known, labelling = Known(), Labelling()
    wholes: dict[ir.Operation, ir.Operation] = {}
    for branch in shortcuts(parent):
        proof = _Proof(branch, known, labelling)
        results = (terminator(body(branch, n)).operands for n in (0, 1))
        for sparse, dense in zip(*results, strict=True):
            proof.match(sparse, dense, {})
        wholes |= proof.products
    return wholes


class _Proof:
    def __init__(self, branch: ir.Operation, known: Known, labelling: Labelling) -> None:
        self.branch, self.known, self.dense = branch, known, body(branch, 1)
        self.facts = Facts(known, labelling, self._is_dense, read_guard(branch.operands[0], known))
        self._shown: set[tuple[object, ...]] = set()
        self.products: dict[ir.Operation, ir.Operation] = {}

    def _is_dense(self, value: ir.Value) -> bool:
        return (op := definition(value)) is not None and op.block == self.dense

    def _differs(self, sparse: ir.Value, how: str) -> VerifyError:
        op = definition(sparse) or self.branch
        return violation(op, "D1", f"in a sparse branch {how}")

    def match(self, sparse: ir.Value, dense: ir.Value, window: Window) -> None:
        """Raises unless `sparse` is that window of `dense`."""
        sparse, dense = logical(sparse), logical(dense)
        if not (is_ordinary(sparse) and is_ordinary(dense)):
            raise self._differs(sparse, "is not a static tensor of real numbers")
        window = proper(window, shape_of(dense))
        if (key := (sparse, dense, *window.items())) in self._shown:
            return
        if (wanted := seen_through(window, shape_of(dense))) != shape_of(sparse):
            shapes = f"{list(shape_of(sparse))}, where the dense one needs {list(wanted)}"
            raise self._differs(sparse, f"has the shape {shapes}")
        if sparse != dense or window:
            self._match_definitions(sparse, dense, window)
        self._shown.add(key)

    def _match_definitions(self, sparse: ir.Value, dense: ir.Value, window: Window) -> None:
        ours, theirs = definition(sparse), definition(dense)
        name = ours and ours.name
        links = links_of(theirs) if theirs and self._is_dense(dense) else None
        is_same_op = theirs and links and name == theirs.name and can_cut(theirs, links, window)
        # Numbers are compared only where ops cannot be: a mask is slow to evaluate in full.
        if (not is_same_op or _is_folded(sparse)) and self._are_equal(sparse, dense, window):
            return
        if ours and theirs and is_same_op:
            self._match_ops(ours, theirs, window)
        elif ours and name == "stablehlo.concatenate":
            axis = integer(ours, "dimension")
            indices = indices_of(window.get(axis, ((0, shape_of(dense)[axis]),)))
            ends = np.cumsum([0, *(shape_of(part)[axis] for part in ours.operands)])
            for part, (start, stop) in zip(ours.operands, pairwise(ends), strict=True):
                self.match(part, dense, {**window, axis: runs_of(indices[start:stop])})
        elif ours and name == "stablehlo.slice" and logical(ours.operands[0]) == dense:
            spans = zip(integers(ours, "start_indices"), shape_of(sparse), strict=True)
            taken = {axis: ((start, start + n),) for axis, (start, n) in enumerate(spans)}
            if proper(taken, shape_of(dense)) != window or set(integers(ours, "strides")) != {1}:
                raise self._differs(sparse, f"takes {taken}, where the dense one needs {window}")
        else:
            raise self._differs(sparse, "is not a part of what the dense branch has in its place")

    def _are_equal(self, sparse: ir.Value, dense: ir.Value, window: Window) -> bool:
        if (ours := self.known.of(sparse)) is None or (theirs := self.known.of(dense)) is None:
            return False
        bits = f"u{ours.itemsize}"
        return ours.dtype == theirs.dtype and bool(
            (ours.view(bits) == take(theirs, window).view(bits)).all()
        )

    def _match_ops(self, ours: ir.Operation, theirs: ir.Operation, window: Window) -> None:
        if links_of(ours) is None or meaning(ours) != meaning(theirs):
            raise self._differs(ours.result, "has other attributes than in the dense one")
        if ours.name == DOT:
            self.products[ours] = theirs
        if KEPT in ours.attributes:
            summed, runs, omitted = _read_kept(ours, theirs)
            if omitted:
                self._require_dead(ours, theirs, window, summed, omitted)
            window = {**window, summed: runs}
        for a, b, link in zip(ours.operands, theirs.operands, axis_links(theirs), strict=True):
            self.match(a, b, followed(link, window))

    def _require_dead(
        self, ours: ir.Operation, theirs: ir.Operation, window: Window, summed: int, omitted: Runs
    ) -> None:
        links = axis_links(theirs)
        for live in self.facts.live_terms(theirs):
            labels = take(live.labels, followed(links[live.operand], {**window, summed: omitted}))
            if not holds(labels, live.classes).any():
                return
        spans = ", ".join(f"{start}:{stop}" for start, stop in omitted)
        message = f"leaves out the terms {spans}, but its guard does not show that they are dead"
        raise violation(ours, "D2", message)


def _read_kept(ours: ir.Operation, theirs: ir.Operation) -> tuple[int, Runs, Runs]:
    """The summed axis that a sparse sum cuts, the runs that it keeps, and those that it omits."""
    mark, link = ours.attributes[KEPT], axis_links(theirs)[0]
    number, *ends = mark if isinstance(mark, ir.DenseI64ArrayAttr) and len(mark) else [-1]
    if number >= 0 and ~number in link and ends and len(ends) % 2 == 0:
        size = shape_of(theirs.operands[0])[link[~number]]
        if all(a < b for a, b in pairwise([-1, *ends, size + 1])):
            kept = tuple(zip(ends[::2], ends[1::2], strict=True))
            return ~number, kept, runs_of(np.setdiff1d(np.arange(size), indices_of(kept)))
    raise violation(ours, "D2", f"has {KEPT} = {mark}, which is not rising runs of a summed axis")


def _is_folded(value: ir.Value) -> bool:
    op = producer(value, "stablehlo.broadcast_in_dim")
    return op is not None and is_constant(logical(op.operands[0]))
