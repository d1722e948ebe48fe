"""Every private name of JAX's that systile uses, but for the dialect's `jaxlib_internals`."""

import inspect
import re
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import config, core, util, xla_bridge
from jax._src.array import ArrayImpl
from jax._src.export import shape_poly
from jax._src.interpreters import ad, batching, mlir, pxla
from jax._src.lib import guard_lib
from jaxlib import _jax, xla_client
from jaxlib.mlir import ir

from systile_dialect.errors import UnsupportedError
from systile_dialect.scopes import setting

_OLDEST = (0, 10, 2)
_NEWEST_SERIES = (0, 12)
FFT_RULES = import_module("jax._src.lax.fft")
_HOST_NEEDS = ("ordered_effects", "unordered_effects", "host_callbacks", "mut")


def lowered_arguments(lowered: Any) -> tuple[list[Any], set[int]]:
    """The closed-over arrays that `main` takes first, and which flat arguments follow them."""
    constants = list(lowered._lowering.const_args)
    kept = lowered._lowering.compile_args["kept_var_idx"]
    return constants, {index - len(constants) for index in kept if index >= len(constants)}


def require_supported_jax() -> None:
    """Raises for a JAX that is too old, and warns of one newer than any that was tested."""
    version = tuple(map(int, re.findall(r"\d+", jax.__version__)[:3]))
    if version < _OLDEST:
        raise UnsupportedError(_unsupported("is too old"))
    if version[:2] > _NEWEST_SERIES:
        warnings.warn(_unsupported("is newer than any that was tested"), stacklevel=3)


def _unsupported(reason: str) -> str:
    oldest, newest = (".".join(map(str, version)) for version in (_OLDEST, _NEWEST_SERIES))
    return (
        f"JAX version {jax.__version__} {reason}: systile supports jax {oldest} to {newest}.x. "
        f'Install one with: pip install "jax>={oldest},<={newest}.99"'
    )


class MarkedName(str):
    """A function's name that carries a mark.

    JAX hands the name of a `jit` on unchanged through every transformation and into its lowering,
    so the mark finds all that derives from the function, and shows in no message or profile.
    """

    mark: Any

    @classmethod
    def of(cls, name: str, mark: Any) -> "MarkedName":
        marked = cls(name)
        marked.mark = mark
        return marked

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class LoweredFunction(NamedTuple):
    mark: Any
    constants: dict[int, Any]
    """The closed-over arrays that it takes as arguments, by position."""


class Lowering(NamedTuple):
    """A module that JAX has just lowered."""

    module: ir.Module
    functions: dict[str, LoweredFunction]
    """`main`, and each function that has a mark."""
    platforms: Sequence[str]
    is_symbolic: bool


_lowered: ContextVar[dict[str, LoweredFunction] | None] = ContextVar("lowered", default=None)
_installing = threading.Lock()
_installed = False


def intercept(rewrite: Callable[[Lowering], ir.Module]) -> None:
    """From now on, `rewrite` sees each module that JAX lowers. Later calls do nothing."""
    global _installed
    with _installing:
        if _installed:
            return
        _require(util, "wrap_name", "transform_name", "name")
        _require(core, "jaxpr_const_args")
        _require(mlir, "lower_jaxpr_to_fun", "ctx", "name", "jaxpr", "num_const_args")
        _require(mlir, "lower_jaxpr_to_module", "platforms")
        util.wrap_name = _keeping_marks(util.wrap_name)
        mlir.lower_jaxpr_to_fun = _noting_functions(mlir.lower_jaxpr_to_fun)
        mlir.lower_jaxpr_to_module = _rewriting(mlir.lower_jaxpr_to_module, rewrite)
        _installed = True


def _require(module: Any, name: str, *parameters: str) -> None:
    """Raises unless JAX still has this private function, with these parameters."""
    function = getattr(module, name, None)
    if function is None or any(p not in inspect.signature(function).parameters for p in parameters):
        raise UnsupportedError(_unsupported(f"has changed {module.__name__}.{name}"))


