"""What commands read and write: a source, JSON, whole files, and progress."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from systile.loading.formats import STDIN, name_of, read_file, read_stream
from systile.progress import PROGRESS
from systile_dialect.errors import InputError
from systile_dialect.scopes import setting


def read_source(path: str) -> tuple[str, bytes]:
    """What messages call a file, and its contents. `-` is stdin."""
    if path == "-":
        return STDIN, read_stream(sys.stdin.buffer, STDIN)
    return name_of(path), read_file(Path(path))


def print_json(document: Any) -> None:
    """Prints a document as strict JSON, in which NaN and the infinities become strings."""
    print(json.dumps(json.loads(json.dumps(document), parse_constant=str), indent=2))


def require_apart(outputs: Sequence[str | None], inputs: Sequence[str | None]) -> None:
    """Refuses outputs that would overwrite an input, or each other. `-` is stdout or stdin."""
    taken = {Path(path).resolve() for path in inputs if path and path != "-"}
    for path in filter(None, outputs):
        if (place := Path(path).resolve()) in taken and (place.is_file() or not place.exists()):
            name = "standard output" if path == "-" else path
            raise InputError(f"{name} is already an input or an output: write to another file")
        taken.add(place)


@contextmanager
def output_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A binary file that takes the name `path` only if the block succeeds. `-` is stdout."""
    if str(path) == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
        return
    if Path(path).exists() and not Path(path).is_file():  # Such as /dev/null: never replace it.
        with open(path, "wb") as stream:
            yield stream
        return
    final = Path(path).resolve()
    draft = final.with_name(f".systile-{os.urandom(6).hex()}.tmp")
    try:
        file = draft.open("xb")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
        if final.exists():
            shutil.copymode(final, draft)
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: str | os.PathLike[str], data: bytes) -> None:
    with output_file(path) as file:
        file.write(data)


@contextmanager
def progress(stage: str, *, enabled: bool = True) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, and nothing in a pipe. Yields a function to name the next stage."""
    if not (enabled and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    text = TextColumn("{task.description} {task.fields[count]}", markup=False)
    with Progress(
        *(SpinnerColumn(), text, TimeElapsedColumn()),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        task = display.add_task(stage, count="")
        with setting(PROGRESS, lambda done, all_: display.update(task, count=f"{done}/{all_} ops")):
            yield lambda next_stage: display.update(task, description=next_stage, count="")
