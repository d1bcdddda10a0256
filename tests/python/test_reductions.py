"""Reductions, and the searches, scans, softmaxes and losses that work along an axis."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from client import Client
from reference import normal, onnx_result, uniform
from session import FLOATS

REDUCTIONS: dict[str, Callable[..., Any]] = {
    "Sum": np.sum,
    "Mean": np.mean,
    "Prod": np.prod,
    "Max": np.max,
    "Min": np.min,
    "SumSquare": lambda x, **where: np.sum(x * x, **where),
    "LogSum": lambda x, **where: np.log(np.sum(x, **where)),
    "LogSumExp": lambda x, **where: np.log(np.sum(np.exp(x), **where)),
}


@pytest.mark.parametrize("dtype", [*FLOATS, np.int32, np.uint64])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduce(odla: Client, name: str, dtype: Any) -> None:
    x = uniform(1, 1.5 if dtype in FLOATS else 3, 2, 3, 4, dtype=dtype)
    for axes, keep in [([1], True), ([2, 0], False), ([], False), ([2], False)]:
        expected = REDUCTIONS[name](x.astype(float), axis=tuple(axes) or None, keepdims=keep)
        odla.check(getattr(odla, f"Reduce{name}")(x, len(axes), axes, keep), expected, dtype)


@pytest.mark.parametrize("epsilon", [0, 0.5])
def test_norms(odla: Client, epsilon: float) -> None:
    x = normal(3, 40)
    results = [odla.ReduceL1(x, 1, [1], False, epsilon), odla.ReduceL2(x, 1, [0], False, epsilon)]
    odla.check(results, [abs(x).sum(1) + epsilon, np.sqrt((x * x).sum(0) + epsilon)])


def test_reducing_nothing_gives_the_identity(odla: Client) -> None:
    x, names = normal(2, 0), ["Sum", "Prod", "Max", "Min", "LogSumExp"]
    results = [getattr(odla, f"Reduce{name}")(x, 1, [1], False) for name in names]
    odla.check(results, [np.full(2, n) for n in [0, 1, -np.inf, np.inf, -np.inf]], np.float32)


def test_log_sum_exp_does_not_overflow(odla: Client) -> None:
    x = np.array([[1000, 1001], [-np.inf, -np.inf], [np.inf, 0]], np.float32)
    odla.check(odla.ReduceLogSumExp(x, 1, [1], False), np.logaddexp.reduce(x, 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.uint64])
@pytest.mark.parametrize("axis", [0, -1])
def test_searches_break_ties_as_told(odla: Client, axis: int, dtype: Any) -> None:
    x = uniform(0, 3, 7, 7, dtype=int).astype(dtype)
    results = [
        odla.ArgMax(x, axis, False, False, ("INT32", [7])),
        odla.ArgMin(x, axis, True, True, ("INT64", None)),
    ]
    last = 6 - np.flip(x, axis).argmin(axis, keepdims=True)
    odla.check(results, [x.argmax(axis).astype(np.int32), last])


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("best_first", [False, True])
def test_top_k(odla: Client, largest: bool, best_first: bool) -> None:
    x = uniform(0, 6, 2, 9, 3, dtype=np.int16)
    positions = np.argsort(-x if largest else x, 1, stable=True)[:, :4].astype(np.uint32)
    if not best_first:
        positions.sort(1)
    results = odla.TopK(x, 4, largest, best_first, 1, ("INT16", None), ("UINT32", [2, 4, 3]))
    odla.check(results, [np.take_along_axis(x, positions, 1), positions])


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_cumulative_sum(odla: Client, exclusive: int, reverse: int) -> None:
    x, axis = normal(3, 5, 2), np.array(-2, np.int32)
    expected = onnx_result("CumSum", x, axis, exclusive=exclusive, reverse=reverse)
    odla.check(odla.CumSum(x, axis, exclusive, reverse), expected)


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax(odla: Client, name: str, axis: int) -> None:
    x = normal(3, 5, 21) * 30
    odla.check(getattr(odla, name)(x, axis), onnx_result(name, x, axis=axis))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("weighted", [False, True])
def test_negative_log_likelihood(odla: Client, reduction: str, weighted: bool) -> None:
    scores, targets = normal(3, 4, 5), uniform(0, 5, 3, 5, dtype=np.int64)
    weights, mode = uniform(0, 1, 4) if weighted else None, f"REDUCE_{reduction.upper()}"
    expected = onnx_result(
        "NegativeLogLikelihoodLoss", scores, targets, weights, ignore_index=4, reduction=reduction
    )
    odla.check(odla.NegativeLogLikeliHoodLoss(scores, targets, 4, mode, weights), expected)
