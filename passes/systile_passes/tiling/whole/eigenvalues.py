"""Eigenvalues.

The padding is zero, which changes no norm, and so no scaling or test of convergence. It adds values
of zero, which a real matrix may have too. But each vector lies either among the real rows or among
the padded ones, and that tells them apart.
"""

from math import nan

from jaxlib.mlir import ir

from systile_dialect.attributes import kind_of
from systile_dialect.constants import scalar_attribute
from systile_dialect.custom_calls import CONFIGURATION, configuration
from systile_dialect.extent import Extent
from systile_passes.logical import INDEX
from systile_passes.tiling.tiler import Declined
from systile_passes.tiling.whole.dense import Dense, size, where
from systile_passes.tiling.whole.linear_algebra import Results, routine, with_statuses, with_zeros
from systile_passes.tiling.whole.storage import Enlarged

_DIVIDED = 26
"""From this size on LAPACK divides a symmetric problem, and no longer takes NaN for a failure."""
_SMALL_EIGENPROBLEM = 75
"""Beyond this size LAPACK takes an algorithm whose order of eigenvalues turns on rounding."""


def lie_in_padding(vectors: Dense, rows: Extent) -> Dense:
    """For each column, whether it lies mostly in the padded rows. One of NaN counts as real."""
    magnitude = vectors.part("abs")
    return where(vectors.places(-2) >= size(rows), magnitude * magnitude, 0).sum(-2) > 0.5


@routine("eigh", with_statuses("(n,n)", "(n,n),(n)"))
def _eigh(call: Enlarged) -> Results:
    vectors, values, *status = with_zeros(call)
    if not call.is_padded("n"):
        return vectors, values, *status
    if configuration(call.op).get("mode") == ord("N"):
        raise Declined("it computes no vectors, by which to tell the real eigenvalues")
    is_small = size(call.extents["n"]) < _DIVIDED
    is_spoilt = ((~values.equals(values)).sum(-1) & is_small).with_axis(-1)
    values, vectors = where(is_spoilt, nan, values), where(is_spoilt.with_axis(-1), nan, vectors)
    order = lie_in_padding(vectors, call.extents["n"]).astype(INDEX).argsort()
    return vectors.taken(order), values.taken(order), *status


def _by_ranks(op: ir.Operation) -> str:
    """The signature of a call whose every core axis has the size of its square matrix."""
    batch = op.operands[0].type.rank - 2
    cores = (",".join("n" * (result.type.rank - batch)) for result in op.results)
    return "(n,n)->" + ",".join(f"({core})" for core in cores)


@routine("eig", _by_ranks)
def _eig(call: Enlarged) -> Results:
    """Balancing finds the padded rows isolated, and leaves them last."""
    is_lapack = kind_of(call.op).startswith("@lapack")
    if call.is_padded("n") and not (is_lapack and call.sizes["n"] <= _SMALL_EIGENPROBLEM):
        raise Declined("the order of its eigenvalues would depend on the padded size")
    return with_zeros(call)


@routine("hessenberg", "(n,n)->(n,n),(k),()")
def _hessenberg(call: Enlarged) -> Results:
    """With no last row in its configuration, it reduces the whole matrix."""
    call.sizes["k"] = call.sizes["n"] - 1
    options = {"high": call.sizes["n"], **configuration(call.op)}
    typed = {name: scalar_attribute(INDEX.type(value)) for name, value in options.items()}
    return call(*call.operands(), **{CONFIGURATION: typed})
