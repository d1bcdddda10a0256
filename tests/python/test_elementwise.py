"""Elementwise operators and conversions, in every element type."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from client import Client
from reference import ints, normal, onnx_result, uniform
from session import FLOATS, INTEGERS, SIGNED, Array, element_type

erf = np.vectorize(math.erf, otypes=[float])


def gelu_by_tanh(x: Array) -> Any:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


# The operator with its attributes, the function, and the range of the inputs.
UNARY: list[tuple[tuple[Any, ...], Callable[[Array], Any], float, float]] = [
    *(((name,), getattr(np, name.lower()), -3, 3) for name in ["Abs", "Sign", "Floor", "Ceil"]),
    *(((name,), getattr(np, name.lower()), -3, 3) for name in ["Round", "Exp", "Sin", "Cos"]),
    *(((name,), getattr(np, name.lower()), -1, 1) for name in ["Tan", "Sinh", "Cosh", "Tanh"]),
    *(((name,), getattr(np, name.lower()), 0.1, 9) for name in ["Log", "Sqrt", "Reciprocal"]),
    *(((name,), getattr(np, name.lower()), -0.9, 0.9) for name in ["ASin", "ACos", "ATanh"]),
    *(((name,), getattr(np, name.lower()), 1, 9) for name in ["ATan", "ASinh", "ACosh"]),
    (("Neg",), np.negative, -3, 3),
    (("Erf",), erf, -3, 3),
    (("Rsqrt",), lambda x: x**-0.5, 0.1, 9),
    (("Clamp", -1, 0.5), lambda x: x.clip(-1, 0.5), -3, 3),
    (("Relu",), lambda x: x.clip(0), -3, 3),
    (("LeakyRelu", 0.25), lambda x: np.where(x < 0, x / 4, x), -3, 3),
    (("Elu", 2), lambda x: np.where(x < 0, 2 * np.expm1(x), x), -3, 3),
    (("Selu", 2, 3), lambda x: 3 * np.where(x < 0, 2 * np.expm1(x), x), -3, 3),
    (("Celu", 2), lambda x: np.where(x < 0, 2 * np.expm1(x / 2), x), -3, 3),
    (("Gelu", False), lambda x: x / 2 * (1 + erf(x / math.sqrt(2))), -3, 3),
    (("Gelu", True), gelu_by_tanh, -3, 3),
    (("Sigmoid",), lambda x: 1 / (1 + np.exp(-x)), -9, 9),
    (("HardSigmoid", 0.25, 0.5), lambda x: (x / 4 + 0.5).clip(0, 1), -3, 3),
    (("Swish",), lambda x: x / (1 + np.exp(-x)), -9, 9),
    (("HardSwish",), lambda x: x * (x / 6 + 0.5).clip(0, 1), -5, 5),
    (("Softplus",), lambda x: np.logaddexp(0, x), -99, 99),
    (("Softsign",), lambda x: x / (1 + abs(x)), -3, 3),
    (("Shrink", 0.5, 1), lambda x: (abs(x) > 1) * (x - np.sign(x) / 2), -3, 3),
    (("ThresholdedRelu", 1), lambda x: x * (x > 1), -3, 3),
    (("Dropout", 0.5), lambda x: x, -3, 3),
]
BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
    "SquaredDifference": lambda a, b: (a - b) * (a - b),
    "PRelu": lambda a, b: np.where(a < 0, a * b, a),
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", UNARY, ids=lambda case: case[0][0])
def test_unary(compiled: Client, case: Any, dtype: Any) -> None:
    (name, *attributes), function, low, high = case
    for shape in [(3, 37), (), (2, 0)]:
        x = uniform(low, high, *shape, dtype=dtype)
        compiled.check(getattr(compiled, name)(x, *attributes), function(x.astype(float)), dtype)


@pytest.mark.parametrize("dtype", SIGNED)
def test_unary_of_integers_is_exact(compiled: Client, dtype: Any) -> None:
    x = ints(np.iinfo(dtype).min + 1, -3, 0, 5, np.iinfo(dtype).max, dtype=dtype)
    results = [compiled.Abs(x), compiled.Neg(x), compiled.Sign(x), compiled.Relu(x)]
    compiled.check(results, [abs(x), -x, np.sign(x), x.clip(0)])


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("name", BINARY)
def test_binary(compiled: Client, name: str, dtype: Any) -> None:
    for left, right in [((2, 1, 19), (5, 19)), ((), (3,)), ((), ()), ((0, 3), (1, 3))]:
        a, b = (uniform(-20, 20, *shape, dtype=int).astype(dtype) for shape in (left, right))
        with np.errstate(over="ignore"):
            compiled.check(getattr(compiled, name)(a, b), BINARY[name](a, b))


@pytest.mark.parametrize("dtype", FLOATS + SIGNED)
def test_division_and_remainders(odla: Client, dtype: Any) -> None:
    a, b = ints(7, -7, 7, -7, dtype=dtype), ints(2, 2, -2, -2, dtype=dtype)
    results = [odla.Div(a, b), odla.Mod(a, b, 0), odla.Mod(a, b, 1)]
    odla.check(results, [a / b, ints(1, 1, -1, -1), ints(1, -1, 1, -1)], dtype)


@pytest.mark.parametrize("base", [np.float32, np.float16, np.int32, np.int64])
@pytest.mark.parametrize("exponent", [np.float32, np.int64, np.uint8])
def test_pow_mixes_types(odla: Client, base: Any, exponent: Any) -> None:
    result = odla.Pow(ints(2, 3, -2, dtype=base), ints(5, 0, 3, dtype=exponent))
    odla.check(result, ints(32, 1, -8), base)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shift(odla: Client, dtype: Any) -> None:
    x, by = ints(1, 100, -8, 5).astype(dtype), ints(3, 2, 1, 70, dtype=dtype)
    odla.check([odla.Shift(x, by, True), odla.Shift(x, by, False)], [x << by, x >> by])


@pytest.mark.parametrize("dtype", [bool, np.int32, np.float32])
def test_logic(odla: Client, dtype: Any) -> None:
    a, b = ints(0, 0, 2, 1, dtype=dtype), ints(0, 4, 0, 2, dtype=dtype)
    results = [odla.And(a, b), odla.Or(a, b), odla.Xor(a, b), odla.Not(a)]
    expected = [ints(0, 0, 0, 1), ints(0, 1, 1, 1), ints(0, 1, 1, 0), ints(1, 1, 0, 0)]
    odla.check(results, expected, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_numbers(odla: Client, dtype: Any) -> None:
    x = np.array([np.inf, -np.inf, np.nan, 1], dtype)
    results = [odla.IsNaN(x), *(odla.IsInf(x, up, down) for up in (1, 0) for down in (1, 0))]
    expected = [[0, 0, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]]
    odla.check(results, np.array(expected, bool))


def test_select_and_mean_broadcast(odla: Client) -> None:
    a, b, c = normal(4, 1, 3), normal(5, 3), normal()
    results = [odla.Select(a > 0, b, c), odla.Mean([a, b, c])]
    odla.check(results, [np.where(a > 0, b, c), (a + b + c) / 3])


@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, bool])
def test_cast(compiled: Client, source: Any) -> None:
    x, targets = uniform(0, 100, 3, 23, dtype=source), [*FLOATS, *INTEGERS, bool]
    results = [compiled.Cast(x, element_type(target)) for target in targets]
    compiled.check(results, [x.astype(float).astype(target) for target in targets])


def test_strings(odla: Client) -> None:
    text = np.array(["0.1", "-INF", "NaN", "25"], object)
    numbers = np.array([0.1, -np.inf, np.nan, 25], np.float32)
    results = [odla.Cast(text, "FLOAT32"), odla.Cast(numbers, "STRING"), odla.Equal(text, text[3:])]
    odla.check(results, [numbers, text, text == "25"])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize("sizes", [(), (3,)])
def test_quantization(odla: Client, dtype: Any, sizes: tuple[int, ...]) -> None:
    x, scale = normal(2, 3, 20) * 900, uniform(0.01, 3, *sizes)
    zero = uniform(0, 9, *sizes, dtype=dtype)
    integers = onnx_result("QuantizeLinear", x, scale, zero, axis=-2)
    odla.check(odla.Quantize(x, scale, zero, -2, element_type(dtype)), integers)
    reals = onnx_result("DequantizeLinear", integers, scale, zero, axis=1)
    odla.check(odla.Dequantize(integers, scale, zero, 1, "FLOAT32"), reals)


def test_quantization_saturates_wide_types(odla: Client) -> None:
    x = np.array([1e30, -1e30, 2.5, 3.5], np.float32)
    odla.check(
        odla.Quantize(x, np.float32(1), None, 0, "INT32"), ints(2**31 - 1, -(2**31), 2, 4), np.int32
    )
