"""JAX's cuSOLVER calls and their kin, for CUDA and ROCm, by LAPACK's routines for the same."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from systile.interpreter.calls import Shapes, with_shapes
from systile.interpreter.node import Kernel, Node, evaluator
from systile.interpreter.ops import linear_algebra as lapack
from systile_dialect.dtypes import Array


def _targets(*names: str) -> list[str]:
    return [f"@{vendor}{name}" for vendor in ("cu", "hip") for name in names]


def _routine(*names: str) -> Callable[[Kernel], Kernel]:
    return lapack.on_matrices(*_targets(*names))


def _triangle(lower: bool) -> str:
    return "L" if lower else "U"


_routine("solver_getrf_ffi")(lapack.getrf)
_routine("solver_geqrf_ffi")(lapack.geqrf)
_routine("solver_orgqr_ffi")(lapack.orgqr)
_routine("solver_ormqr_ffi")(lapack.ormqr)
_routine("_tridiagonal_solve_perturbed")(lapack.perturbed_solve)
_routine("solver_potrf_ffi")(lambda a, lower: lapack.potrf(a, _triangle(lower)))
_routine("solver_syevd_ffi")(lambda a, lower, algorithm: lapack.syevd(a, "V", _triangle(lower)))
_routine("solver_sytrd_ffi")(lambda a, lower: lapack.sytrd(a, _triangle(lower)))
_routine("hybrid_geqp3")(lambda a, fixed_columns, magma: lapack.geqp3(a, fixed_columns))
_routine("sparse_gtsv2_ffi")(lambda *system: lapack.gtsv(*system)[3:4])


@_routine("solver_gesvd_ffi", "solver_gesdd_ffi")
def _gesvd(a: Array, full_matrices: bool, compute_uv: bool, transposed: bool = False) -> Any:
    mode = ("A" if full_matrices else "S") if compute_uv else "N"
    _, values, u, vt, status = lapack.svd("gesvd", a, mode)
    return None, values, *((vt, u) if transposed else (u, vt)), status


@_routine("solver_gesvdj_ffi", "solver_gesvdp_ffi")
def _gesvdj(a: Array, full_matrices: bool, compute_uv: bool) -> Any:
    """These give the right vectors as columns."""
    _, values, u, vt, status = _gesvd(a, full_matrices, compute_uv)
    return None, values, u, None if vt is None else vt.conj().T, status


@_routine("hybrid_eig_real", "hybrid_eig_comp")
def _eig(a: Array, magma: str, left: bool, right: bool) -> Any:
    return lapack.geev(a, "NV"[bool(left)], "NV"[bool(right)])


@_routine("solver_syrk_ffi")
def _syrk(a: Array, c: Array, alpha: Array, beta: Array, transpose: bool) -> Any:
    """Only the lower triangle is written."""
    product = a.T @ a if transpose else a @ a.T
    return [np.where(np.tri(len(c), dtype=bool), alpha * product + beta * c, c)]


@_routine("_cholesky_update_ffi")
def _cholesky_update(r: Array, w: Array) -> Any:
    """The upper factor of `r.T @ r + outer(w, w)`."""
    factor = np.linalg.qr(np.vstack([np.triu(r), w]), mode="r")
    return factor * np.where(np.diag(factor) < 0, -1, 1)[:, None], None


@evaluator(*_targets("_lu_pivots_to_permutation"))
def _pivots_to_permutation(node: Node) -> Kernel:
    def run(operands: Sequence[Array], shapes: Shapes) -> Array:
        (pivots,), (shape,) = operands, shapes
        rows = np.array(np.broadcast_to(np.arange(shape[-1], dtype=node.dtype), shape))
        for *batch, step in np.ndindex(pivots.shape):
            row, other = rows[tuple(batch)], pivots[(*batch, step)]
            if 0 <= other < len(row):
                row[[step, other]] = row[[other, step]]
        return rows

    return with_shapes(node, run)
