"""Scopes that decide whether what JAX lowers goes through the pipeline."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax

from systile_dialect.scopes import setting

# The hook's settings are part of the key of each of JAX's caches. Adding to those keys makes every
# existing entry miss once, so it waits for the first hook.
_hook: Any = None
_creating_hook = threading.Lock()
_untouched: ContextVar[bool] = ContextVar("untouched", default=False)


@contextmanager
def hooked(settings: Hashable) -> Iterator[None]:
    """Makes these the settings of every lowering in the scope."""
    global _hook
    with _creating_hook:
        _hook = _hook or jax.make_user_context(default_value=None)
    with _hook(settings):
        yield


def hook_settings() -> Any:
    """The settings of the innermost hook; None outside any."""
    return _hook.value if _hook else None


@contextmanager
def untouched() -> Iterator[None]:
    """Lowers programs as they were written, whatever the hook, `systile.jit` or `disable_jit` say.

    For systile's own captures. The function must be a new one, or JAX may have it cached.
    """
    with already_lowered(), jax.disable_jit(False), _hook(None) if _hook else nullcontext():
        yield


already_lowered = partial(setting, _untouched, True)
"""A scope whose lowerings skip the pipeline, as they hold what it has already made.

It changes no key of JAX's caches.
"""


def is_untouched() -> bool:
    return _untouched.get()
