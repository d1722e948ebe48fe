"""Extents: the sizes of axes, as integers or canonical expressions over symbols.

An expression is a polynomial whose factors are symbols and calls of floordiv, min and max.
Arithmetic that comes out constant gives a plain `int`, so code written for extents serves static
and dynamic shapes alike, and static shapes pay nothing for it.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from systile_dialect.errors import InputError


class Call(NamedTuple):
    function: str
    left: Extent
    right: Extent

    def __str__(self) -> str:
        if self.function != "floordiv":
            return f"{self.function}({self.left}, {self.right})"
        left, right = (
            f"({side})" if " " in str(side) or str(side).startswith("-") else side
            for side in (self.left, self.right)
        )
        return f"{left} // {right}"


Factor: TypeAlias = str | Call
Monomial: TypeAlias = tuple[Factor, ...]


class Expr:
    """An extent that is not constant. Equal polynomials print, compare and hash the same."""

    __slots__ = ("_text", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda t: (-len(t[0]), list(map(str, t[0])))))
        signed = " ".join(_term_text(*t, leads=not i) for i, t in enumerate(self.terms.items()))
        self._text = signed[2:] if signed[0] == "+" else "-" + signed[2:]

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __add__(self, other: Extent) -> Extent:
        return _sum([*self.terms.items(), *terms(other).items()])

    def __mul__(self, other: Extent) -> Extent:
        return _sum(
            (tuple(sorted(left + right, key=str)), a * b)
            for left, a in self.terms.items()
            for right, b in terms(other).items()
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + -other

    def __rsub__(self, other: int) -> Extent:
        return -self + other

    def __floordiv__(self, other: Extent) -> Extent:
        return floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Extent:
        return floordiv(other, self)

    def __mod__(self, other: Extent) -> Extent:
        return self - other * (self // other)

    def __rmod__(self, other: int) -> Extent:
        return other - self * (other // self)


Extent: TypeAlias = int | Expr
Extents: TypeAlias = tuple[Extent, ...]


def _term_text(monomial: Monomial, coefficient: int, leads: bool) -> str:
    bare = len(monomial) == 1 and (coefficient == 1 or (coefficient == -1 and not leads))
    parts = [
        f"({f})" if isinstance(f, Call) and f.function == "floordiv" and not bare else str(f)
        for f in monomial
    ]
    if abs(coefficient) != 1 or not parts:
        parts.insert(0, str(abs(coefficient)))
    return ("+ " if coefficient > 0 else "- ") + " * ".join(parts)


def terms(extent: Extent) -> dict[Monomial, int]:
    """The coefficient of each monomial. The constant term has the key `()`."""
    return extent.terms if isinstance(extent, Expr) else {(): extent}


def _sum(parts: Iterable[tuple[Monomial, int]]) -> Extent:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in parts:
        total[monomial] = total.get(monomial, 0) + coefficient
    total = {monomial: c for monomial, c in total.items() if c}
    return Expr(total) if any(total) else total.get((), 0)


def symbol(name: str) -> Expr:
    return Expr({(name,): 1})


def sole_factor(extent: Extent) -> Factor | None:
    """The symbol or call that `extent` is, if it is nothing more."""
    match list(terms(extent).items()):
        case [((factor,), 1)]:
            return factor
    return None


def as_line(extent: Extent) -> tuple[str, int, int] | None:
    """The symbol's name, the scale and the offset, if `extent` is `scale * symbol + offset`."""
    match [(monomial, c) for monomial, c in terms(extent).items() if monomial]:
        case [((str(name),), scale)]:
            return name, scale, terms(extent).get((), 0)
    return None


def product(extents: Iterable[Extent]) -> Extent:
    return reduce(operator.mul, extents, 1)


