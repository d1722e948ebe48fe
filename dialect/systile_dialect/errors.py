"""The errors that users see. Commands print them without a traceback."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from systile_dialect.locations import SourceLine


class SystileError(Exception):
    """A problem with a cause and, where there is one, a place."""

    def __init__(self, message: str, where: SourceLine | None = None) -> None:
        super().__init__(f"{where}: {message}" if where else message)
        self.message = message
        self.where = where


class InputError(SystileError, ValueError):
    """A file, an option or an argument is not what was asked for."""


class VerifyError(SystileError):
    """The IR breaks a rule of the dialect."""


class UnsupportedError(SystileError):
    """The program is valid, but systile cannot do what was asked with it."""


class UnsupportedOpError(UnsupportedError):
    """One op stands in the way. `kind` is its name, or `@target` for a custom call."""

    def __init__(self, kind: str, why: str, where: SourceLine | None = None) -> None:
        super().__init__(f"'{kind}' {why}", where)
        self.kind, self.why = kind, why

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.kind, self.why, self.where)
