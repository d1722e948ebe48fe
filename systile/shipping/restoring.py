"""`systile.restore`: serves a saved function, without its code."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from systile.dynamic.cache import BuildCache
from systile.dynamic.resizing import is_key, resizer
from systile.jax_internals import is_top_level, placed_type
from systile.lowering_scopes import already_lowered
from systile.shipping import trees
from systile.shipping.folder import files_of, read_file, read_manifest
from systile_dialect import extent as ex
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.extent import Extents
from systile_dialect.signature import solve

_MOST_SHAPES = 4096
Json = Mapping[str, Any]


def restore(folder: str | os.PathLike[str]) -> Restored:
    """The function that `save` wrote to this folder. It takes the same arguments."""
    return Restored(Path(folder).expanduser())


def _extents(entries: Sequence[str | int]) -> Extents:
    return ex.parse_extents(ex.format_extents(entries))  # type: ignore[arg-type]


class Restored:
    """Called like the function that was saved. Each bucket is compiled when it is first needed."""

    def __init__(self, folder: Path) -> None:
        self.manifest = read_manifest(folder)
        self._files = {}
        for name, digest in files_of(self.manifest).items():
            data = read_file(folder, name, digest)
            try:
                self._files[name] = jax.export.deserialize(bytearray(data))
            except Exception as error:  # A flatbuffer of another JAX can fail in any way.
                raise InputError(
                    f"jax {jax.__version__} cannot read {folder / name}, which jax "
                    f"{self.manifest['jax']} wrote: {error}"
                ) from None
        self._static = {
            each["argument"] for call in self.manifest["calls"] for each in call["static"]
        }
        self._jitted: dict[str, Any] = {}
        self._ready = BuildCache[Callable[[list[Any]], Any]](_MOST_SHAPES)

    @property
    def compiles(self) -> int:
        """How many buckets have been compiled."""
        return len(self._jitted)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_top_level():
            raise UnsupportedError("a restored function cannot run under jit, grad or vmap")
        if jax.config.jax_enable_x64 != self.manifest["x64"]:
            raise InputError(f"the function was saved with jax_enable_x64={self.manifest['x64']}")
        positional, static = list(args), {}
        heads = [*self.manifest["parameters"], *range(len(self.manifest["parameters"]), len(args))]
        for name in self._static:
            if name in heads[: len(args)]:
                static[name], positional[heads.index(name)] = args[heads.index(name)], None
            elif name in kwargs:
                static[name] = kwargs.pop(name)
        texts = {name: trees.described(value)["value"] for name, value in static.items()}
        leaves, tree = jax.tree.flatten((positional, kwargs))
        key: Hashable = tree, *texts.items(), *(placed_type(x) or _type_of_other(x) for x in leaves)
        return self._ready.get(key, lambda: self._prepare(tree, leaves, texts))(leaves)

    def _find(
        self, given: Mapping[trees.Path, Any], static: Mapping[Any, str]
    ) -> tuple[Json, dict[str, int], Json, Json]:
        """The saved call that has such arguments, their sizes, and the program and bucket."""
        faults = []
        for call in self.manifest["calls"]:
            try:
                _require_static(static, call)
                sizes = _sizes_in(given, call)
                return call, sizes, *_bucket_for(call, sizes)
            except InputError as fault:
                faults.append(fault)
        raise max(faults, key=lambda fault: isinstance(fault, _NoBucket))

    def _prepare(
        self, tree: Any, example: Sequence[Any], static: Mapping[Any, str]
    ) -> Callable[[list[Any]], Any]:
        """A function that serves the calls whose leaves are of the same types as `example`."""
        numbers = trees.numbers_by_path(tree, self.manifest["parameters"])
        given = {path: example[number] for path, number in numbers.items()}
        call, sizes, program, bucket = self._find(given, static)
        order = [numbers[tuple(each["path"])] for each in call["inputs"]]
        exported = self._files[bucket["file"]]
        here = jax.export.default_export_platform()
        if here not in exported.platforms:
            saved = " and ".join(exported.platforms)
            raise InputError(f"the function was saved for {saved}, but JAX runs on {here} here")
        jitted = self._jitted.setdefault(bucket["file"], jax.jit(exported.call))
        keys = [place for place, number in enumerate(order) if _holds_keys(example[number])]
        arrays = _stored(example, order, keys)
        pads = {
            place: resizer(x, aval.shape)
            for place, (x, aval) in enumerate(zip(arrays, exported.in_avals, strict=False))
            if np.shape(x) != aval.shape
        }
        added = [jax.device_put(np.int32(sizes[name])) for name in program["sizes"]]
        shapes = [ex.shape_at(_extents(each), sizes) for each in program["outputs"]]
        build = trees.builder_of(call["results"])

        def run(leaves: list[Any]) -> Any:
            arrays = _stored(leaves, order, keys)
            for place, pad in pads.items():
                arrays[place] = pad(arrays[place])
            with already_lowered():
                results = list(jitted(*arrays, *added))
            for place, (result, shape) in enumerate(zip(results, shapes, strict=True)):
                if result.shape != shape:
                    results[place] = resizer(result, shape)(result)
            for place, impl in call["key_results"]:
                results[place] = jax.random.wrap_key_data(results[place], impl=impl)
            return build(results)

        return run


def _holds_keys(leaf: Any) -> bool:
    return is_key(getattr(leaf, "dtype", float))


def _stored(leaves: Sequence[Any], order: Sequence[int], keys: Sequence[int]) -> list[Any]:
    arrays = [leaves[number] for number in order]
    for place in keys:
        arrays[place] = jax.random.key_data(arrays[place])
    return arrays


def _type_of_other(leaf: Any) -> tuple[Any, ...]:
    """The part of a cache key that stands for a leaf that is not a plain array."""
    return type(leaf), getattr(leaf, "shape", None), getattr(leaf, "dtype", None)


def _require_static(given: Mapping[Any, str], call: Json) -> None:
    """Refuses static arguments that differ from those of a saved call.

    None may stand for an object whose class this process lacks.
    """
    saved = {each["argument"]: each for each in call["static"]}
    for name in {*given, *saved}:
        each, text = saved.get(name, {"value": "its default", "is_plain": True}), given.get(name)
        if text != each["value"] and (each["is_plain"] or text != "None"):
            raise InputError(f"{trees.shown((name,))} is static, and was saved as {each['value']}")


def _sizes_in(given: Mapping[trees.Path, Any], call: Json) -> dict[str, int]:
    """The size of each symbol. Raises InputError if these leaves are not such a call's."""
    wanted = {tuple(each["path"]): each for each in call["inputs"]}
    for path in (*wanted, *given):
        if path not in given or path not in wanted:
            fault = "is missing" if path in wanted else "is no argument of the saved function"
            raise InputError(f"{trees.shown(path)} {fault}")
    equations = {}
    for path, each in wanted.items():
        try:
            aval = jax.typeof(given[path])
        except TypeError:
            raise InputError(f"{trees.shown(path)} is not an array") from None
        if str(aval.dtype) != each["dtype"] or aval.ndim != len(each["shape"]):
            raise _mismatch(path, given[path], each)
        if aval.weak_type != each["weak"]:
            saved = "a Python number" if each["weak"] else "an array of a stated type"
            raise InputError(f"{trees.shown(path)} was saved as {saved}, which promotes otherwise")
        equations[path] = list(zip(_extents(each["shape"]), aval.shape, strict=True))
    sizes: dict[str, int] = {}
    solve([pair for pairs in equations.values() for pair in pairs], sizes)
    for path, pairs in equations.items():
        if any(ex.substitute(extent, sizes) != size for extent, size in pairs):
            raise _mismatch(path, given[path], wanted[path])
    return sizes


