"""Says in plain words how a call is served, why, and what would serve it better."""

from __future__ import annotations

import inspect
import linecache
import re
from collections.abc import Callable
from textwrap import shorten
from typing import Any

from systile.dynamic.exact import warn_of_exact_shapes
from systile.text import printable
from systile_dialect.errors import SystileError, UnsupportedError, UnsupportedOpError
from systile_dialect.locations import SourceLine


class OpsVary(UnsupportedError):
    """No two sizes give a function the same ops."""


# For ops by their kind and trouble: what the user wrote, and what to do about it.
_CONSTRUCTS = {
    r"calls back": (
        "a callback, such as jax.debug.print or Equinox's error_if",
        "move it out of the function; for Equinox, set EQX_ON_ERROR=nan",
    ),
    r"^'@.* no (tiling )?rule": (
        "a custom call",
        "give it a rule with systile.register_padding_rule or systile.with_padding_rule",
    ),
    r"order of its eigenvalues": (
        "eig or schur of a matrix with a dynamic size",
        "use eigh if the matrix is symmetric; on a CPU, buckets of up to 75 also serve",
    ),
    r"rng_bit_generator": ("random bits of the rbg kind", "use JAX's default keys, threefry2x32"),
    r"reduce.* init": (
        "a reduction",
        "start it from a neutral constant, and apply the init afterwards",
    ),
}
_VARYING = (
    "if this is a Python loop over a size, write it as lax.scan or lax.fori_loop, with no unroll; "
    "if it is associative_scan, call it as jax.lax.associative_scan"
)
# For the uses of a size that need the exact route, and that the model makes itself.
_SAVING_A_TRACE = {
    r"as a Python number$|to NumPy$": "write x.shape[0] for len(x), and jnp for math and np",
    r"not on Python's integers$": "let JAX compute it, as in jnp.float32(n) * 0.3",
}


def as_unsupported(error: Exception) -> UnsupportedError:
    """Any failure on the way to a bucket, as a reason to do without one."""
    if isinstance(error, UnsupportedError):
        return error
    where = error.where if isinstance(error, SystileError) else None
    text = (error.message if isinstance(error, SystileError) else str(error)).strip()
    detail = f"{type(error).__name__}: {text.partition(chr(10))[0]}"
    return UnsupportedError(f"systile itself failed on this function ({detail})", where)


def located(
    reason: UnsupportedError, function: Callable[..., Any], lead: str = ""
) -> UnsupportedError:
    """The reason as the user sees it: after `lead`, with their construct, its code and any remedy.

    It has the function's own line if it has no other.
    """
    construct, remedy = _construct_and_remedy(reason)
    code = reason.where and linecache.getline(reason.where.file, reason.where.line).strip()
    parts = [
        f"{construct}: " if construct else "",
        reason.message,
        f", at `{printable(shorten(code, 100))}`" if code else "",
        f" (remedy: {remedy})" if remedy else "",
    ]
    own = getattr(inspect.unwrap(function), "__code__", None)
    where = reason.where or (own and SourceLine(own.co_filename, own.co_firstlineno, 1))
    return UnsupportedError(lead + "".join(parts), where)


def tell_once(reason: UnsupportedError, is_strict: bool, told: set[str], **how: str) -> None:
    """Warns of exact shapes, once for each place, which it notes in `told`. If strict, raises."""
    if is_strict:
        raise reason from None
    if (place := str(reason.where)) not in told:
        told.add(place)
        warn_of_exact_shapes(reason, **how)


def _construct_and_remedy(reason: UnsupportedError) -> tuple[str, str]:
    if isinstance(reason, OpsVary):
        return "", _VARYING
    table = _CONSTRUCTS
    if not isinstance(reason, UnsupportedOpError):
        table = {pattern: ("", remedy) for pattern, remedy in _SAVING_A_TRACE.items()}
    matching = (entry for pattern, entry in table.items() if re.search(pattern, reason.message))
    return next(matching, ("", ""))


class Explanation(str):
    """Text that also reads well as the result of a line in a notebook."""

    def __repr__(self) -> str:
        return str(self)
