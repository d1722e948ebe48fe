"""Batch normalisation, by the formulas of the specification."""

from math import prod
from typing import Any

import numpy as np

from systile.interpreter.casts import cast
from systile.interpreter.node import Kernel, Node, evaluator
from systile_dialect import attributes
from systile_dialect.dtypes import Array


def _sum(x: Array) -> Any:
    return x.sum(tuple(range(x.ndim - 1)))


def _mean(x: Array) -> Any:
    return _sum(x) / prod(x.shape[:-1])


def _inference(
    epsilon: float, x: Array, scale: Array, offset: Array, mean: Array, variance: Array
) -> list[Array]:
    return [(x - mean) / np.sqrt(variance + epsilon) * scale + offset]


def _training(epsilon: float, x: Array, scale: Array, offset: Array) -> list[Array]:
    mean = _mean(x)
    variance = _mean((x - mean) ** 2)
    return [*_inference(epsilon, x, scale, offset, mean, variance), mean, variance]


def _grad(
    epsilon: float, x: Array, scale: Array, mean: Array, variance: Array, gradient: Array
) -> list[Array]:
    deviation = np.sqrt(variance + epsilon)
    normal = (x - mean) / deviation
    centred = gradient - _mean(gradient) - normal * _mean(gradient * normal)
    return [centred * scale / deviation, _sum(gradient * normal), _sum(gradient)]


_FORMULAS: dict[str, Kernel] = {
    "stablehlo.batch_norm_inference": _inference,
    "stablehlo.batch_norm_training": _training,
    "stablehlo.batch_norm_grad": _grad,
}


@evaluator(*_FORMULAS)
def _batch_norm(node: Node) -> Kernel:
    """Applies the op's formula in float64, with the features along the last axis."""
    axis = attributes.integer(node.op, "feature_index")
    formula, epsilon = _FORMULAS[node.op.name], node.op.attributes["epsilon"].value

    def turned(x: Array) -> Array:
        return x.swapaxes(axis, -1) if x.ndim > 1 else x

    def run(*operands: Array) -> list[Array]:
        results = formula(epsilon, *(turned(x).astype(np.float64) for x in operands))
        return [cast(turned(x), node.dtype) for x in results]

    return run
