"""Figures as people read them."""

from __future__ import annotations

from collections.abc import Sequence
from math import log10
from pathlib import PurePath

_BINARY = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def size(count: float) -> str:
    return _scaled(count, _BINARY, 1024)


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "us", "ms", "s"), 1000) if seconds else "0 s"


def short(amount: float) -> str:
    """A positive amount in a few characters, such as 100T, for the axis of a chart."""
    power = min(max(int(log10(amount) + 1e-9) // 3, 0), 5)
    return f"{amount / 1000**power:.3g}{' kMGTP'[power]}".strip()


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    return f"{share:.1%}" if 0.0005 <= share < 0.0995 else f"{share:.0%}"


def place(file: str, line: int) -> str:
    """`file:line`, without the folders, which say more about a machine than about a model."""
    return f"{PurePath(file).name}:{line}" if file else "(no line)"


def _scaled(amount: float, units: Sequence[str], step: int) -> str:
    power = 0
    while abs(amount) >= 999.5 and power < len(units) - 1:
        amount, power = amount / step, power + 1
    digits = 0 if not power or abs(amount) >= 99.95 else 1 if abs(amount) >= 9.995 else 2
    return f"{amount:,.{digits}f} {units[power]}"
