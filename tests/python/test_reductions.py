"""Reductions, searches, scans and matrix operators."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from client import Client
from reference import ints, normal, onnx_result, uniform
from session import FLOATS, INTEGERS, element_type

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


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
def test_gemm(odla: Client, flip_a: bool, flip_b: bool) -> None:
    for left, right in [((), ()), ((2, 1), (3,)), ((2,), ())]:
        a, b, c = normal(*left, 7, 11), normal(*right, 11, 19), normal(19)
        factors = (a.mT if flip_a else a, flip_a, b.mT if flip_b else b, flip_b)
        results = [odla.Gemm(*factors, 0.5, 2, c), odla.BatchMatMul(*factors)]
        odla.check([*results, odla.BatchMatmul(*factors)], [a @ b / 2 + 2 * c, a @ b, a @ b])


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_products_of_vectors_and_of_nothing(compiled: Client, dtype: Any) -> None:
    for left, right in [((4,), (4,)), ((2, 3, 4), (4,)), ((4,), (4, 2)), ((2, 0), (0, 3))]:
        a, b = (uniform(0, 5, *shape, dtype=int) for shape in (left, right))
        result = compiled.Gemm(a.astype(dtype), False, b.astype(dtype), False, 1, 1, None)
        compiled.check(result, a @ b, dtype)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij, bjk -> bik", [(2, 3, 4), (2, 4, 5)]),
        ("ji", [(3, 4)]),
        ("ii", [(3, 3)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("jiii->ij", [(2, 3, 3, 3)]),
        ("i,j", [(3,), (4,)]),
        (",i->", [(), (4,)]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("ij,jk->ki", [(2, 1), (3, 4)]),
        ("abc,cd,dbe->ea", [(2, 3, 4), (4, 5), (5, 3, 2)]),
        ("bB,Ba", [(2, 3), (3, 4)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(odla: Client, equation: str, shapes: list[tuple[int, ...]]) -> None:
    operands = [normal(*shape) for shape in shapes]
    odla.check(odla.Einsum(operands, equation), np.einsum(equation, *operands))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_determinant_and_inverse(odla: Client, dtype: Any) -> None:
    x = normal(2, 3, 5, 5, dtype=dtype)
    x[..., 0, 0] = 0
    odla.check([odla.Det(x), odla.Inverse(x)], [np.linalg.det(x), np.linalg.inv(x)])
    odla.check(odla.Det(np.ones((3, 3), dtype)), np.zeros((), dtype))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("weighted", [False, True])
def test_negative_log_likelihood(odla: Client, reduction: str, weighted: bool) -> None:
    scores, targets = normal(3, 4, 5), uniform(0, 5, 3, 5, dtype=np.int64)
    weights, mode = uniform(0, 1, 4) if weighted else None, f"REDUCE_{reduction.upper()}"
    expected = onnx_result(
        "NegativeLogLikelihoodLoss", scores, targets, weights, ignore_index=4, reduction=reduction
    )
    odla.check(odla.NegativeLogLikeliHoodLoss(scores, targets, 4, mode, weights), expected)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("text", [False, True])
def test_tf_idf(odla: Client, mode: str, text: bool) -> None:
    tokens, pool = uniform(0, 3, 2, 30, dtype=np.int64), ints(0, 2, 0, 1, 2, 2, 1, 0, 1)
    starts, columns, weights = ints(0, 2, 6), ints(0, 1, 2, 3, 4), uniform(1, 2, 5)
    expected = onnx_result(
        "TfIdfVectorizer",
        tokens,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        mode=mode,
        pool_int64s=pool,
        ngram_counts=starts,
        ngram_indexes=columns,
        weights=weights,
    )
    if text:
        tokens, pool = (x.astype(str).astype(object) for x in (tokens, pool))
    tables = (pool, starts, columns, weights)
    odla.check(odla.TFIDFVectorize(tokens, 1, 3, 2, f"TFIDF_{mode}", *tables, [2, 5]), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
def test_fill_with_identities(odla: Client, dtype: Any) -> None:
    result = odla.Fill((element_type(dtype), [2, 3, 4]), "EyeLike", 0, 0, 0)
    odla.check(result, np.stack([np.eye(3, 4)] * 2), dtype)


@pytest.mark.parametrize(
    ("method", "mean", "deviation"), [("RandomNormal", 2, 5), ("RandomUniform", 3.5, 3 / 12**0.5)]
)
def test_random_numbers(compiled: Client, method: str, mean: float, deviation: float) -> None:
    def two_runs(seed: float) -> Any:
        numbers = compiled.Fill(("FLOAT32", [10_000]), method, 2, 5, seed)
        compiled.SetValueAsOutput(numbers)
        runs = [compiled.execute([numbers], bind=False)[0] for _ in range(2)]
        compiled.close()
        return np.array(runs)

    runs = two_runs(7)
    assert np.allclose([runs.mean(), runs.std()], [mean, deviation], atol=deviation / 30)
    assert abs(np.corrcoef(runs)[0, 1]) < 0.05
    assert np.array_equal(runs, two_runs(7))
    assert not np.array_equal(runs, two_runs(8))