def _mismatch(path: trees.Path, leaf: Any, wanted: Json) -> InputError:
    aval, shape = jax.typeof(leaf), ex.format_extents(wanted["shape"])
    return InputError(
        f"{trees.shown(path)} is {aval.dtype}{list(aval.shape)}, but the saved function takes "
        f"{wanted['dtype']}{shape}"
    )


class _NoBucket(InputError):
    """The arguments are of the right kind, but their sizes are not served."""


def _bucket_for(call: Json, sizes: Mapping[str, int]) -> tuple[Json, Json]:
    """The first program whose guards hold, and the first of its buckets that holds the sizes."""
    listed = ex.format_sizes(sizes)
    for name, top in call["top"].items():
        if sizes[name] > top:
            raise _NoBucket(
                f"{name} is {sizes[name]}, above the top bucket that was saved, {top}: "
                "warm up further before saving"
            )
    for program in call["programs"]:
        if ex.all_hold(_extents(program["guards"]), sizes):
            if "error" in program:
                raise _NoBucket(f"the function does not take {listed}: {program['error']}")
            for bucket in program["buckets"]:
                if all(sizes[name] <= most for name, most in bucket["sizes"].items()):
                    return program, bucket
            break
    raise _NoBucket(f"no bucket was saved for {listed}: the function rejects it, or was not warmed")
