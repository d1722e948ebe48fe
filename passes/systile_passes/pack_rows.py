"""Turns a function of one row into a program on a whole ragged batch."""

from dataclasses import dataclass
from itertools import count

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.rows import RowMap, row_maps
from systile_dialect.signature import BUCKET, bucket_of, requirements_of, set_requirements
from systile_dialect.traversal import body, enclosing_function, function_name, functions
from systile_passes.base import Pass
from systile_passes.rows.writing import RowWriter
from systile_passes.tile_tensors import enter_bucket


@dataclass(frozen=True)
class PackRows(Pass):
    """Replaces each `systile.map_rows` by ops on the rows set end to end, and loops over them.

    An op that treats each position alone runs once, with the total length as its extent. Any other
    runs row by row, in the first level that holds the row. A result that is summed over the rows
    is one contraction where it can be. So for the row

        %y = stablehlo.dot_general %x, %w : tensor<?x8xf32, #systile.extents<[n, 8]>>
        %s = stablehlo.reduce(%y init: %zero) applies stablehlo.add across dimensions = [0]

    it writes, with one such loop for each level,

        "systile.bind"(sum of the lengths) {symbol = "rows0_total0"}
        %y = stablehlo.dot_general %x, %w : tensor<?x8xf32, #systile.extents<[rows0_total0, 8]>>
        stablehlo.while {
          "systile.bind"(this row's length) {symbol = "rows0_0_n"}
          %row = a window of %y : tensor<?x8xf32, #systile.extents<[rows0_0_n, 8]>>
          %s = stablehlo.reduce(%row init: %zero) applies stablehlo.add across dimensions = [0]
        }

    `bucket` gives the largest size of each of the function's own symbols, as in `t=1024`. With
    `groups`, the loops are written for systile-group-rows.
    """

    NAME = "systile-pack-rows"

    bucket: tuple[str, ...] = ()
    groups: bool = False

    def run(self, module: ir.Operation) -> None:
        callees = {}
        for number, op in enumerate(row_maps(module)):
            rows = RowMap(op)  # Read only now, as packing an earlier map replaces its operands.
            if rows.callee:
                callees[rows.callee] = rows.function
            self._pack(rows, f"rows{number}", module)
        for function in callees.values():
            function.erase()

    def _pack(self, rows: RowMap, name: str, module: ir.Operation) -> None:
        host = enclosing_function(rows.op)
        ranges = enter_bucket(host, self.bucket)
        if not rows.callee:
            _adopt_helpers(rows.function, module)
        scratch = ir.Module.create()
        row = rows.function.clone(ip=ir.InsertionPoint(scratch.body)).operation
        with ir.InsertionPoint(rows.op), rows.op.location:
            writer = RowWriter(rows, row, name, ranges, self.groups)
            builder.replace(rows.op, writer.write())
        host.attributes[BUCKET] = builder.attribute(bucket_of(host) | writer.bucket)
        set_requirements(host, dict.fromkeys((*requirements_of(host), *writer.assumed)))


def _adopt_helpers(row: ir.Operation, module: ir.Operation) -> None:
    """Copies what the row calls, such as combiners, from its own module under new names."""
    symbols, own = ir.SymbolTable(module), functions(row.parent.operation)
    helpers = [each for each in own if function_name(each) != "main"]
    for helper in helpers:
        old = function_name(helper)
        new = next(name for i in count() if (name := f"row_{old}_{i}") not in symbols)
        for user in own:
            ir.SymbolTable.replace_all_symbol_uses(old, new, user)
        helper.attributes["sym_name"] = ir.StringAttr.get(new)
    for helper in helpers:
        helper.clone(ip=ir.InsertionPoint(body(module)))
