"""The command line, in LLVM's manner: one dash or two, and any unknown flag names a pass."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

from systile.cli.process import VersionAction
from systile.opt.diagnostics import LEVELS
from systile.opt.pass_options import BOOLEANS, boolean
from systile.opt.pipeline_text import Element

SPLIT_MARKER = "// -----"


def _switch(help: str, default: bool = False) -> dict[str, Any]:
    """A flag that also takes `=true` or `=false`."""
    return {"help": help, "type": boolean, "default": default, "const": "true", "metavar": ""}


def _value(metavar: str, help: str, **more: Any) -> dict[str, Any]:
    """With `const`, the value may be left out, and can only follow `=`."""
    return {"help": help, "metavar": metavar, **more}


def _count(text: str) -> int:
    if not 0 <= int(text) < 2**63:
        raise ValueError
    return int(text)


_LIST: dict[str, Any] = {"action": "extend", "type": lambda text: text.split(","), "default": []}

FLAGS: dict[str, dict[str, dict[str, Any]]] = {
    "Passes": {
        "pass-pipeline": _value("TEXT", "as in 'builtin.module(func.func(cse))'; also -p"),
        "load-pass-plugin": _value("FILE", "a Python file, or a module, with passes", **_LIST),
        "list-passes": _switch("list the passes and their options"),
        "show-dialects": _switch("list the dialects"),
        "dump-pass-pipeline": _switch("print the pipeline before it runs"),
    },
    "Input": {
        "split-input-file": _value(
            "MARKER", f"treat each part between {SPLIT_MARKER} lines alone", const=SPLIT_MARKER
        ),
        "allow-unregistered-dialect": _switch("accept ops of unknown dialects"),
        "no-implicit-module": _switch("do not put a module around the top-level op"),
    },
    "Checks": {
        "verify-diagnostics": _value(
            "only-expected",
            "match diagnostics against expected-* comments",
            const="all",
            choices=("all", "only-expected"),
        ),
        "verify-each": _switch("verify after each pass; on unless =false", default=True),
        "verify-roundtrip": _switch("check that the IR prints and parses back unchanged"),
        "check-each": _switch("check after each pass that the results are still the same"),
        "check-seed": _value("N", "of the random inputs of --check-each", type=_count, default=0),
    },
    "Output": {
        "output": _value("FILE", "written only on success; also -o", default="-"),
        "output-split-marker": _value("MARKER", "between the parts", default=SPLIT_MARKER),
        "emit-bytecode": _switch("write MLIR bytecode"),
        "emit-bytecode-version": _value("N", "of the bytecode format", type=_count),
        "emit-portable-artifact": _value(
            "VERSION", "write a StableHLO artifact for that version", const="current"
        ),
        "mlir-print-op-generic": _switch("print ops in the generic form"),
        "mlir-print-debuginfo": _switch("print locations"),
        "mlir-pretty-debuginfo": _switch("print locations in a form that does not parse"),
        "mlir-print-local-scope": _switch("print without aliases"),
        "mlir-print-skip-regions": _switch("leave regions out"),
        "mlir-print-assume-verified": _switch("do not verify before printing"),
        "mlir-use-nameloc-as-prefix": _switch("name values after their locations"),
        "mlir-elide-elementsattrs-if-larger": _value("N", "elide larger constants", type=_count),
        "mlir-elide-resource-strings-if-larger": _value("N", "elide longer blobs", type=_count),
    },
    "Debugging": {
        "mlir-print-ir-before-all": _switch("dump the IR before each pass"),
        "mlir-print-ir-after-all": _switch("dump the IR after each pass"),
        "mlir-print-ir-before": _value("PASS,...", "dump the IR before these passes", **_LIST),
        "mlir-print-ir-after": _value("PASS,...", "dump the IR after these passes", **_LIST),
        "mlir-print-ir-after-change": _switch("of the dumps after a pass, only those that differ"),
        "mlir-print-ir-after-failure": _switch("dump the IR only after a pass that fails"),
        "mlir-print-ir-module-scope": _switch("dump the module, even for a pass on functions"),
        "mlir-print-ir-tree-dir": _value("DIR", "write the dumps to files there"),
        "mlir-print-op-on-diagnostic": _switch("show the op at fault; on unless =false", True),
        "mlir-disable-diagnostic-notes": _switch("leave out the notes of diagnostics"),
        "mlir-diagnostic-verbosity-level": _value(
            "LEVEL", "errors, warnings or remarks", choices=tuple(LEVELS), default="remarks"
        ),
        "mlir-timing": _switch("time the parser, each pass and the output"),
        "mlir-timing-display": _value(
            "tree|list", "in order, or slowest first", choices=("tree", "list"), default="tree"
        ),
        "mlir-pass-statistics": _switch("print the native passes' statistics"),
        "mlir-disable-threading": _switch("accepted: passes always run on one thread"),
        "mlir-generate-reproducer": _value("FILE", "save the input with the pipeline"),
        "mlir-pass-pipeline-crash-reproducer": _value("FILE", "the same, if a pass fails"),
        "mlir-pass-pipeline-local-reproducer": _switch("cut that down to the failing pass"),
        "run-reproducer": _switch("run the pipeline that is saved in the input"),
    },
}
_BY_NAME = {name: flag for group in FLAGS.values() for name, flag in group.items()}
_SHORT = {"o": "output", "p": "pass-pipeline", "h": "help"}
NAMES = (*_BY_NAME, "help", "version")


def usage_of(name: str) -> str:
    flag = _BY_NAME[name]
    value = f"[={flag['metavar']}]" if "const" in flag else f"={flag['metavar']}"
    return f"--{name}{value if flag['metavar'] else ''}"


def help_text() -> str:
    lines = [
        "usage: systile-opt [options] [passes] [FILE]\n",
        "Runs passes on a StableHLO file, or on stdin. Flags take one dash or two.",
        "A pass's options follow its flag, as in --my-pass='a=1 b=2,3'.",
    ]
    for title, group in FLAGS.items():
        lines.append(f"\n{title}:")
        lines += [f"  {usage_of(name):44} {flag['help']}" for name, flag in group.items()]
    return "\n".join([*lines, "\n  --help, --version\n"])


def parse_flags(argv: Sequence[str]) -> tuple[argparse.Namespace, list[Element]]:
    """The options, and the pass flags in order."""
    known, passes = [], []
    words = iter(argv)
    for word in words:
        name, equals, value = word.removeprefix("-").removeprefix("-").partition("=")
        name = _SHORT.get(name, name)
        if word == "--":
            known += [word, *words]
        elif word == "-" or not word.startswith("-"):
            known.append(word)
        elif name not in NAMES:
            passes.append(Element(name, value.strip()))
        elif name == "verify-diagnostics" and value.lower() in BOOLEANS:  # A switch in older MLIR.
            known += [f"--{name}=all"] * BOOLEANS[value.lower()]
        elif equals or "const" in _BY_NAME.get(name, {}):
            known.append(f"--{name}={value if equals else _BY_NAME[name]['const']}")
        else:
            known.append(f"--{name}")
    return _parser().parse_args(known), passes


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "systile-opt", "systile-opt [options] [passes] [FILE]", add_help=False, allow_abbrev=False
    )
    parser.add_argument("file", nargs="?", default="-")
    parser.add_argument("--help", action="store_true")
    parser.add_argument("--version", action=VersionAction)
    for name, flag in _BY_NAME.items():
        settings = {key: flag[key] for key in flag.keys() - {"const", "metavar"}}
        parser.add_argument(f"--{name}", **settings)
    return parser
