"""Cuts the functions that are to be tiled out of a module, and puts the results back.

A region is a function with all that it calls. The work is done on a private copy, because JAX's
context admits no systile ops, and would keep every intermediate constant alive.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import count

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from systile.bytecode import as_bytecode
from systile.frontend.closures import closed_over_as_constants, with_zeros
from systile.frontend.dumps import dumping
from systile.frontend.settings import Settings
from systile.jax_internals import Lowering
from systile.loading.survey import callees
from systile.program import Program
from systile_dialect.context import new_context
from systile_dialect.traversal import body, function_name, functions, operations
from systile_passes.base import run_passes
from systile_passes.find_sharded_axes import ShardedAxes, has_placements
from systile_passes.pipeline import compile_module, may_change

_SIGNATURE = ("sym_name", "sym_visibility", "arg_attrs", "res_attrs", "no_inline")


def compile_regions(lowering: Lowering, wanted: dict[str, Settings]) -> ir.Module:
    """The module, with each of the wanted functions sent through the pipeline."""
    if not any(_is_worth_a_copy(lowering, settings) for settings in set(wanted.values())):
        return lowering.module
    host = _copy(lowering.module, new_context())
    with host.context, host.operation.location:
        symbols = ir.SymbolTable(host.operation)
        calls = {function_name(each): callees(each) for each in functions(host.operation)}
        # Shardings reach a region from the code around it.
        sharded = ShardedAxes(host.operation) if has_placements(host.operation) else None

        compiled = {}
        for root, settings, members in _regions(calls, wanted):
            region = _extract(host, symbols, root, members, calls)
            main = ir.SymbolTable(region.operation)["main"]
            if sharded:
                sharded.mark_signature(symbols[root], main, results=True)
            # A sharded array is not all here, and another host may hold the rest.
            constants = {} if sharded else lowering.functions[root].constants
            options = settings.options(lowering.platforms)
            constants = with_zeros(constants) if options.asks_only_for_speed else constants
            with closed_over_as_constants(region, constants):
                if settings.check:
                    settings.check(Program(region), options)
                observe = dumping(region.operation, settings.dump) if settings.dump else None
                if compile_module(region.operation, options, observe):
                    compiled[root] = region

        if not compiled:
            return lowering.module
        for root, region in compiled.items():
            _splice(host, symbols, root, region)
    run_passes(host.operation, ["symbol-dce"])
    return _copy(host, lowering.module.context)


def _is_worth_a_copy(lowering: Lowering, settings: Settings) -> bool:
    """With no target, most programs have nothing to gain, and reach XLA as JAX lowered them."""
    module, options = lowering.module.operation, settings.options(lowering.platforms)
    if settings.is_observed or may_change(module, options):
        return True
    # Looking at closed-over arrays may fetch them from the device, so that comes last.
    closed_over = (each.constants for each in lowering.functions.values())
    return may_change(module, options, closes_over_zeros=True) and any(map(with_zeros, closed_over))


def _copy(module: ir.Module, context: ir.Context) -> ir.Module:
    return ir.Module.parse(as_bytecode(module.operation), context)


def _regions(
    calls: dict[str, list[str]], wanted: dict[str, Settings]
) -> Iterator[tuple[str, Settings, list[str]]]:
    """Each region's root, settings and functions. It ends where other settings are wanted."""
    roots = [("main", wanted.get("main"))]
    for root, settings in roots:
        members = [root]
        for member in members:
            for callee in calls.get(member, ()):
                own = wanted[callee].within(settings) if callee in wanted else settings
                if own == settings:
                    if callee not in members:
                        members.append(callee)
                elif all(callee != known for known, _ in roots):
                    roots.append((callee, own))
        if settings:
            yield root, settings, members


def _extract(
    host: ir.Module,
    symbols: ir.SymbolTable,
    root: str,
    members: list[str],
    calls: dict[str, list[str]],
) -> ir.Module:
    """A module whose `main` is the root. The roots of other regions are only declared."""
    region = ir.Module.create()
    _copy_attributes(host.operation, region.operation, list(host.operation.attributes))
    with ir.InsertionPoint(region.body):
        for op in operations(host.body):
            if op.name != "func.func":
                op.clone()
        main, *_ = [symbols[member].operation.clone() for member in members]
        outside = (name for member in members for name in calls[member] if name not in members)
        for name in dict.fromkeys(outside):
            func.FuncOp(name, symbols[name].type, visibility="private")
    main.attributes["sym_name"] = ir.StringAttr.get("main")
    main.attributes["sym_visibility"] = ir.StringAttr.get("public")
    return region


def _splice(host: ir.Module, symbols: ir.SymbolTable, root: str, region: ir.Module) -> None:
    """Replaces the root. Helpers get new names, as code outside may call the untiled ones."""
    own_symbols = ir.SymbolTable(region.operation)
    compiled = functions(region.operation)
    for function in compiled:
        name = function_name(function)
        if name == "main":
            _copy_attributes(symbols[root], function, _SIGNATURE)
            symbols.erase(symbols[root])
            continue
        numbered = (f"{name}_{number}" for number in count())
        fresh = next(each for each in numbered if each not in symbols and each not in own_symbols)
        for user in compiled:
            ir.SymbolTable.replace_all_symbol_uses(name, fresh, user.operation)
        function.attributes["sym_name"] = ir.StringAttr.get(fresh)
    for function in compiled:
        body(host.operation).append(function)
        symbols.insert(function)


def _copy_attributes(source: ir.Operation, copy: ir.Operation, names: Iterable[str]) -> None:
    for name in names:
        if name in source.attributes:
            copy.attributes[name] = source.attributes[name]
        elif name in copy.attributes:
            del copy.attributes[name]
