"""Cholesky, triangular solves and JAX's LAPACK calls: SciPy's routines, a matrix at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from systile.interpreter.calls import Shapes, with_shapes
from systile.interpreter.casts import to_native
from systile.interpreter.node import Kernel, Node, evaluator
from systile_dialect import attributes
from systile_dialect.custom_calls import configuration
from systile_dialect.dtypes import Array

_NOT_FINITE = -4
"""The status of an iterative routine on a matrix on which it might never converge."""


def _call(name: str, *arrays: Any, **options: Any) -> Any:
    """Calls the LAPACK routine of this name for the type of the arrays."""
    from scipy.linalg import get_lapack_funcs

    like = [x for x in arrays if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]
    return get_lapack_funcs(name, like)(*arrays, **options)


def _workspace(a: Array) -> int:
    """Enough for LAPACK's blocked algorithms, which jaxlib also uses."""
    return 64 * int(max(a.shape)) + 65 * 64


def _each_matrix(
    node: Node, function: Kernel, operands: Sequence[Array], shapes: Shapes
) -> list[Array]:
    """Applies `function` to each matrix of a batch, and gathers results of these shapes.

    `function` gives None for a result that nothing reads, which is left as zeros.
    """
    results = [np.zeros(s, each.dtype) for s, each in zip(shapes, node.results, strict=True)]
    if all(x.size for x in operands if x.ndim == max(y.ndim for y in operands)):
        operands = [to_native(x) for x in operands]
        for index in np.ndindex(max((x.shape for x in operands), key=len)[:-2]):
            values = function(*(x[index[: x.ndim]] for x in operands))
            for result, value in zip(results, values, strict=True):
                if value is not None:
                    result[index] = value
    return results


def on_matrices(*kinds: str) -> Callable[[Kernel], Kernel]:
    """Registers a function of single matrices, which takes the call's options by name."""

    def register(function: Kernel) -> Kernel:
        @evaluator(*kinds)
        def evaluate(node: Node) -> Kernel:
            options = {  # LAPACK's letters arrive as bytes.
                name: chr(value) if isinstance(value, np.uint8) else value
                for name, value in configuration(node.op).items()
            }
            return with_shapes(node, partial(_each_matrix, node, partial(function, **options)))

        return function

    return register


def _routine(*names: str) -> Callable[[Kernel], Kernel]:
    """`on_matrices` by short names: LAPACK's under each type prefix, and the TPU's as they are.

    A name with a capital letter is the TPU's.
    """
    lapack = (f"@lapack_{type_}{name}_ffi" for name in names if name.islower() for type_ in "sdcz")
    return on_matrices(*lapack, *("@" + name for name in names if not name.islower()))


@_routine("potrf")
def potrf(a: Array, uplo: str) -> Any:
    return _call("potrf", a, lower=uplo == "L", clean=False)


@_routine("trsm")
def _trsm(
    a: Array, b: Array, alpha: Any = 1, *, side: str, uplo: str, trans_x: str, diag: str
) -> Any:
    from scipy.linalg import get_blas_funcs

    options = {"side": side == "R", "lower": uplo == "L", "diag": diag == "U"}
    return [get_blas_funcs("trsm", [a])(alpha, a, b, trans_a="NTC".index(trans_x), **options)]


@evaluator("cholesky")
def _cholesky(node: Node) -> Kernel:
    lower = attributes.flag(node.op, "lower")

    def factor(a: Array) -> list[Array]:
        """As in XLA, a matrix that is not positive definite gives NaNs."""
        triangle, failed = _call("potrf", a, lower=lower)
        return [np.full_like(a, np.nan) if failed else triangle]

    return lambda a: _each_matrix(node, factor, [a], [a.shape])


@evaluator("triangular_solve")
def _triangular_solve(node: Node) -> Kernel:
    transposes = {"NO_TRANSPOSE": "N", "TRANSPOSE": "T", "ADJOINT": "C"}
    options = {
        "side": "RL"[attributes.flag(node.op, "left_side")],
        "uplo": "UL"[attributes.flag(node.op, "lower")],
        "diag": "NU"[attributes.flag(node.op, "unit_diagonal")],
        "trans_x": transposes[attributes.keyword(node.op, "transpose_a")],
    }
    return lambda a, b: _each_matrix(node, partial(_trsm, **options), [a, b], [b.shape])


@_routine("getrf")
def getrf(a: Array) -> Any:
    lu, pivots, status = _call("getrf", a)
    return lu, pivots + 1, status  # SciPy counts from 0, and LAPACK from 1.


@_routine("LuDecomposition")
def _lu_decomposition(a: Array) -> Any:
    lu, pivots, _ = _call("getrf", a)
    rows = _call("laswp", np.arange(len(a), dtype=np.float64)[:, None], pivots)
    return lu, pivots, rows[:, 0]


@_routine("geqrf", "Qr")
def geqrf(a: Array) -> Any:
    return _call("geqrf", a, lwork=_workspace(a))[:2]


@_routine("geqp3")
def geqp3(a: Array, fixed_columns: Array) -> Any:
    if fixed_columns.any():
        raise ValueError("SciPy cannot hold columns in place")
    return _call("geqp3", a, lwork=_workspace(a))[:3]


@_routine("orgqr", "ungqr", "ProductOfElementaryHouseholderReflectors")
def orgqr(a: Array, taus: Array) -> Any:
    return _call("orgqr", a, taus, lwork=_workspace(a))[:1] if taus.size else [np.eye(*a.shape)]