def _keeping_marks(wrap_name: Callable[[str, str], str]) -> Any:
    def wrap(transform_name: str, name: str) -> str:
        wrapped = wrap_name(transform_name, name)
        return MarkedName.of(wrapped, name.mark) if isinstance(name, MarkedName) else wrapped

    return wrap


def _noting_functions(lower_function: Callable[..., Any]) -> Any:
    def lower(ctx: Any, name: str, jaxpr: Any, effects: Sequence[Any], **options: Any) -> Any:
        function = lower_function(ctx, name, jaxpr, effects, **options)
        mark = name.mark if isinstance(name, MarkedName) else None
        if (noted := _lowered.get()) is not None and (mark or options.get("main_function")):
            first = len(ctx.shape_poly_state.dim_vars) + len(effects)
            hoisted = core.jaxpr_const_args(jaxpr.jaxpr) if options["num_const_args"] else ()
            constants = {index: array for index, (array, _) in enumerate(hoisted, first)}
            noted[function.name.value] = LoweredFunction(mark, constants)
        return function

    return lower


def _rewriting(lower_module: Callable[..., Any], rewrite: Callable[[Lowering], ir.Module]) -> Any:
    def lower(*args: Any, **options: Any) -> Any:
        functions: dict[str, LoweredFunction] = {}
        with setting(_lowered, functions):
            result = lower_module(*args, **options)
        shapes = result.shape_poly_state
        # Lowering for several platforms passes the platform's index as if it were a dimension.
        symbolic = shapes.uses_dim_vars and shapes.dim_vars != ("_platform_index",)
        lowering = Lowering(result.module, functions, options["platforms"], symbolic)
        return result._replace(module=rewrite(lowering))

    return lower


def function_name(function: Callable[..., Any]) -> str:
    """The name that `jax.jit` gives a function."""
    return str(util.fun_name(function))


def keep_cpu_collectives_on_loopback() -> None:
    """Makes the collectives between CPU processes listen on 127.0.0.1.

    JAX has no option for this: by default they listen on the address of the host's name.
    """
    make = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = partial(make, hostname="127.0.0.1")


def refine_shapes(bytecode: bytes) -> bytes:
    """Propagates the static shapes of `main`'s arguments, and checks its shape assertions."""
    options = {"enable_shape_assertions": True, "validate_static_shapes": True}
    return bytes(_jax.mlir.refine_polymorphic_shapes(bytecode, enable_shardy=True, **options))


def mhlo_to_stablehlo(bytecode: bytes) -> bytes:
    return bytes(_jax.mlir.mhlo_to_stablehlo(bytecode))


def hlo_to_stablehlo(text: str) -> bytes:
    module = xla_client.hlo.hlo_module_from_text(text)
    return bytes(_jax.mlir.hlo_to_stablehlo(module.as_serialized_hlo_module_proto()))


def device_count(module: ir.Module) -> int:
    """How many devices a module that JAX has lowered runs on."""
    return int(module.operation.attributes["mhlo.num_partitions"].value)


def tracing_state() -> Any:
    """The settings that decide how a function traces; None inside a transformation.

    Also None under `disable_jit`, `debug_nans` or `debug_infs`. The last two would stop at a value
    in the padding.
    """
    debugging = config.disable_jit.value or config.debug_nans.value or config.debug_infs.value
    eager = core.trace_state_clean() and not debugging
    return config.trace_context() if eager else None


