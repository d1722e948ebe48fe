"""Ops that span devices, as they behave when there is only one."""

from typing import Any

import numpy as np

from systile.devices import spans_devices
from systile.interpreter.casts import cast
from systile.interpreter.node import Body, Kernel, Node, evaluator
from systile_dialect.errors import UnsupportedError
from systile_dialect.traversal import body


def _require_one_device(node: Node) -> None:
    if spans_devices(node.op, node.decoder.module):
        raise node.error("spans several devices, but the interpreter is one", UnsupportedError)


@evaluator(
    *("all_gather", "all_reduce", "all_to_all", "reduce_scatter", "cross-replica-sum"),
    *("collective_broadcast", "collective_reduce"),
)
def _collective(node: Node) -> Kernel:
    _require_one_device(node)

    def run(*operands: Any) -> list[Any]:
        return [cast(x, result.dtype) for x, result in zip(operands, node.results, strict=False)]

    return (lambda _, operands: run(*operands)) if len(node.op.regions) else run


@evaluator("collective_permute")
def _collective_permute(node: Node) -> Kernel:
    _require_one_device(node)
    return np.asarray if len(node.op.attributes["source_target_pairs"]) else np.zeros_like


@evaluator("replica_id", "partition_id", lanewise=True)
def _device_number(node: Node) -> Kernel:
    return lambda: np.zeros((), node.dtype)


@evaluator("sdy.manual_computation", "sdy.named_computation")
def _computation(node: Node) -> Kernel:
    _require_one_device(node)
    return lambda computation, operands: computation(operands)


@evaluator("async_start")
def _async_start(node: Node) -> Kernel:
    """A future is the tuple of the values that it will give."""
    count = len(body(node.op).arguments)

    def run(computation: Body, operands: list[Any]) -> Any:
        return tuple(computation(operands[:count]))

    return run


@evaluator("async_done")
def _async_done(node: Node) -> Kernel:
    return list


@evaluator("infeed", "outfeed", "send", "recv")
def _transfer(node: Node) -> Kernel:
    raise node.error("exchanges data with a host or device outside the module", UnsupportedError)
