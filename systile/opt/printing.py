"""The result as text, as bytecode or as a portable artifact."""

from __future__ import annotations

import re
from argparse import Namespace

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from systile.bytecode import as_bytecode
from systile_dialect.errors import InputError


def as_text(op: ir.Operation, options: Namespace) -> bytes:
    text = op.get_asm(
        binary=True,
        large_elements_limit=options.mlir_elide_elementsattrs_if_larger,
        large_resource_limit=options.mlir_elide_resource_strings_if_larger,
        enable_debug_info=options.mlir_print_debuginfo,
        pretty_debug_info=options.mlir_pretty_debuginfo,
        print_generic_op_form=options.mlir_print_op_generic,
        use_local_scope=options.mlir_print_local_scope,
        use_name_loc_as_prefix=options.mlir_use_nameloc_as_prefix,
        assume_verified=options.mlir_print_assume_verified,
        skip_regions=options.mlir_print_skip_regions,
    )
    return bytes(text) + b"\n"


def as_artifact(module: ir.Module, version: str) -> bytes:
    oldest, newest = stablehlo.get_minimum_version(), stablehlo.get_current_version()
    if version != "current" and not re.fullmatch(r"[0-9]{1,6}\.[0-9]{1,6}\.[0-9]{1,6}", version):
        raise InputError(f"{version!r} is not a StableHLO version: give {oldest} to {newest}")
    try:
        target = newest if version == "current" else version
        return bytes(stablehlo.serialize_portable_artifact(module, target))
    except ValueError:
        raise InputError(f"cannot serialise the module for StableHLO {target}") from None


def verify_roundtrip(module: ir.Operation) -> None:
    def generic(op: ir.Operation) -> str:
        return str(op.get_asm(print_generic_op_form=True))

    for form, saved in (("text", module.get_asm()), ("bytecode", as_bytecode(module))):
        if generic(ir.Module.parse(saved, module.context).operation) != generic(module):
            raise InputError(f"the module changes when it is written as {form} and read back")
