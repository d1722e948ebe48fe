"""Wraps functions of JAX's for the length of a trace, and then puts them back."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple

_INHERITED = object()


class Patch(NamedTuple):
    """`wrapper` is called in place of `owner.name`, with the original as its first argument."""

    owner: Any
    name: str
    wrapper: Callable[..., Any]


class Patches:
    """Some patches that are in place while any thread is inside `applied`.

    Other threads meet the wrappers meanwhile, so each must pass a stranger's call straight on.
    """

    def __init__(self, patches: Sequence[Patch]) -> None:
        self._patches = patches
        self._lock = threading.Lock()
        self._users = 0
        self._originals: list[Any] = []

    @contextmanager
    def applied(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._install()
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._remove()

    def _install(self) -> None:
        self._originals = [vars(owner).get(name, _INHERITED) for owner, name, _ in self._patches]
        wrapped = [_wrapped(getattr(p.owner, p.name, None), p.wrapper) for p in self._patches]
        for patch, function in zip(self._patches, wrapped, strict=True):
            setattr(patch.owner, patch.name, function)

    def _remove(self) -> None:
        for (owner, name, _), original in zip(self._patches, self._originals, strict=True):
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


def _wrapped(original: Any, wrapper: Callable[..., Any]) -> Callable[..., Any]:
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return wraps(original)(wrapped) if original else wrapped


WRAPPER_CODE = _wrapped(None, print).__code__
"""What a frame runs if it is the call of some patch."""
