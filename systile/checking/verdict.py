"""What a check found, for people and for scripts."""

from __future__ import annotations

import json
import math
import textwrap
from dataclasses import dataclass
from typing import Any, Literal

from systile.text import plural, printable_lines
from systile_dialect import dtypes
from systile_dialect.locations import SourceLine

JSON_VERSION = 1

Status = Literal["passed", "failed", "skipped"]
Names = tuple[str, str]
"""What to call two runs: the one that is expected, and the one that is judged."""


class _Record:
    def to_dict(self) -> Any:
        """Plain data that `json.dumps` accepts. NaN and the infinities are strings."""
        return _plain(vars(self))


@dataclass(frozen=True)
class Divergence(_Record):
    """One element on which two runs disagree, and the op that computed it."""

    op: str
    where: SourceLine | None
    index: tuple[int, ...] | None
    """None where the shapes or types differ; `values` then describes those."""
    values: dict[str, Any]
    """The element in each of the two runs, by the run's name. The expected one is first."""
    tolerance: float = 0.0
    output: int | None = None
    """The first result of the program that is wrong."""

    def __str__(self) -> str:
        place = f"{self.where}: " if self.where else ""
        what = "in shape or type" if self.index is None else f"at index {list(self.index)}"
        width = max(map(len, self.values)) + 1
        lines = [f"{place}'{self.op}' diverges {what}"]
        lines += [f"  {name + ':':{width}} {_text(value)}" for name, value in self.values.items()]
        if self.tolerance:
            lines.append(f"  rounding explains a difference of up to {self.tolerance:.3g}")
        if self.output is not None:
            lines.append(f"  result {self.output} of the program is wrong")
        return "\n".join(lines)


@dataclass(frozen=True)
class Finding(_Record):
    """The outcome of one comparison. It is true unless that failed."""

    name: str
    status: Status
    summary: str
    divergence: Divergence | None = None
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.status != "failed"

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        divergence = [str(self.divergence)] if self.divergence else []
        return "\n".join([self.summary, *divergence, *(f"note: {note}" for note in self.notes)])


@dataclass(frozen=True, repr=False)
class Verdict(_Record):
    """The findings of the four legs. It is true unless one of them failed."""

    target: str | None
    coverage: float | None
    masks: int
    sizes: dict[str, int]
    bucket: dict[str, int]
    legs: tuple[Finding, ...]
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return all(self.legs)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def divergence(self) -> Divergence | None:
        """The first one that any leg found."""
        return next((leg.divergence for leg in self.legs if leg.divergence), None)

    def __repr__(self) -> str:
        lines = [self._headline(), f"  {self._facts()}", ""]
        for number, leg in enumerate(self.legs, 1):
            status = "FAILED" if leg.status == "failed" else leg.status
            lead = f"  {number} {leg.name:9} {status:8}"
            lines.append(lead + textwrap.indent(str(leg), " " * len(lead)).lstrip())
        return printable_lines("\n".join([*lines, *(f"note: {note}" for note in self.notes)]))

    def _headline(self) -> str:
        subject = f"the program tiled for {self.target}" if self.target else "the tiled program"
        if not self.ok:
            return f"FAILED: {subject} did not pass every check"
        if any(leg.status == "skipped" for leg in self.legs):
            return f"OK: {subject} passed the checks that could run"
        return f"OK: {subject} agrees with the original"

    def _facts(self) -> str:
        facts = [] if self.coverage is None else [f"{self.coverage:.1%} of tensor ops run on tiles"]
        facts.append(plural(self.masks, "mask"))
        for name, size in self.sizes.items():
            bucket = f" in a bucket of {self.bucket[name]}" if name in self.bucket else ""
            facts.append(f"{name} = {size}{bucket}")
        return "; ".join(facts)

    def to_dict(self) -> Any:
        return {"version": JSON_VERSION, "ok": self.ok, **super().to_dict()}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return f"{value!s} ({dtypes.xla_name(value.dtype)})"


def _plain(value: Any) -> Any:
    """The value as dicts, lists, text and finite numbers."""
    if isinstance(value, _Record):
        return value.to_dict()
    if isinstance(value, SourceLine):
        return value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    plain = value.item() if hasattr(value, "item") else value
    if isinstance(plain, complex):
        return _plain((plain.real, plain.imag))
    return str(plain) if isinstance(plain, float) and not math.isfinite(plain) else plain
