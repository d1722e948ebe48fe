"""Reproducers: a module that carries the pipeline to run on it, in MLIR's format."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from jaxlib.mlir import ir

from systile.cli.output import write_file
from systile.opt.catalogue import Step
from systile.opt.pipeline_text import format_pipeline
from systile_dialect.errors import InputError

_PIPELINE = re.compile(r'mlir_reproducer:\s*\{[^"]*?pipeline:\s*"((?:[^"\\\n]|\\.)*)"')
_UNVERIFIED = re.compile(r"mlir_reproducer:.*verify_each:\s*false", re.DOTALL)


def snapshot(module: ir.Operation) -> str:
    return str(module.get_asm(enable_debug_info=True))


def write_reproducer(path: str, module_text: str, steps: Iterable[Step], verify_each: bool) -> None:
    pipeline = format_pipeline(step.element for step in steps)
    settings = [
        f"pipeline: {json.dumps(pipeline, ensure_ascii=False)}",
        "disable_threading: true",
        f"verify_each: {json.dumps(verify_each)}",
    ]
    listed = ",\n".join(f"      {setting}" for setting in settings)
    resource = f"  external_resources: {{\n    mlir_reproducer: {{\n{listed}\n    }}\n  }}"
    write_file(path, f"{module_text}\n{{-#\n{resource}\n#-}}\n".encode())


def saved_pipeline(text: str, name: str) -> str:
    if not (match := _PIPELINE.search(text)):
        raise InputError(f"{name} is not a reproducer: it has no saved pipeline")
    # MLIR writes a quote as \22.
    return re.sub(r'\\(22|["\\])', lambda escape: escape[1].replace("22", '"'), match[1])


def verifies_each(text: str) -> bool:
    """Whether a reproducer leaves `--verify-each` on."""
    return not _UNVERIFIED.search(text)