@_routine("ormqr", "unmqr")
def ormqr(a: Array, taus: Array, c: Array, left: bool, transpose: bool) -> Any:
    how = ("C" if a.dtype.kind == "c" else "T") if transpose else "N"
    return _call("ormqr", "L" if left else "R", how, a[:, : len(taus)], taus, c, _workspace(c))[:1]


@_routine("syevd", "heevd")
def syevd(a: Array, mode: str, uplo: str) -> Any:
    name = "heevd" if a.dtype.kind == "c" else "syevd"
    values, vectors, status = _call(name, a, compute_v=mode == "V", lower=uplo == "L")
    return vectors if mode == "V" else None, values, status


@evaluator("@Eigh")
def _eigh(node: Node) -> Kernel:
    """The first of the options that its configuration lists says which triangle to read."""
    is_lower = attributes.text(node.op, "backend_config").startswith("1")

    def decompose(a: Array) -> Any:
        *results, failed = syevd(a, "V", "UL"[is_lower])
        return [np.full_like(x, np.nan) for x in results] if failed else results

    return with_shapes(node, partial(_each_matrix, node, decompose))


def svd(name: str, a: Array, mode: str) -> Any:
    if not np.isfinite(a).all():
        return None, None, None, None, _NOT_FINITE
    options = {"compute_uv": mode != "N", "full_matrices": mode == "A"}
    u, s, vt, status = _call(name, a, lwork=_query(name, a, *a.shape, **options), **options)
    return (None, s, u, vt, status) if mode != "N" else (None, s, None, None, status)


def _query(name: str, like: Array, *sizes: int, **options: Any) -> int:
    """The workspace that LAPACK prefers. It decides the algorithm, and so the signs of vectors."""
    from scipy.linalg import get_lapack_funcs

    size, _ = get_lapack_funcs(name + "_lwork", [like])(*sizes, **options)
    return int(np.real(size) * (1 + 2**-20)) + 1  # The answer may have been rounded to float32.


_routine("gesdd")(partial(svd, "gesdd"))
_routine("gesvd")(partial(svd, "gesvd"))


def _paired(imaginary: Array, vectors: Array) -> Array:
    """Complex eigenvectors, from a real routine's, which stores a conjugate pair as two parts."""
    first = np.flatnonzero(imaginary > 0)
    result = vectors.astype(np.result_type(vectors, np.complex64))
    result.imag[:, first] = vectors[:, first + 1]
    result[:, first + 1] = result[:, first].conj()
    return result


@_routine("geev")
def geev(a: Array, compute_left: str, compute_right: str) -> Any:
    real, wanted = a.dtype.kind == "f", (compute_left == "V", compute_right == "V")
    if not np.isfinite(a).all():
        return (*[None] * (3 + real), _NOT_FINITE)
    options = dict(zip(("compute_vl", "compute_vr"), wanted, strict=True))
    *values, left, right, status = _call(
        "geev", a, lwork=_query("geev", a, len(a), **options), **options
    )
    vectors = (
        (_paired(values[1], x) if real else x) if is_wanted else None
        for x, is_wanted in zip((left, right), wanted, strict=True)
    )
    return *values, *vectors, status


@_routine("gees")
def _gees(a: Array, mode: str, sort: str) -> Any:
    if not np.isfinite(a).all():
        return (*[None] * (4 + (a.dtype.kind == "f")), _NOT_FINITE)
    options = {"compute_v": mode == "V", "lwork": _workspace(a)}
    form, selected, *values, vectors, _, status = _call("gees", lambda *_: None, a, **options)
    return form, vectors if mode == "V" else None, *values, selected, status


@_routine("gehrd")
def _gehrd(a: Array, low: int, high: int | None = None) -> Any:
    if len(a) == 1:
        return a, None, 0
    return _call("gehrd", a, lo=low - 1, hi=(high or len(a)) - 1, lwork=_workspace(a))


@_routine("sytrd", "hetrd")
def sytrd(a: Array, uplo: str) -> Any:
    if len(a) == 1:
        return a, a.real[0], None, None, 0
    name = "hetrd" if a.dtype.kind == "c" else "sytrd"
    return _call(name, a, lower=uplo == "L", lwork=_workspace(a))


@_routine("gtsv")
def gtsv(below: Array, diagonal: Array, above: Array, b: Array) -> Any:
    if len(b) == 1:
        return None, None, None, b / diagonal, int(diagonal[0] == 0)
    return None, None, None, *_call("gtsv", below[1:], diagonal, above[:-1], b)[3:]


@on_matrices("@tridiagonal_solve_perturbed_ffi")
def perturbed_solve(below: Array, diagonal: Array, above: Array, b: Array) -> list[Array]:
    """Solves a tridiagonal system, with a tiny pivot in place of each that is zero.

    Inverse iteration needs this, as its systems are singular.
    """
    # SciPy wants three equations or more, so two are added that stand apart.
    below, above = np.pad(below[1:], (0, 2)), np.pad(above[:-1], (0, 2))
    diagonal = np.pad(diagonal, (0, 2), constant_values=1)
    below, pivots, above, *rest, _ = _call("gttrf", below, diagonal, above)
    limits, largest = np.finfo(b.dtype), np.abs(np.append(pivots[:-2], above)).max()
    pivots[np.abs(pivots) < limits.tiny] = max(limits.eps * largest, limits.tiny)
    return [_call("gttrs", below, pivots, above, *rest, np.pad(b, [(0, 2), (0, 0)]))[0][:-2]]
