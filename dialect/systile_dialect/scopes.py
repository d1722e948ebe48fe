"""Context variables that have a value for the length of a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

_T = TypeVar("_T")


@contextmanager
def setting(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    """Gives the variable this value, and its earlier one again at the end of the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
