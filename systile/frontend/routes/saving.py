"""`save`: each warmed bucket as a `jax.export` file, with a manifest that says when it serves."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from math import prod
from pathlib import Path
from typing import Any

import jax

from systile.dynamic.resizing import is_key
from systile.frontend.routes.calls import Invocation
from systile.frontend.routes.cover import Cover, Piece
from systile.frontend.routes.explaining import located
from systile.frontend.routes.plans import Building
from systile.frontend.routes.routing import Router
from systile.frontend.routes.serving import Server
from systile.frontend.routes.sizes import conditions
from systile.frontend.routes.survey import samples
from systile.frontend.routes.symbolic.route import Way
from systile.frontend.routes.traces import Results, Sizes, Trace
from systile.jax_internals import function_name, key_kind
from systile.lowering_scopes import untouched
from systile.program import Program
from systile.runtime import Embedded
from systile.shipping import trees
from systile.shipping.folder import SUFFIX, digest, write_manifest, writing
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.extent import Extent, all_hold
from systile_passes.pipeline import Options

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
_Pieces = tuple[Piece, ...]
"""What serves some sizes, on each platform."""


def save(server: Server, folder: str | os.PathLike[str], platforms: Sequence[str] | None) -> None:
    """Writes the compiled buckets and their manifest to `folder`."""
    platforms = [platforms] if isinstance(platforms, str) else platforms
    if unknown := [each for each in platforms or () if each not in _PLATFORMS]:
        raise InputError(f"{unknown[0]!r} is no platform: name some of {', '.join(_PLATFORMS)}")
    with writing(folder) as draft:
        try:
            calls = list(_calls(server, draft, platforms))
        except UnsupportedError as reason:
            reason = located(reason, server.request.function)
            raise UnsupportedError(
                "the function cannot be saved, as it needs the exact route, which runs its Python "
                f"for each new shape: {reason.message}",
                reason.where,
            ) from None
        if not calls:
            raise InputError("no bucket is compiled, so none can be saved: call warm_up first")
        about = {
            "function": function_name(server.request.function),
            "jax": jax.__version__,
            "x64": bool(jax.config.jax_enable_x64),
            "parameters": server.dynamic.positional,
        }
        write_manifest(draft, about | {"calls": calls})


def _calls(server: Server, folder: Path, platforms: Sequence[str] | None) -> Iterator[Any]:
    """The manifest's entry for each kind of call that has a bucket."""
    seen: list[Any] = []
    for call, router in server.routers.values():
        if router.needs_python:
            raise router.needs_python
        if warmed := [bucket for way in router.ways for bucket in way.variant.warmed]:
            arguments = _arguments(call, router, server.dynamic.positional)
            if (arguments, call.static) not in seen and any(arguments == a for a, _ in seen):
                raise InputError(
                    "two calls differ only in a static argument that prints alike, so a "
                    "restored function could not tell them apart: save a function for each"
                )
            seen.append((arguments, call.static))
            writer = _Writer(router, platforms or [router.subject.platform], folder)
            yield arguments | writer.programs(warmed)


def _arguments(call: Invocation, router: Router, parameters: Sequence[str]) -> dict[str, Any]:
    numbers = trees.numbers_by_path(call.tree, parameters)
    subject = router.subject
    inputs = [
        {
            "path": path,
            "dtype": str(subject.avals[i].dtype),
            "shape": _json(subject.extents[i]),
            "weak": subject.avals[i].weak_type,
        }
        for path, i in sorted(numbers.items(), key=lambda pair: pair[1])
    ]
    static = [
        {"argument": trees.head_of(place, parameters)} | trees.described(value)
        for place, _, value in call.static
    ]
    return {"inputs": inputs, "static": static}


def _json(extents: Sequence[Extent | None]) -> list[int | str]:
    return [each if isinstance(each, int) else str(each) for each in extents]


