"""Watches the model's own Python code for what a symbolic size cannot observe by itself.

`type(n)` calls no method of `n`, and neither does `except TypeError`. Both can send a symbolic
trace down a path that an integer would not take.
"""

from __future__ import annotations

import dis
import gc
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import takewhile
from traceback import walk_tb
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import jax

from systile.frontend.routes.patching import WRAPPER_CODE
from systile.frontend.routes.symbolic.recorder import Recorder, recorder_of
from systile.jax_internals import ARRAY_FUNCTION_FILES, SIZE_CLASS, whole_tracebacks
from systile_dialect.errors import UnsupportedError
from systile_dialect.locations import SourceLine, is_jax, is_machinery

_TYPE_TESTS = frozenset({"type", "is_symbolic_dim", "is_constant_dim"})
_SIZE_ATTRIBUTES = frozenset({"shape", "size", "nbytes"})
_FORWARDERS = frozenset({"meth", "op", "wrapper", "wrapped", "__call__"})
_REVEALING = frozenset({"__repr__", "__str__", "__format__", "__hash__", "str_short"})
# Python's protocols raise these as a matter of course.
_ROUTINE = AttributeError, KeyError, StopIteration, GeneratorExit, ImportError


def _callers(start: FrameType | None = None) -> Iterator[FrameType]:
    """The stack from the inside out, less the methods that `dataclass` generates."""
    frame: FrameType | None = start or sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code.co_filename != "<string>" or code.co_name not in ("__eq__", "__hash__", "__repr__"):
            yield frame
        frame = frame.f_back


def asker(through: tuple[str, ...] = ()) -> FrameType:
    """The innermost frame that is JAX's or the model's.

    Python, NumPy and the functions named in `through` only act for their caller.
    """
    frames = ((f, f.f_code.co_filename) for f in _callers() if f.f_code.co_name not in through)
    return next(frame for frame, file in frames if is_jax(file) or not is_machinery(file))


def is_for_model() -> bool:
    """Whether the model itself wants what is being done to a size.

    It does if it asked the size directly, or asked JAX to print or hash an array or its type.
    """
    between = [frame.f_code for frame in takewhile(lambda f: not is_model(f), _callers())]
    if sum(code is WRAPPER_CODE for code in between) > 1:
        return False  # One observer has led to another.
    of_jax = [code.co_name for code in between if is_jax(code.co_filename)]
    return not of_jax or of_jax[-1] in _REVEALING


def is_called_by_model() -> bool:
    """Whether the model called the observer that asks this, with no frame of JAX's between."""
    return is_model(next(_callers(sys._getframe(3))))


def is_model(frame: FrameType) -> bool:
    """Whether a frame is the user's or a library's, and so may know nothing of symbolic sizes."""
    return not is_machinery(frame.f_code.co_filename)


def refuse(recorder: Recorder, why: str) -> None:
    """Notes that this trace cannot serve, with the model's line that is running."""
    if recorder.refusal is None:
        frame = next(filter(is_model, _callers()), None)
        where = frame and SourceLine(frame.f_code.co_filename, frame.f_lineno, 1)
        inner = [each.f_code for each in takewhile(lambda f: f is not frame, _callers())]
        recorder.refusal = UnsupportedError(why + _within(reversed(inner)), where)


def _within(codes: Iterable[CodeType]) -> str:
    """Names the outermost of these that is one of JAX's array functions, if any is."""
    called = (code.co_name for code in codes if ARRAY_FUNCTION_FILES.search(code.co_filename))
    return next(
        (f", in JAX's {name.lstrip('_')}" for name in called if name not in _FORWARDERS), ""
    )


@lru_cache(maxsize=4096)
def _lines_asking_types(code: CodeType) -> dict[int, set[str]]:
    """Each line that names one of the tests of a type, with the names on it and just after it."""
    names: dict[int, set[str]] = defaultdict(set)
    asking = set()
    for step in dis.get_instructions(code):
        line = (step.positions and step.positions.lineno) or 0
        if isinstance(step.argval, str):
            names[line].add(step.argval)
            is_global = step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
            is_dtype_type = step.argval == "type" and not is_global
            if step.argval in _TYPE_TESTS and step.opname != "LOAD_CONST" and not is_dtype_type:
                asking.add(line)
    return {line: names[line] | names[line + 1] for line in asking}


def _holds_size(value: Any, depth: int = 3) -> bool:
    """Whether a size is in a value, its items or its attributes. None of the model's code runs."""
    if recorder_of(value) or not depth:
        return recorder_of(value) is not None
    if issubclass(type(value), type | ModuleType | FunctionType | jax.core.Tracer):
        return False
    return any(_holds_size(item, depth - 1) for item in gc.get_referents(value))


def _may_ask_type_of_size(frame: FrameType) -> bool:
    names = _lines_asking_types(frame.f_code).get(frame.f_lineno)
    if names is None:
        return False
    scopes = frame.f_locals, frame.f_globals
    named = (scope[name] for scope in scopes for name in names if name in scope)
    if names & _SIZE_ATTRIBUTES or any(map(_holds_size, named)):
        return True
    return any(_holds_size(value, depth=1) for value in frame.f_locals.values())


def _note_error(recorder: Recorder, at: FrameType, error: BaseException, traceback: Any) -> None:
    """Notes an error that reached the model's frame `at`, if a size may have caused it."""
    text = " ".join(each for each in error.args if type(each) is str)
    codes = [frame.f_code for frame, _ in walk_tb(traceback) if is_jax(frame.f_code.co_filename)]
    needs_number = SIZE_CLASS.__name__ in text or "requires a constant" in text
    if not needs_number and (not codes or isinstance(error, _ROUTINE)):
        return
    within = _within(codes)
    what = (
        "is needed as a Python number"
        if needs_number
        else f"that is symbolic raises {type(error).__name__}"
    )
    where = SourceLine(at.f_code.co_filename, at.f_lineno, 1)
    reason = UnsupportedError(f"a size {what}{within}", where)
    recorder.error = recorder.error or reason
    if needs_number and not within:  # More help with JAX's questions would not prevent it.
        recorder.refusal = recorder.refusal or reason


@contextmanager
def watching(recorder: Recorder) -> Iterator[None]:
    """Refuses the trace if the model asks the type of a size, or meets an error that one caused."""

    def on_event(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception":
            _note_error(recorder, frame, *argument[1:])
        elif event == "line" and _may_ask_type_of_size(frame):
            refuse(recorder, "the type of a size may be asked for")
        return on_event

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        if is_machinery(frame.f_code.co_filename):
            return None
        frame.f_trace_lines = not _TYPE_TESTS.isdisjoint(frame.f_code.co_names)
        return on_event

    outer = sys.gettrace()
    sys.settrace(on_call)
    try:
        with whole_tracebacks():
            yield
    finally:
        sys.settrace(outer)
