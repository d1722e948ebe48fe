"""Custom calls: the hook for users' own, and those that JAX puts around ordinary programs."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

import numpy as np
from jaxlib.mlir import ir

from systile.interpreter.calls import Shapes, with_shapes
from systile.interpreter.casts import cast
from systile.interpreter.node import Kernel, Node, evaluator
from systile.interpreter.ops.control_flow import TOKEN
from systile_dialect import attributes
from systile_dialect.custom_calls import configuration, own_operands
from systile_dialect.dtypes import Array
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.locations import user_line

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def register_custom_call(target: str) -> Callable[[Function], Function]: ...
@overload
def register_custom_call(target: str, function: Function) -> Function: ...
def register_custom_call(target: str, function: Kernel | None = None) -> Any:
    """Tells the interpreter what the custom call `target` computes. It also works as a decorator.

    `function` takes the tensor operands as read-only NumPy arrays and returns an array for each
    tensor result. It is also given the FFI attributes that it names as parameters, or all of them
    if it takes `**kwargs`.
    """
    if not isinstance(target, str) or not (function is None or callable(function)):
        raise InputError("register_custom_call takes the name of the target, and then a function")
    if function is None:
        return lambda function: register_custom_call(target, function)
    evaluator("@" + target)(lambda node: _user_kernel(node, function))
    return function


def _wanted(function: Kernel, options: dict[str, Any]) -> dict[str, Any]:
    if not options or isinstance(function, np.ufunc):
        return {}
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in options.items() if takes_all or name in parameters}


def _tensors(values: Any) -> list[int]:
    """The positions of the values that are not tokens."""
    return [i for i, value in enumerate(values) if isinstance(value.type, ir.RankedTensorType)]


def _user_kernel(node: Node, function: Kernel) -> Kernel:
    options = _wanted(function, configuration(node.op))
    inputs, outputs = _tensors(own_operands(node.op)), _tensors(node.op.results)

    def run(operands: Sequence[Array], shapes: Shapes) -> list[Array]:
        read_only = (np.broadcast_to(operands[i], operands[i].shape) for i in inputs)
        given = function(*read_only, **options)
        given = given if isinstance(given, list | tuple) else [] if given is None else [given]
        if len(given) != len(outputs):
            raise node.error(f"has {len(outputs)} results, but its evaluator gave {len(given)}")
        results = [TOKEN] * len(shapes)
        for index, x in zip(outputs, map(np.array, given), strict=True):
            shape = shapes[index]
            if x.ndim != len(shape) or any(
                0 <= a != b for a, b in zip(shape, x.shape, strict=True)
            ):
                wanted = node.op.results[index].type
                raise node.error(f"yields {wanted}, but its evaluator gave the shape {x.shape}")
            results[index] = cast(x, node.results[index].dtype)
        return results

    return with_shapes(node, run)


@evaluator("@shape_assertion")
def _shape_assertion(node: Node) -> Kernel:
    template = attributes.text(node.op, "error_message")

    def run(holds: Array, *values: Array) -> list[Array]:
        if not holds:
            message = re.sub(r"\{(\d+)\}", lambda match: str(values[int(match[1])]), template)
            raise InputError(message, user_line(node.op.location))
        return []

    return run


@evaluator(
    *("@Sharding", "@LayoutConstraint", "@annotate_device_placement", "@Pin", "@Unpin"),
    *("@MoveToHost", "@MoveToDevice", "@xla.sdy.FuncResultSharding"),
    *("@dce_sink", "@xla.sdy.ShardingGroup", "@InspectSharding", "optimization_barrier"),
    *("sdy.sharding_constraint", "sdy.reshard", "sdy.propagation_barrier", "sdy.sharding_group"),
    lanewise=True,
)
def _annotation(node: Node) -> Kernel:
    """These leave their values as they are, and only say how those are kept or compiled."""
    count = len(node.results)
    return lambda *operands: list(operands[:count])


@evaluator("@AllocateBuffer", "@CreateBuffer")
def _uninitialised(node: Node) -> Kernel:
    return with_shapes(node, lambda _, shapes: np.zeros(shapes[0], node.dtype))


@evaluator("@python_callback")
def _python_callback(node: Node) -> Kernel:
    """Loading gives this name to each callback that returns values, and removes the others."""
    raise node.error(
        "takes values from a Python callback, which is not part of the module; give it an "
        "evaluator with systile.register_custom_call('python_callback', function)",
        UnsupportedError,
    )
