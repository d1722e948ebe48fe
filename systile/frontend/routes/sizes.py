"""The size of each symbol in a call, before anything is traced."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from systile_dialect import extent as ex
from systile_dialect.errors import InputError
from systile_dialect.extent import Extent, Extents, Factor, format_sizes
from systile_dialect.signature import solve


def as_extent(size: Any) -> Extent:
    """An integer, or one of JAX's symbolic sizes, as an extent."""
    return ex.parse_extents(f"[{size}]")[0]


def as_spec(extent: Extent) -> str:
    """An extent as `jax.export.symbolic_shape` reads it."""

    def factor(each: Factor) -> str:
        if isinstance(each, str):
            return each
        return f"{each.function}({as_spec(each.left)}, {as_spec(each.right)})"

    terms = (
        f"{'-' if scale < 0 else '+'} {'*'.join([str(abs(scale)), *map(factor, factors)])}"
        for factors, scale in ex.terms(extent).items()
    )
    return " ".join(terms).removeprefix("+ ")


def avals_at(
    avals: Sequence[Any], extents: Iterable[Extents], sizes: Mapping[str, int]
) -> list[Any]:
    """The avals, with the shapes that their extents have at these sizes."""
    pairs = zip(avals, extents, strict=True)
    return [aval.update(shape=ex.shape_at(each, sizes)) for aval, each in pairs]


def _solve(
    extents: Sequence[Extents], shapes: Sequence[tuple[int, ...]], name: Callable[[int], str]
) -> dict[str, int]:
    """The size of each symbol at which the extents equal the shapes. Raises if there is none."""
    pairs = enumerate(zip(extents, shapes, strict=True))
    dynamic = [(index, wanted, shape) for index, (wanted, shape) in pairs if wanted != shape]
    sizes: dict[str, int] = {}
    solve([pair for _, wanted, shape in dynamic for pair in zip(wanted, shape, strict=True)], sizes)
    for index, wanted, shape in dynamic:
        solved = tuple(ex.substitute(extent, sizes) for extent in wanted)
        if unknown := sorted(ex.symbols(*solved)):
            raise InputError(
                f"the dynamic spec {ex.format_extents(wanted)} of {name(index)} does not tell the "
                f"size of {unknown[0]}: some axis must be {unknown[0]}, or a multiple of it"
            )
        if solved != shape or min(sizes.values()) < 0:
            raise InputError(
                f"{name(index)} has the shape {list(shape)}, which does not fit its dynamic spec "
                f"{ex.format_extents(wanted)}{(sizes and ' with ' + format_sizes(sizes)) or ''}"
            )
    return sizes


def conditions(*constraints: str) -> list[Extent]:
    """The extents that these constraints say are not negative."""
    found: list[Extent] = []
    for constraint in constraints:
        left, relation, right = re.split("(<=|>=|==)", constraint, maxsplit=1)
        (gap,) = ex.parse_extents(f"[({left}) - ({right})]")
        found += {">=": [gap], "<=": [-gap], "==": [gap, -gap]}[relation]
    return found


def require_constraints(constraints: Sequence[str], sizes: Mapping[str, int]) -> None:
    for constraint in constraints:
        if unknown := sorted(ex.symbols(conditions(constraint)[0]) - sizes.keys()):
            raise InputError(f"the constraint {constraint} names {unknown[0]}, but no spec does")
        if not ex.all_hold(conditions(constraint), sizes):
            raise InputError(
                f"the call has {format_sizes(sizes)}, which breaks the constraint {constraint}"
            )


def _with(text: str, replacements: Mapping[str, object]) -> str:
    return re.sub(r"\w+", lambda word: str(replacements.get(word[0], word[0])), text)


class Specs(NamedTuple):
    """The shape spec of each leaf of a call, and the constraints on their symbols."""

    leaves: Sequence[str | None]
    constraints: Sequence[str]
    name: Callable[[int], str]

    def fixing(self, sizes: Mapping[str, int]) -> Specs:
        """With numbers in place of some symbols. The host checks the constraints on those."""
        constraints = [each for each in self.constraints if _with(each, sizes) == each]
        return Specs([spec and _with(spec, sizes) for spec in self.leaves], constraints, self.name)

    def in_units(self, units: Mapping[str, int]) -> Specs:
        """With some symbols counting in units, as they must along an axis that devices share."""
        scaled = {name: f"{unit}*{name}" for name, unit in units.items()}
        leaves = [spec and _with(spec, scaled) for spec in self.leaves]
        return Specs(leaves, [_with(each, scaled) for each in self.constraints], self.name)

    def shapes(self, avals: Sequence[Any], scope: Any) -> list[tuple[Any, ...]]:
        """As JAX's symbolic sizes."""
        shapes = []
        for index, (spec, aval) in enumerate(zip(self.leaves, avals, strict=True)):
            try:
                shape = aval.shape
                if spec is not None:
                    shape = tuple(jax.export.symbolic_shape(spec, scope=scope, like=shape))
                if len(shape) != len(aval.shape):
                    raise ValueError(f"the spec has rank {len(shape)}")
            except (ValueError, TypeError, IndexError) as error:
                leaf = f"{self.name(index)}, {aval.str_short()}"
                raise InputError(
                    f"the dynamic spec {spec!r} does not fit {leaf}: {error}"
                ) from None
            shapes.append(shape)
        return shapes

    def extents(self, avals: Sequence[Any]) -> list[Extents]:
        """The extents of each leaf."""
        shapes = self.shapes(avals, jax.export.SymbolicScope())
        return [tuple(n if isinstance(n, int) else as_extent(n) for n in s) for s in shapes]

    def solve(self, avals: Sequence[Any]) -> tuple[list[Extents], dict[str, int]]:
        """The extents of each leaf, and the size of each symbol in them."""
        extents = self.extents(avals)
        return extents, _solve(extents, [aval.shape for aval in avals], self.name)
