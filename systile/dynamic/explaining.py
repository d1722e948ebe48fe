"""Says in plain words how a call is served, why, and what would serve it better."""

from __future__ import annotations

import re

from systile_dialect.errors import SystileError, UnsupportedError, UnsupportedOpError


class OpsVary(UnsupportedError):
    """No two sizes give a function the same ops."""


_FIXED = "give that axis a fixed length"
# For ops by their kind and trouble: what the user wrote, and what to do about it.
_CONSTRUCTS = {
    r"fft": ("an FFT along a dynamic axis", f"{_FIXED}, as with jnp.fft.fft(x, n=1024)"),
    r"callback": (
        "a callback, such as jax.debug.print or Equinox's error_if",
        "move it out of the function; for Equinox, set EQX_ON_ERROR=nan",
    ),
    r"lapack|solver|blas|cholesky|triangular_solve|Eigh|Qr|Lu": (
        "a factorisation or solve with a dynamic size",
        "an iterative solver, such as jax.scipy.sparse.linalg.cg, keeps its buckets",
    ),
    r"rng_bit_generator": ("random bits of the rbg kind", "use JAX's default keys, threefry2x32"),
    r"reduce.* init": (
        "a reduction",
        "start it from a neutral constant, and apply the init afterwards",
    ),
    r"ApproxTopK": ("approx_max_k or approx_min_k", "use lax.top_k"),
    r"conv.* kernel": ("a convolution whose kernel has a dynamic size", _FIXED),
}
_VARYING = (
    "write a Python loop over a size as lax.scan or lax.fori_loop, with no unroll; "
    "call jax.lax.associative_scan through its module"
)


def as_unsupported(error: Exception) -> UnsupportedError:
    """Any failure on the way to a bucket, as a reason to do without one."""
    if isinstance(error, UnsupportedError):
        return error
    where = error.where if isinstance(error, SystileError) else None
    text = (error.message if isinstance(error, SystileError) else str(error)).strip()
    detail = f"{type(error).__name__}: {text.partition(chr(10))[0]}"
    return UnsupportedError(f"systile itself failed on this function ({detail})", where)


def with_remedy(reason: UnsupportedError) -> str:
    """The reason's message, with the construct that the user wrote and any remedy."""
    if isinstance(reason, OpsVary):
        return f"{reason.message} (remedy: {_VARYING})"
    if isinstance(reason, UnsupportedOpError):
        for pattern, (construct, remedy) in _CONSTRUCTS.items():
            if re.search(pattern, reason.message):
                return f"{construct}: {reason.message} (remedy: {remedy})"
    return reason.message


class Explanation(str):
    """Text that also reads well as the result of a line in a notebook."""

    def __repr__(self) -> str:
        return str(self)