def argument_roles(function: Any, role: str) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The positions and names of a `jax.jit` function's "static" or "donate" arguments.

    Any other function has none.
    """
    info = getattr(function, "_jit_info", None)
    positions, names = (getattr(info, f"{role}_{kind}", ()) for kind in ("argnums", "argnames"))
    return tuple(positions), tuple(names)


def putter(aval: Any, sharding: Any) -> Callable[..., Any]:
    """A fast, explicit `device_put` of NumPy arrays of one type: one for each local device.

    With no sharding, the result is on the default device, and is not committed to it.
    """
    is_committed = sharding is not None
    sharding = sharding or jax.sharding.make_single_device_sharding(default_device())
    devices = list(sharding._addressable_device_assignment)

    def put(*shards: Any) -> Any:
        guard = guard_lib.thread_local_state()
        before, guard.explicit_device_put = guard.explicit_device_put, True
        try:
            return xla_client.batched_device_put(aval, sharding, shards, devices, is_committed)
        finally:
            guard.explicit_device_put = before

    return put


def fetch(array: Any) -> Any:
    """A fast, explicit `device_get` of one array."""
    guard = guard_lib.thread_local_state()
    before, guard.explicit_device_get = guard.explicit_device_get, True
    try:
        return np.asarray(array)
    finally:
        guard.explicit_device_get = before


def placed_type(leaf: Any) -> tuple[Any, ...] | None:
    """The type and placement of an array, as a key. None for what is no array."""
    kind = type(leaf)
    if kind is np.ndarray:
        return leaf.shape, leaf.dtype
    if kind is ArrayImpl:
        return leaf.aval, leaf._committed and leaf._sharding
    return (leaf.shape, leaf.dtype, kind, leaf.sharding) if isinstance(leaf, jax.Array) else None


NOT_CACHED = object()


def if_cached(jitted: Any) -> Any:
    """A twin of a `jax.jit` function, for the calls that JAX can dispatch with no Python.

    Any other call returns NOT_CACHED. So JAX's own C++ checks every argument and setting.
    """
    return on_cache_miss(jitted, lambda *_, **__: answered(NOT_CACHED))


def on_cache_miss(jitted: Any, handle: Callable[..., Any]) -> Any:
    """A twin that calls `handle(dispatch, *args, **kwargs)` where JAX would call `dispatch`."""
    state = jitted.__getstate__()
    kind: Any = type(jitted)
    twin = kind.__new__(kind)
    twin.__setstate__(state | {"cache_miss": partial(handle, state["cache_miss"])})
    vars(twin).update(vars(jitted))
    return twin


def answered(result: Any) -> tuple[Any, None, bool]:
    """What a handler of cache misses returns, so that JAX gives `result` and keeps nothing."""
    return result, None, True


is_top_level: Callable[[], bool] = core.trace_state_clean
"""Whether no transformation is in progress."""


def is_eagerly_transformed() -> bool:
    """Whether the transformations in progress, such as `grad` and `vmap`, all run on values."""
    trace = core.trace_ctx.trace
    while isinstance(trace, ad.JVPTrace | ad.LinearizeTrace | batching.BatchTrace):
        trace = trace.parent_trace
    return isinstance(trace, core.EvalTrace) and not is_top_level()


top_level: Callable[[], AbstractContextManager[object]] = core.eval_context
"""A scope that is outside every transformation."""


SIZE_CLASS = shape_poly._DimExpr
SIZE_ALGEBRA = shape_poly
"""The class of JAX's symbolic sizes, and the module that decides questions about them."""
SIZE_FUNCTIONS = {"compare": "_geq_decision", "bound": "_bounds_decision", "lift": "_dim_as_value"}
"""The functions of that module which order two sizes, bound one, and make an array of one."""
ARRAY_FUNCTION_FILES = re.compile(r"jax._src.(numpy|lax|nn|scipy|random|image|ops)")


def scope_of(size: Any) -> Any:
    """The scope of a symbolic size; None for anything else. No observer sees this."""
    return object.__getattribute__(size, "_scope") if type(size) is shape_poly._DimExpr else None


def associative_scan_homes() -> list[Any]:
    """The modules through which users and JAX itself call `associative_scan`."""
    from jax._src.lax import control_flow
    from jax._src.lax.control_flow import loops

    return [jax.lax, control_flow, loops]


def reduction_tree_home() -> Any:
    """The module of `_reduce_jvp`, which differentiates a product as a tree of multiplications."""
    from jax._src.lax import lax

    return lax


