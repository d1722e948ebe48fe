"""Running steps on one module, with the dumps and checks that the flags ask for."""

from __future__ import annotations

import inspect
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxlib.mlir import ir, passmanager

from systile.cli.output import write_file
from systile.cli.python_files import blame
from systile.opt import printing, reproducers
from systile.opt.catalogue import Step
from systile.opt.diagnostics import Collector, Diagnostic
from systile.opt.pipeline_text import format_pipeline
from systile.opt.timing import Timer
from systile_dialect.errors import SystileError
from systile_dialect.traversal import body, operations
from systile_dialect.verifier import verify
from systile_passes.base import Pass


@dataclass
class PassRunner:
    module: ir.Operation
    options: Namespace
    collector: Collector
    timer: Timer

    def run(self, steps: Sequence[Step]) -> None:
        """Stops at the first step that fails, whose errors are then in the collector."""
        options, module = self.options, self.module
        crash_file = options.mlir_pass_pipeline_crash_reproducer
        saved = (
            reproducers.snapshot(module) if crash_file or options.mlir_generate_reproducer else ""
        )
        if path := options.mlir_generate_reproducer:
            reproducers.write_reproducer(path, saved, steps, options.verify_each)
        if options.check_each:
            from systile.opt.equivalence import Baseline

            baseline = Baseline(module, self.collector.name, options.check_seed)
        for number, step in enumerate(steps):
            if local := crash_file and options.mlir_pass_pipeline_local_reproducer:
                saved = reproducers.snapshot(module)
            try:
                with self.timer.row(step.element.name):
                    self._run_step(step, number)
                if options.check_each and not self.collector.failed:
                    with self.timer.row("Equivalence"):
                        self.collector.diagnostics += baseline.differences(module, step)
            except (SystileError, ir.MLIRError) as error:
                self.collector.add_error(error)
            if self.collector.failed:
                if crash_file:
                    guilty = [step] if local else steps
                    reproducers.write_reproducer(crash_file, saved, guilty, options.verify_each)
                    note = f"{step.element.name} failed: reproducer generated at `{crash_file}`"
                    self.collector.diagnostics.append(Diagnostic("note", note))
                return

    def _run_step(self, step: Step, number: int) -> None:
        options, name = self.options, step.element.name
        before = options.mlir_print_ir_before_all or name in options.mlir_print_ir_before
        after = options.mlir_print_ir_after_all or name in options.mlir_print_ir_after
        if folder := options.mlir_print_ir_tree_dir:
            # MLIR's own files are numbered by pass manager, and we have one for each step.
            old = printing.as_text(self.module, options)
            if before:
                _write_dump(Path(folder, f"{number}_{name}.before.mlir"), old)
            self._apply(step, before=False, after=False)
            new = printing.as_text(self.module, options)
            if after and not (options.mlir_print_ir_after_change and new == old):
                _write_dump(Path(folder, f"{number}_{name}.mlir"), new)
        else:
            self._apply(step, before, after)

    def _apply(self, step: Step, before: bool, after: bool) -> None:
        if step.python:
            for module in _nested_modules(self.module, len(step.element.anchors)):
                self._apply_python(step.python, step.element.name, module, before, after)
            return
        manager = passmanager.PassManager.parse(format_pipeline([step.element]))
        if self.options.mlir_pass_statistics:
            manager.enable_statistics()
        manager = self._configured(manager, before, after)
        self.collector.run_native(step.element.name, manager, self.module)
        if self.options.verify_each and not self.collector.failed:
            verify(self.module)

    def _apply_python(
        self, step: Pass, name: str, module: ir.Operation, before: bool, after: bool
    ) -> None:
        failures: list[BaseException] = []

        def run(op: ir.Operation, handle: passmanager.ExternalPass) -> None:
            try:
                with self.collector.listening(op.context):
                    step.run(op)
                    if self.options.verify_each and op.verify():
                        verify(op)
            except BaseException as error:  # Unwinding through MLIR would abort the process.
                failures.append(error)
            if failures or self.collector.failed:
                handle.signal_pass_failure()

        manager = passmanager.PassManager("builtin.module")
        manager.add(run, type(step).__name__, name)
        try:
            self._configured(manager, before, after).run(module)
        except ir.MLIRError as native:
            error = failures[0] if failures else native
            if isinstance(error, Exception) and not isinstance(error, SystileError | ir.MLIRError):
                error = blame(error, Path(inspect.getfile(type(step))), f"{name} raised ")
            raise error from None

    def _configured(
        self, manager: passmanager.PassManager, before: bool, after: bool
    ) -> passmanager.PassManager:
        options = self.options
        manager.enable_verifier(options.verify_each)
        if before or after or options.mlir_print_ir_after_failure:
            sys.stderr.flush()
            manager.enable_ir_printing(
                print_before_all=before,
                print_after_all=after or options.mlir_print_ir_after_failure,
                print_module_scope=options.mlir_print_ir_module_scope,
                print_after_change=options.mlir_print_ir_after_change,
                print_after_failure=options.mlir_print_ir_after_failure,
                large_elements_limit=options.mlir_elide_elementsattrs_if_larger,
                enable_debug_info=options.mlir_print_debuginfo,
                print_generic_op_form=options.mlir_print_op_generic,
            )
        return manager


def _write_dump(path: Path, text: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, text)


def _nested_modules(module: ir.Operation, depth: int) -> list[ir.Operation]:
    if not depth:
        return [module]
    inner = (op for op in operations(body(module)) if op.name == "builtin.module")
    return [found for op in inner for found in _nested_modules(op, depth - 1)]
