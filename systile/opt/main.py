"""The `systile-opt` command."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from systile.cli.output import progress, read_source, write_file
from systile.cli.process import exit_code
from systile.cli.python_files import import_file, user_code
from systile.loading import formats
from systile.opt import catalogue, flags, reproducers
from systile.opt.catalogue import Step
from systile.opt.chunks import split_source
from systile.opt.diagnostics import Source
from systile.opt.driver import Driver
from systile.opt.pipeline_text import Element, format_pipeline, parse_pipeline
from systile.opt.timing import Timer
from systile_dialect.errors import InputError

_DIALECTS = (
    "arith,builtin,cf,chlo,func,gpu,llvm,math,memref,mhlo,nvgpu,nvvm,quant,scf,"
    "sdy,shape,stablehlo,systile,tensor,vector,vhlo"
)


def main(argv: Sequence[str] | None = None) -> int:
    return exit_code(_run, argv, "systile-opt", failure=1)


def _run(argv: Sequence[str]) -> int:
    options, pass_flags = flags.parse_flags(argv)
    for plugin in options.load_pass_plugin:
        _load_plugin(plugin)
    if options.help or options.list_passes:
        print(f"{flags.help_text()}\n" * options.help + catalogue.listing())
        return 0
    if options.show_dialects:
        print(f"Available Dialects: {_DIALECTS}")
        return 0
    if options.emit_bytecode_version is not None and not options.emit_bytecode:
        raise InputError("bytecode version while not emitting bytecode: add --emit-bytecode")
    anchor, steps = _steps(options.pass_pipeline, pass_flags, options)  # Before waiting on stdin.

    source, contents = _read(options.file)
    if options.run_reproducer:
        text = "\n".join(source.lines)
        anchor, steps = _steps(reproducers.saved_pipeline(text, source.name), pass_flags, options)
        options.verify_each &= reproducers.verifies_each(text)
    if options.dump_pass_pipeline:
        pipeline = format_pipeline(step.element for step in steps)
        print(f"Pass Manager with {len(steps)} passes:\n{pipeline}\n", file=sys.stderr)
    driver = Driver(options, source, anchor, steps, Timer())
    chunks: Sequence[str | bytes] = [contents]
    if options.split_input_file and isinstance(contents, str):
        chunks, warnings = split_source(source, options.split_input_file)
        driver.show(warnings)
    with progress("running passes", enabled=not _writes_natively(options)):
        outputs, successes = zip(*map(driver.process, chunks), strict=True)
    if all(successes) or options.output == "-":
        write_file(options.output, f"{options.output_split_marker}\n".encode().join(outputs))
    if options.mlir_timing:
        print(driver.timer.report(options.mlir_timing_display), file=sys.stderr)
    return 0 if all(successes) else 1


def _writes_natively(options: Namespace) -> bool:
    """Whether a flag has MLIR dump the IR.

    MLIR writes its dumps straight to the terminal, where a spinner would garble them.
    """
    return any(value for flag, value in vars(options).items() if flag.startswith("mlir_print_ir"))


def _load_plugin(plugin: str) -> None:
    """Imports a Python file or module. That registers each subclass of `Pass` that it defines."""
    if plugin.endswith((".so", ".dylib")):
        raise InputError(f"cannot load {plugin}: a plug-in is a Python file or module")
    if plugin.endswith(".py") or Path(plugin).is_file():
        import_file(Path(plugin))
    else:
        with user_code(Path(plugin)):
            import_module(plugin)


def _read(file: str) -> tuple[Source, str | bytes]:
    name, data = read_source(file)
    if formats.is_binary(data):
        return Source(name, []), data
    text = formats.decode(data, name)
    return Source(name, text.split("\n")), text


def _steps(
    pipeline: str | None, pass_flags: Sequence[Element], options: Namespace
) -> tuple[str, list[Step]]:
    """The op that the pipeline is for, and its steps."""
    try:
        steps = list(catalogue.resolve(pass_flags, nest=True))
    except catalogue.UnknownPassError as error:
        unknown = catalogue.UnknownPassError(error.name, flags.NAMES)
        raise InputError(f"unknown command line argument: {unknown}") from None
    anchor = "any"
    if pipeline is not None:
        if pass_flags:
            raise InputError("'--pass-pipeline' option can't be used with individual pass options")
        anchor, elements = parse_pipeline(pipeline)
        if anchor not in ("any", "builtin.module"):  # The top-level op sits in a module of ours.
            elements = [each._replace(anchors=(anchor, *each.anchors)) for each in elements]
        steps = list(catalogue.resolve(elements, nest=False))
    for name in (*options.mlir_print_ir_before, *options.mlir_print_ir_after):
        catalogue.require_known(name)
    return anchor, steps