class _Writer:
    """Writes the buckets of one kind of call."""

    def __init__(self, router: Router, platforms: Sequence[str], folder: Path) -> None:
        self._router, self._folder = router, folder
        self._platforms = list(dict.fromkeys(platforms))
        self._covers = [Cover(self._router_for(platform)) for platform in self._platforms]

    def _router_for(self, platform: str) -> Router:
        router, building = self._router, self._router.building
        if platform == router.subject.platform:
            return router
        other = Building(building.settings, platform, is_partitioned=building.is_partitioned)
        return Router(replace(router.subject, platform=platform), other)

    def programs(self, warmed: Sequence[Sizes]) -> dict[str, Any]:
        top = {name: max(bucket[name] for bucket in warmed) for name in warmed[0]}
        found = sorted(self._survey(warmed, top), key=lambda f: sum(p.freedom for p in f[0]))
        results = self._router.ways[0].symbolic.results
        keys = [(i, key_kind(a.dtype)) for i, a in enumerate(results.types) if is_key(a.dtype)]
        return {
            "platforms": self._platforms,
            "top": top,
            "results": trees.to_json(results.tree.unflatten(range(len(results.types)))),
            "key_results": keys,
            "programs": [self._program(pieces, buckets, results) for pieces, buckets in found],
        }

    def _survey(self, warmed: Sequence[Sizes], top: Sizes) -> list[tuple[_Pieces, list[Sizes]]]:
        """What serves each class of sizes, with the warmed buckets that such sizes get."""
        edges = {name: sorted({bucket[name] for bucket in warmed}) for name in top}
        stated = conditions(*self._router.subject.specs.constraints)
        # With several symbols, the empty cases would outnumber the others.
        spans = {name: range(int(len(top) > 1), most + 1) for name, most in top.items()}

        def questions() -> set[Extent]:
            return {*stated, *(each for cover in self._covers for each in cover.router.classes)}

        found: dict[tuple[int, ...], tuple[_Pieces, list[Sizes]]] = {}
        for sizes in samples(spans, questions, lambda name, n: bisect_left(edges[name], n)):
            holding = [each for each in warmed if all(n <= each[s] for s, n in sizes.items())]
            if holding and all_hold(stated, sizes):
                pieces = tuple(cover.piece_for(sizes) for cover in self._covers)
                _, buckets = found.setdefault(tuple(map(id, pieces)), (pieces, []))
                buckets.append(min(holding, key=_volume))
        return list(found.values())

    def _program(self, pieces: _Pieces, buckets: Sequence[Sizes], results: Results) -> Any:
        guards = _json(list(dict.fromkeys(guard for piece in pieces for guard in piece.guards)))
        servers = [piece.served_by for piece in pieces]
        if error := next((each for each in servers if isinstance(each, Exception)), None):
            return {"guards": guards, "error": str(error).strip().partition("\n")[0]}
        if pieces[0].results.tree != results.tree:
            raise UnsupportedError("it returns another structure for some sizes")
        fitting = {tuple(_room(servers[0], bucket).items()) for bucket in buckets}
        written = []
        for room in sorted(map(dict, fitting), key=_volume):
            programs = list(map(_lowered, servers, repeat(room), self._platforms))
            written.append({"sizes": room} | self._export(programs, results))
        signature = programs[0].signature
        outputs = [_json(spec.shape) for spec in signature.outputs]
        return {
            "guards": guards,
            "sizes": signature.symbols,
            "outputs": outputs,
            "buckets": written,
        }

    def _export(self, programs: Sequence[Program], results: Results) -> dict[str, str]:
        modules = dict(zip(self._platforms, (Embedded(p.module) for p in programs), strict=True))
        signatures = {(m.signature.inputs, m.signature.outputs) for m in modules.values()}
        if len(signatures) > 1:
            raise InputError("its buckets differ between these platforms: save a folder for each")
        ((inputs, _),) = signatures

        def bucket(*arrays: Any) -> Any:
            if len(modules) == 1:
                return modules[self._platforms[0]](*arrays)
            return jax.lax.platform_dependent(*arrays, **modules)

        home = results.mesh and jax.sharding.NamedSharding(results.mesh, jax.P())
        described = [jax.ShapeDtypeStruct(s.shape, s.dtype, sharding=home) for s in inputs]
        try:
            with untouched():
                export = jax.export.export(jax.jit(bucket), platforms=self._platforms)
                data = bytes(export(*described).serialize())
        except (ValueError, NotImplementedError) as error:
            raise InputError(f"jax.export cannot write the function: {error}") from None
        name = f"bucket-{len(list(self._folder.iterdir())):03}{SUFFIX}"
        (self._folder / name).write_bytes(data)
        return {"file": name, "sha256": digest(data)}


def _volume(bucket: Sizes) -> int:
    return prod(bucket.values())


def _room(server: Any, bucket: Sizes) -> Sizes:
    return server.variant.ladder.within_limits(bucket) if isinstance(server, Way) else {}


def _lowered(server: Any, room: Sizes, platform: str) -> Program:
    if isinstance(server, Trace):
        return server.program.tiled_with(Options(platforms=(platform,))).lower()
    lowered: Program = server.variant.buckets[room].program
    return lowered
