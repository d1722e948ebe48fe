"""Groups of ops that passes and contracts treat alike."""

from jaxlib.mlir.dialects import stablehlo


def _named(dialect: str, names: str) -> frozenset[str]:
    return frozenset(f"{dialect}.{name}" for name in names.split())


RECENT = frozenset(
    f"stablehlo.{name}"
    for name in ("exp2", "fma", "log2")
    if hasattr(stablehlo, f"{name.title()}Op")
)
"""The elementwise ops that jaxlib 0.10 lacks, where this jaxlib has them."""

ELEMENTWISE = (
    _named(
        "stablehlo",
        """abs add and atan2 cbrt ceil clamp compare complex convert cosine count_leading_zeros
        divide exponential exponential_minus_one floor imag is_finite log log_plus_one logistic
        maximum minimum multiply negate not or popcnt power real reduce_precision remainder
        round_nearest_afz round_nearest_even rsqrt select shift_left shift_right_arithmetic
        shift_right_logical sign sine sqrt subtract tan tanh xor""",
    )
    | _named(
        "chlo",
        """acos acosh asin asinh atan atanh bessel_i1e conj constant_like cosh
        digamma erf erf_inv erfc is_inf is_neg_inf is_pos_inf lgamma mulhi next_after polygamma
        sinh square tan zeta""",
    )
    | RECENT
    | {"@mhlo.erf", "@mhlo.tan", "sdy.sharding_constraint"}
)
"""Each element of the result depends on the same element of each operand that is not a scalar."""

BATCHED = _named("stablehlo", "cholesky fft triangular_solve")
"""These work on their last axes as a whole, and on each index of the others separately."""
