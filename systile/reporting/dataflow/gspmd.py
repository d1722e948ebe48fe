"""Turns GSPMD's `mhlo.sharding` strings, which older JAX and PyTorch write, into Shardy's.

GSPMD names no mesh. One with an axis for each prime factor of the device count can say the same:

    {devices=[2,4]<=[4,2]T(1,0)}    becomes    <@gspmd, [{"2_2"}, {"2_0", "2_1"}]>
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from math import isqrt, prod

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.attributes import kind_of
from systile_dialect.errors import InputError
from systile_dialect.locations import user_line
from systile_dialect.meshes import SHARDING, MeshAxis
from systile_dialect.traversal import body, functions, walk
from systile_passes.base import Pass

OLD = "mhlo.sharding"

_CONSTRAINT = "sdy.sharding_constraint"
_MOST_DEVICES = 1 << 24
_LIST = r"(\d{1,9}(?:,\d{1,9})*)"
_TILED = re.compile(rf"\{{devices=\[{_LIST}\](?:<=\[{_LIST}\](?:T\({_LIST}\))?)?")


def partitions(module: ir.Operation) -> int:
    """How many devices GSPMD's shardings split the module over."""
    found = (_TILED.match(attribute.value) for attribute in _annotations(module))
    return max((prod(_numbers(match[1])) for match in found if match), default=1)


def _annotations(module: ir.Operation) -> Iterator[ir.Attribute]:
    for function in functions(module):
        marked = [*builder.argument_attributes(function), *(op.attributes for op in walk(function))]
        yield from (each[OLD] for each in marked if OLD in each)


@dataclass(frozen=True)
class ImportGspmd(Pass):
    """Declares the mesh `@gspmd` of `devices` devices, and restates each sharding on it."""

    devices: int

    def run(self, module: ir.Operation) -> None:
        if self.devices > _MOST_DEVICES:
            raise InputError(f"{self.devices:,} devices are above the limit of {_MOST_DEVICES:,}")
        axes = ", ".join(f'"{axis.name}"={axis.size}' for axis in _axes([self.devices])[0])
        holder = ir.Module.parse(f"sdy.mesh @gspmd = <[{axes}]>")
        holder.body.operations[0].clone(ip=ir.InsertionPoint.at_block_begin(body(module)))
        super().run(module)

    def run_on_function(self, function: ir.Operation) -> None:
        marks = builder.argument_attributes(function)
        for value, mark in zip(body(function).arguments, marks, strict=True):
            if OLD in mark and (sharding := self._sharding(mark.pop(OLD).value, value)):
                mark[SHARDING] = ir.Attribute.parse(f"#sdy.sharding{sharding}")
        builder.set_argument_attributes(function, marks)
        for op in [op for op in walk(function) if OLD in op.attributes and len(op.results) == 1]:
            if not (sharding := self._sharding(op.attributes[OLD].value, op.result)):
                continue
            if kind_of(op) != "@Sharding":
                each = f"#sdy.sharding_per_value<[{sharding}]>"
                op.attributes[SHARDING] = ir.Attribute.parse(each)
                continue
            wanted = ir.Attribute.parse(f"#sdy.sharding{sharding}")
            with ir.InsertionPoint(op), op.location:
                new = builder.create(_CONSTRAINT, op.result.type, *op.operands, sharding=wanted)
            builder.replace(op, [new])

    def _sharding(self, text: str, value: ir.Value) -> str | None:
        """Shardy's text for a GSPMD sharding of `value`.

        None where the string leaves the choice open, or speaks of a manual region.
        """
        if not isinstance(value.type, ir.RankedTensorType):
            return None
        if text.startswith("{replicated"):
            return f"<@gspmd, [{', '.join(['{}'] * value.type.rank)}]>"
        if not (match := _TILED.match(text)):
            return None
        tiles = _numbers(match[1])
        # A plain list of devices is taken to be in order, which gives the same sizes.
        grid = _numbers(match[2] or match[1])
        order = _numbers(match[3]) if match[3] else list(range(len(grid)))
        fits = prod(tiles) == prod(grid) == self.devices and len(tiles) >= value.type.rank
        if not fits or sorted(order) != list(range(len(grid))):
            message = f"{text[:80]!r} does not shard a {value.type} over {self.devices} devices"
            raise InputError(message, user_line(value.location))
        groups = _axes(grid)
        free = [axis for index in order for axis in groups[index]]
        named = []
        for parts in tiles[: value.type.rank]:
            taken = []
            for prime in _primes(parts):
                free.remove(axis := next(axis for axis in free if axis.size == prime))
                taken.append(f'"{axis.name}"')
            named.append("{" + ", ".join(taken) + "}")
        return f"<@gspmd, [{', '.join(named)}]>"


def _axes(grid: Iterable[int]) -> list[list[MeshAxis]]:
    """The mesh axes that make up each axis of a grid of devices. Those of a size are numbered."""
    numbers: dict[int, Iterator[int]] = defaultdict(count)
    return [[MeshAxis(f"{p}_{next(numbers[p])}", p) for p in _primes(size)] for size in grid]


def _primes(number: int) -> Iterator[int]:
    while number > 1:
        prime = next((n for n in range(2, isqrt(number) + 1) if number % n == 0), number)
        number //= prime
        yield prime


def _numbers(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]