def floordiv(dividend: Extent, divisor: Extent) -> Extent:
    """Rounds down. Dividing by zero gives zero: only the extent of an empty tensor does that."""
    if isinstance(divisor, Expr):
        return _divide_by_expression(dividend, divisor)
    if divisor == 0:
        return 0
    if isinstance(dividend, int):
        return dividend // divisor
    if divisor < 0:
        return floordiv(-dividend, -divisor)
    whole = _sum((m, c // divisor) for m, c in dividend.terms.items())
    rest = dividend - whole * divisor
    if isinstance(rest, int):
        return whole
    common = math.gcd(divisor, *(c for m, c in rest.terms.items() if m))
    rest, divisor = _sum((m, c // common) for m, c in rest.terms.items()), divisor // common
    offset = terms(rest).get((), 0)
    match sole_factor(rest - offset):
        case Call("floordiv", inner, int(step)):  # (x // a + k) // b is (x + k a) // (a b)
            return whole + floordiv(inner + offset * step, step * divisor)
    return whole + Expr({(Call("floordiv", rest, divisor),): 1})


def _divide_by_expression(dividend: Extent, divisor: Expr) -> Extent:
    lead, scale = next(iter(divisor.terms.items()))
    quotient = _sum(
        (rest, c // scale)
        for monomial, c in terms(dividend).items()
        if (rest := without(monomial, lead)) is not None
    )
    if quotient * divisor == dividend:
        return quotient
    return Expr({(Call("floordiv", dividend, divisor),): 1})


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """`monomial` less these factors; None if it lacks one."""
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _degree(monomial: Monomial) -> tuple[int, list[str]]:
    return len(monomial), list(map(str, monomial))


def eliminate(extent: Extent, zero: Expr) -> Extent:
    """Given that `zero` is zero, rewrites `extent` without the leading term of `zero`.

    The result is a positive multiple of `extent`. With `zero = n - 4 * m`, `b * n` becomes
    `4 * b * m`.
    """
    lead = max(zero.terms, key=_degree)
    scale = zero.terms[lead]
    while True:
        rests = ((without(monomial, lead), c) for monomial, c in terms(extent).items())
        multiple = _sum((rest, c) for rest, c in rests if rest is not None)
        if multiple == 0:
            return extent
        extent = extent * abs(scale) - multiple * zero * (1 if scale > 0 else -1)


def _extremum(function: str, a: Extent, b: Extent) -> Extent:
    gap = a - b
    if isinstance(gap, int):
        return a if (gap > 0) == (function == "max") else b
    left, right = sorted((a, b), key=lambda e: (isinstance(e, int), str(e)))
    return Expr({(Call(function, left, right),): 1})


def minimum(a: Extent, b: Extent) -> Extent:
    return _extremum("min", a, b)


def maximum(a: Extent, b: Extent) -> Extent:
    return _extremum("max", a, b)


_CALLS: dict[str, Callable[[Extent, Extent], Extent]] = {
    "floordiv": floordiv,
    "min": minimum,
    "max": maximum,
}


def substitute(extent: Extent, values: Mapping[str, Extent]) -> Extent:
    """`extent` with the symbols that `values` names replaced."""
    if isinstance(extent, int):
        return extent
    total: Extent = 0
    for monomial, coefficient in extent.terms.items():
        term: Extent = coefficient
        for f in monomial:
            if isinstance(f, str):
                term = term * (values[f] if f in values else symbol(f))
            else:
                sides = substitute(f.left, values), substitute(f.right, values)
                term = term * _CALLS[f.function](*sides)
        total = total + term
    return total


def evaluate(extent: Extent, sizes: Mapping[str, int]) -> int:
    value = substitute(extent, sizes)
    if not isinstance(value, int):
        raise InputError(f"no size is known for {', '.join(sorted(symbols(value)))}")
    return value


def shape_at(extents: Iterable[Extent], sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(evaluate(extent, sizes) for extent in extents)


def all_hold(conditions: Iterable[Extent], sizes: Mapping[str, int]) -> bool:
    """Whether none of these extents is negative at these sizes."""
    return all(evaluate(condition, sizes) >= 0 for condition in conditions)


def compute(extent: Extent, sizes: Mapping[str, Any], xp: Any) -> Any:
    """The value of an extent, where sizes are arrays of `xp`, which is `numpy` or `jax.numpy`.

    NumPy computes it in 64 bits, and JAX in the type of the sizes.
    """

    def factor(each: Factor) -> Any:
        if isinstance(each, str):
            return np.asarray(sizes[each], np.int64) if xp is np else sizes[each]
        left, right = compute(each.left, sizes, xp), compute(each.right, sizes, xp)
        if each.function != "floordiv":
            return (xp.minimum if each.function == "min" else xp.maximum)(left, right)
        if isinstance(right, int):
            return left // right
        return xp.where(right == 0, 0, left // xp.where(right == 0, 1, right))

    each_term = terms(extent).items()
    return sum(math.prod(map(factor, monomial), start=scale) for monomial, scale in each_term)


def magnitude(extent: Extent, tops: Mapping[str, int]) -> int:
    """A bound on each number that `compute` meets, where each size is from 0 to its top."""

    def factor(each: Factor) -> int:
        if isinstance(each, str):
            return max(tops[each], 1)
        return max(magnitude(each.left, tops), magnitude(each.right, tops), 1)

    return sum(abs(scale) * math.prod(map(factor, part)) for part, scale in terms(extent).items())


def symbols(*extents: Extent) -> set[str]:
    """The names of all the symbols in these extents."""
    names: set[str] = set()
    for extent in extents:
        for monomial in terms(extent):
            for f in monomial:
                names |= {f} if isinstance(f, str) else symbols(f.left, f.right)
    return names


def dynamic_axes(extents: Iterable[Extent]) -> list[int]:
    return [axis for axis, extent in enumerate(extents) if not isinstance(extent, int)]


def _modest_product(a: Extent, b: Extent) -> Extent:
    """`a * b`, refused if too large: a short text can expand to more than memory holds."""
    if len(str(a)) * len(str(b)) > 200_000:
        raise SyntaxError("a product expands too far")
    return a * b


_OPERATORS: dict[type[ast.operator], Callable[[Extent, Extent], Extent]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: _modest_product,
    ast.FloorDiv: floordiv,
    ast.Mod: lambda a, b: a - _modest_product(b, floordiv(a, b)),
}


def _from_syntax(node: ast.expr) -> Extent:
    extent = _read_node(node)
    if len(str(extent)) > 100_000:
        raise SyntaxError("it expands too far")
    return extent


def _read_node(node: ast.expr) -> Extent:
    match node:
        case ast.Constant(int(value)):
            return int(value)
        case ast.Name(name):
            return symbol(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -_from_syntax(operand)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_from_syntax(left), _from_syntax(right))
        case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))) if 0 <= power <= 16:
            one: Extent = 1
            return reduce(_modest_product, [_from_syntax(base)] * power, one)
        case ast.Call(ast.Name("mod"), [left, right], []):
            return _OPERATORS[ast.Mod](_from_syntax(left), _from_syntax(right))
        case ast.Call(ast.Name(name), [left, right], []) if name in _CALLS:
            return _CALLS[name](_from_syntax(left), _from_syntax(right))
    raise SyntaxError(f"{ast.unparse(node)} is not built from +, -, *, //, %, min and max")


@lru_cache(maxsize=4096)
def parse_extents(text: str) -> Extents:
    """Reads a list such as `[b, (n + 1) // 2, 768]`. JAX's way of printing sizes reads too."""
    try:
        tree = ast.parse(text.strip().replace("^", "**"), mode="eval").body
        if not isinstance(tree, ast.List):
            raise SyntaxError("expected a list in square brackets")
        return tuple(map(_from_syntax, tree.elts))
    except (SyntaxError, ValueError, RecursionError, MemoryError, ZeroDivisionError) as error:
        raise InputError(f"cannot read the extents {text[:80]!r}: {error.args[0]}") from None


def format_extents(extents: Iterable[Extent]) -> str:
    return f"[{', '.join(map(str, extents))}]"


def format_sizes(sizes: Mapping[str, int]) -> str:
    return " and ".join(f"{name} = {size}" for name, size in sizes.items())