def separate_caches(name: str) -> AbstractContextManager[object]:
    """A scope whose traces JAX caches apart from all others.

    It binds an unused axis called `name`, and the bound axes are part of each cache's key.
    """
    scope: AbstractContextManager[object] = core.extend_axis_env_nd([(name, 1)])
    return scope


def needs_host(lowered: Any) -> bool:
    """Whether a lowered function calls back into Python, or has any other effect."""
    facts = lowered._lowering.compile_args
    return any(facts.get(name) for name in _HOST_NEEDS)


def lower_with_rules(traced: Any, platform: str, rules: Any) -> Any:
    """Lowers for a platform, with these rules in place of those of their primitives."""
    parameters = mlir.LoweringParameters(override_lowering_rules=rules or None)
    return traced.lower(lowering_platforms=(platform,), _private_parameters=parameters)


def shape_as_tensor(ctx: Any, shape: Sequence[Any]) -> Any:
    """In a lowering rule, the run-time value of a symbolic shape."""
    return mlir.eval_dynamic_shape_as_tensor(ctx, shape)


def host_callbacks(lowered: Any) -> Sequence[Any]:
    """The Python functions that a lowered module names by index. Empty if it writes a `jax.Ref`."""
    facts = lowered._lowering.compile_args
    return () if facts.get("mut") else tuple(facts["host_callbacks"])


def effects_of(lowered: Any) -> frozenset[Any]:
    facts = lowered._lowering.compile_args
    return frozenset((*facts["ordered_effects"], *facts["unordered_effects"]))


def clear_with_jax(cache: Any) -> None:
    """Has `jax.clear_caches()` call `cache.cache_clear()`, for as long as `cache` lives."""
    util.register_cache(cache, "systile")


default_device: Callable[[], Any] = pxla.get_default_device
"""The device of the arrays that nobody has placed."""


def lowering_platform(device: Any) -> str:
    """The name of a device's lowering rules, such as `cuda` for one whose platform is `gpu`."""
    return str(xla_bridge.canonicalize_platform(device.client.platform))


def whole_tracebacks() -> AbstractContextManager[object]:
    """A scope in which JAX leaves its own frames in the traceback of an error."""
    scope: AbstractContextManager[object] = config.traceback_filtering("off")
    return scope


def varying_alike(*operands: Any) -> Sequence[Any]:
    """Inside `shard_map`, has each operand vary over the mesh axes that any of them does."""
    alike: Sequence[Any] = core.auto_insert_reshard(*operands)
    return alike


def varying_like(aval: Any, operands: Sequence[Any]) -> Any:
    """The aval of a result that varies over the mesh axes of a `shard_map` as the operands do."""
    if not operands or not operands[0].sharding.mesh.manual_axes:
        return aval
    like = operands[0]
    sharding = like.sharding.update(spec=jax.sharding.PartitionSpec(*[None] * aval.ndim))
    return like.update(
        shape=aval.shape, dtype=aval.dtype, weak_type=aval.weak_type, sharding=sharding
    )


def key_kind(dtype: Any) -> str:
    """The name by which `jax.random.wrap_key_data` knows the random keys of this dtype."""
    return str(dtype._impl.name)


def trace_settings() -> Any:
    """The settings that decide how a function traces, whatever transformations are in progress."""
    with top_level():
        return config.trace_context()


def release_with(traced: Any) -> None:
    """Lets a lowered trace, and all that it closes over, be freed.

    Where it prunes nothing, JAX 0.12 caches a jaxpr under a weak key that is the jaxpr itself.
    """
    pxla._dce_jaxpr.evict_weakref(traced.jaxpr)


def is_inferring_shardings() -> bool:
    """Whether JAX is working out how an op's result is sharded, which decides no value."""
    frames = traceback.walk_stack(inspect.currentframe())
    return any(frame.f_code.co_name == "call_sharding_rule" for frame, _ in frames)
