"""Solves, and the factorisations that work through a matrix from its first corner.

Each rule serves every platform's form of its operation. Where an op divides by the diagonal, the
padding is the identity, and elsewhere it is zero. A padded matrix is then block diagonal, and the
factors of its first block are those of the real matrix.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_

from jaxlib.mlir import ir

from systile_dialect.attributes import flag
from systile_dialect.custom_calls import configuration, own_operands
from systile_dialect.definitions.linear_algebra import FORMS
from systile_dialect.lattice_type import extents_of, is_static
from systile_passes.logical import Values
from systile_passes.tiling.elementwise import by_axes
from systile_passes.tiling.tiler import Tiler, tiling_rule
from systile_passes.tiling.whole.dense import Dense, size, where
from systile_passes.tiling.whole.storage import Enlarged, Method, by_enlarging

Results = Sequence[Dense]


def routine(
    operation: str, signature: str | Callable[[ir.Operation], str]
) -> Callable[[Method], Method]:
    """Registers the method that enlarges each form of an operation."""

    def register(method: Method) -> Method:
        @tiling_rule(*FORMS[operation])
        def rule(t: Tiler, op: ir.Operation) -> Values:
            is_stablehlo = op.name != "stablehlo.custom_call"
            if is_stablehlo and all(is_static(extents_of(v)[-2:]) for v in op.operands):
                return by_axes(t, op)  # XLA's own do not iterate, so a padded batch needs no fill.
            text = signature if isinstance(signature, str) else signature(op)
            return by_enlarging(t, op, text, method)

        return method

    return register


def with_statuses(operands: str, results: str) -> Callable[[ir.Operation], str]:
    """The signature of forms that differ in how many scalars follow the other results."""
    return lambda op: f"{operands}->{results}" + ",()" * (len(op.results) - results.count("("))


def with_zeros(call: Enlarged) -> Results:
    return call(*call.operands())


def _with_identity(call: Enlarged) -> Dense:
    """The first operand, with ones on the diagonal wherever both row and column are padding."""
    a, (*batch, rows, columns) = call.operand(0), extents_of(call.op.operands[0])
    row = a.places(-2)
    beyond = [a.places(axis) >= size(n) for axis, n in enumerate(batch) if n != a.shape[axis]]
    beyond.append(row >= size(call.t.ranges.maximum(rows, columns)))
    return where(row.equals(a.places(-1)) & reduce(or_, beyond), 1, a)


def _fit_diagonal(call: Enlarged) -> None:
    call.sizes["k"] = min(call.sizes["m"], call.sizes["n"])


@routine("cholesky", with_statuses("(n,n)", "(n,n)"))
def _cholesky(call: Enlarged) -> Results:
    return call(_with_identity(call))


@routine("cholesky_update", "(n,n),(n)->(n,n),(n)")
def _cholesky_update(call: Enlarged) -> Results:
    return call(_with_identity(call), call.operand(1))


def _solve_signature(op: ir.Operation) -> str:
    is_left = flag(op, "left_side") or configuration(op).get("side") == ord("L")
    b = "(n,p)" if is_left else "(p,n)"
    return f"(n,n),{b}{',()' * (len(own_operands(op)) - 2)}->{b}"  # Older calls pass a scale.


@routine("triangular_solve", _solve_signature)
def _triangular_solve(call: Enlarged) -> Results:
    return call(_with_identity(call), *call.operands()[1:])


def _tridiagonal_signature(op: ir.Operation) -> str:
    return "(n),(n),(n),(n,p)->" + ("(n,p)" if len(op.results) == 1 else "(n),(n),(n),(n,p),()")


@routine("tridiagonal_solve", _tridiagonal_signature)
def _tridiagonal_solve(call: Enlarged) -> Results:
    """The last real element above the diagonal is ignored, until a padded unknown follows it."""
    above = call.operand(2)
    above = where(above.places(-1) < size(call.extents["n"] - 1), above, 0)
    return call(call.operand(0), call.operand(1, fill=1), above, call.operand(3))


def _lu_signature(op: ir.Operation) -> str:
    has_permutation = op.results[2].type.rank == op.results[1].type.rank
    return "(m,n)->(m,n),(k)," + ("(m)" if has_permutation else "()")


@routine("lu", _lu_signature)
def _lu(call: Enlarged) -> Results:
    """A pivot is the first of the largest, so a padded row wins only against NaN."""
    _fit_diagonal(call)
    lu, pivots, last = call(_with_identity(call))
    if not call.is_padded("m", "n"):
        return lu, pivots, last
    rows = size(call.extents["m"])
    if call.axes.results[2]:  # A TPU gives the permutation, and counts from 0.
        return lu, *(where(each < rows, each, each.places(-1)) for each in (pivots, last))
    pivots = where(pivots > rows, pivots.places(-1) + 1, pivots)
    return lu, pivots, where(last > size(call.extents["k"]), 0, last)  # The first zero pivot.


@routine("pivots_to_permutation", "(k)->(m)")
def _pivots_to_permutation(call: Enlarged) -> Results:
    call.sizes["m"] = max(call.sizes["m"], call.sizes["k"])
    pivots = call.operand(0)
    places = pivots.places(-1)
    return call(where(places < size(call.extents["k"]), pivots, places))


@routine("qr", "(m,n)->(m,n),(k)")
@routine("pivoted_qr", "(m,n),(n)->(m,n),(n),(k)")
def _qr(call: Enlarged) -> Results:
    """Zeros change no reflector, and a column of them is never chosen before a real one."""
    _fit_diagonal(call)
    return with_zeros(call)


def _multiplying_signature(op: ir.Operation) -> str:
    c = "(m,p)" if configuration(op)["left"] else "(p,m)"
    return f"(m,n),(k),{c}->{c}"


@routine("householder_product", "(m,n),(k)->(m,n)")
@routine("householder_multiply", _multiplying_signature)
def _reflect(call: Enlarged) -> Results:
    """A reflector with a factor of zero is the identity."""
    sizes = call.sizes
    sizes["n"] = max(sizes["n"], sizes["k"])
    sizes["m"] = max(sizes["m"], sizes["n"])
    return with_zeros(call)


@routine("tridiagonal", "(n,n)->(n,n),(n),(k),(k),()")
def _tridiagonal(call: Enlarged) -> Results:
    call.sizes["k"] = call.sizes["n"] - 1
    return with_zeros(call)


routine("symmetric_product", "(n,k),(n,n),(),()->(n,n)")(with_zeros)
