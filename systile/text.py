"""Text for terminals and logs."""

from io import StringIO
from typing import Any


def plural(count: int, noun: str) -> str:
    """A count with its noun, as in `1 mask` and `1,024 masks`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """The text with `?` for each unprintable character.

    Names and source text must not steer a terminal, or hide what follows them.
    """
    return "".join(char if char.isprintable() else "?" for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def rendered(renderable: Any, width: int) -> str:
    """What rich would print, without colour. It reads no markup in strings."""
    from rich.console import Console

    file = StringIO()
    Console(
        file=file, width=width, color_system=None, markup=False, emoji=False, force_jupyter=False
    ).print(renderable)
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())
