"""Elementary and special functions, elementwise."""

from importlib import import_module
from typing import Any

import numpy as np

from systile.interpreter.casts import make_complex, to_native
from systile.interpreter.elementwise import elementwise, in_double
from systile.interpreter.node import Kernel, Node, evaluator
from systile_dialect.attributes import kind_of
from systile_dialect.dtypes import Array


def _special(name: str) -> Kernel:
    """A function of `scipy.special`, imported on first use, as that is slow and seldom needed."""
    return lambda *xs: getattr(import_module("scipy.special"), name)(*xs)


def _logistic(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _complex_log1p(z: Array) -> Array:
    """`log(1 + z)`, accurate for a small `z`, which NumPy's own loses in the sum."""
    x, y, plain = z.real, z.imag, np.log(1 + z)
    size = np.where(np.abs(z) < 0.5, np.log1p(x * (2 + x) + y * y) / 2, plain.real)
    return make_complex(size, np.arctan2(y, 1 + x))


def _complex_atan2(y: Array, x: Array) -> Any:
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))


def _half_exp(x: Array) -> Array:
    """`exp(x) / 2`, as `exp(x + log(0.5))`.

    CHLO builds sinh and cosh so, and the rounding of that sum shows in XLA's results.
    """
    return in_double(np.exp)(x + x.dtype.type(np.log(0.5)))


def _sinh(x: Array) -> Any:
    return np.where(np.abs(x) < 1, in_double(np.sinh)(x), _half_exp(x) - _half_exp(-x))


def _digamma(x: Array) -> Any:
    return np.where(x == 0, np.nan, _special("psi")(x))


def _lgamma(x: Array) -> Any:
    return np.where(np.isinf(x), np.inf, _special("gammaln")(x))


def _polygamma(n: Array, x: Array) -> Any:
    higher = (-1.0) ** (n + 1) * _special("gamma")(n + 1) * _special("zeta")(n + 1, x)
    return np.where((n < 0) | (n != np.floor(n)), np.nan, np.where(n == 0, _digamma(x), higher))


# What neural networks spend their time in runs at its own precision, within 3 ulps.
_COMMON: dict[str, Kernel] = {
    "exponential": np.exp,
    "logistic": _logistic,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}
_REAL_OR_COMPLEX: dict[str, Kernel] = {
    "cosine": np.cos,
    "exp2": np.exp2,
    "exponential_minus_one": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "sine": np.sin,
    "tan": np.tan,
    "chlo.acos": np.arccos,
    "chlo.acosh": np.arccosh,
    "chlo.asin": np.arcsin,
    "chlo.asinh": np.arcsinh,
    "chlo.atan": np.arctan,
    "chlo.atanh": np.arctanh,
    "chlo.tan": np.tan,
}
_REAL: dict[str, Kernel] = {
    "chlo.bessel_i1e": _special("i1e"),
    "chlo.digamma": _digamma,
    "chlo.erf_inv": _special("erfinv"),
    "chlo.lgamma": _lgamma,
    "chlo.polygamma": _polygamma,
    "chlo.zeta": _special("zeta"),
}

for _name, _function in _COMMON.items():
    elementwise(_name, real=_function, complex=in_double(_function))
for _name, _function in _REAL_OR_COMPLEX.items():
    elementwise(_name, in_double(_function))
for _name, _function in _REAL.items():
    elementwise(_name, real=in_double(_function))
elementwise("chlo.erf", real=_special("erf"))
elementwise("chlo.erfc", real=_special("erfc"))
elementwise("chlo.sinh", _sinh)
elementwise("chlo.cosh", lambda x: _half_exp(x) + _half_exp(-x))
elementwise("atan2", in_double(np.arctan2), complex=in_double(_complex_atan2))
elementwise("cbrt", in_double(np.cbrt), complex=in_double(lambda z: z ** (1 / 3)))
elementwise("log_plus_one", in_double(np.log1p), complex=in_double(_complex_log1p))

# Unlike CHLO's digamma, JAX's custom call has an infinity at 0.
_CUSTOM_CALLS: dict[str, Kernel] = {"@mhlo.erf": _special("erf"), "@mhlo.tan": np.tan}
_CUSTOM_CALLS |= {
    f"@{device}_{name}_ffi": function
    for device in ("cpu", "cu", "hip")
    for name, function in (("digamma", _special("psi")), ("lgamma", _lgamma))
}


@evaluator(*_CUSTOM_CALLS, lanewise=True)
def _custom_call(node: Node) -> Kernel:
    """A second operand, if there is one, is the shape of the result."""
    function = in_double(_CUSTOM_CALLS[kind_of(node.op)])
    return lambda x, *_: function(to_native(x)).astype(node.dtype, copy=False)
