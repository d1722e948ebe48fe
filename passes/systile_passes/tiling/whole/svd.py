"""Singular values. As for eigenvalues, the padding is zero and the vectors tell what is real.

A routine picks its method by the proportions of the matrix, and the method decides the signs of the
vectors, and whether null vectors stay clear of the padding. So the running program pads to a shape
for which the routine picks the same method as for the real matrix.
"""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial

from jaxlib.mlir import ir

from systile_dialect.attributes import kind_of
from systile_dialect.custom_calls import configuration
from systile_dialect.extent import Extent
from systile_passes.logical import INDEX
from systile_passes.tiling.whole.dense import Dense, size
from systile_passes.tiling.whole.eigenvalues import lie_in_padding
from systile_passes.tiling.whole.linear_algebra import Results, routine, with_zeros
from systile_passes.tiling.whole.storage import Case, Enlarged

# From this ratio of its sides on, LAPACK first reduces a matrix to a triangle.
_ELONGATED = {
    **dict.fromkeys(("sgesdd", "dgesdd"), Fraction(11, 6)),
    **dict.fromkeys(("cgesdd", "zgesdd"), Fraction(17, 9)),
    **dict.fromkeys(("sgesvd", "dgesvd", "cgesvd", "zgesvd"), Fraction(8, 5)),
}


class _Form:
    """How one platform's call gives its singular vectors."""

    def __init__(self, op: ir.Operation) -> None:
        options, name = configuration(op), kind_of(op).split("_")[1]
        mode = chr(options.get("mode", 0))
        self.has_vectors = bool(options.get("compute_uv", mode != "N"))
        self.elongated = _ELONGATED.get(name, Fraction(1))
        self.gives_v = name in ("gesvdj", "gesvdp")
        """And not its adjoint."""
        self.is_swapped = bool(options.get("transposed"))
        """The right vectors come first."""
        self.long_side = ("n" if self.is_swapped else "m") if "transposed" in options else None
        """The side that must be no shorter than the other."""
        left, right = "mn" if options.get("full_matrices", mode == "A") else "kk"
        u, v = f"(m,{left})", f"(n,{right})" if self.gives_v else f"({right},n)"
        if not op.results[2].type.rank:
            u = v = "()"
        vectors = f"{v},{u}" if self.is_swapped else f"{u},{v}"
        self.signature = f"(m,n)->(m,n),(k),{vectors},()"


@routine("svd", lambda op: _Form(op).signature)
def _svd(call: Enlarged) -> Results:
    form, sizes = _Form(call.op), call.sizes
    if form.long_side:
        sizes[form.long_side] = max(sizes["m"], sizes["n"])
    sizes["k"] = min(sizes["m"], sizes["n"])
    if not (form.has_vectors and call.is_padded("m", "n")):
        return with_zeros(call)  # The values descend, so the added zeros come last.
    decompose = partial(_decompose, call, form)
    if form.long_side:
        return decompose(call.operand(0))
    return call.by_cases(list(_methods(call, form.elongated)), decompose)


def _methods(call: Enlarged, ratio: Fraction) -> Iterator[Case]:
    """For each method that a call may need: whether it does, and sides that lead to it."""

    def threshold(short: Extent) -> Extent:
        return short * ratio.numerator // ratio.denominator

    for long, short, least_gap in (("m", "n", 0), ("n", "m", 1)):
        gap = call.extents[long] - call.extents[short]
        if call.t.ranges.of(gap)[1] < least_gap:
            continue
        is_oriented = size(gap) >= least_gap
        is_elongated = size(call.extents[long]) >= size(threshold(call.extents[short]))
        longest = max(call.sizes[long], 1 + least_gap)
        shortest = min(call.sizes[short], longest - least_gap)
        squarish = min(longest, call.t.bound(threshold(shortest)) - 1)
        if squarish >= shortest + least_gap:
            yield is_oriented & ~is_elongated, {long: squarish, short: shortest, "k": shortest}
            if gap == 0:
                continue
        thin = max(n for n in range(shortest + 1) if call.t.bound(threshold(n)) <= longest)
        yield is_oriented & is_elongated, {long: longest, short: thin, "k": thin}


def _decompose(call: Enlarged, form: _Form, a: Dense) -> Results:
    """Puts first the pairs of real vectors, and then the real vectors that complete each basis."""
    a, values, u, v, status = call(a)
    u, v = (v, u) if form.is_swapped else (u, v)
    v = v if form.gives_v else v.swapped()
    left, right = lie_in_padding(u, call.extents["m"]), lie_in_padding(v, call.extents["n"])
    count = values.shape[-1]
    unpaired = (left.resized(count) | right.resized(count)).astype(INDEX)

    def ordered(vectors: Dense, is_padding: Dense) -> Dense:
        rank = unpaired.resized(vectors.shape[-1], fill=1) + is_padding.astype(INDEX)
        return vectors.taken(rank.argsort())

    u, v = ordered(u, left), ordered(v, right)
    v = v if form.gives_v else v.swapped()
    return a, values.taken(unpaired.argsort()), *((v, u) if form.is_swapped else (u, v)), status
