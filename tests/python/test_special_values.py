"""Denormals, infinities, NaN and lone huge values, against ONNX Runtime and numpy."""

import numpy as np
import pytest
from client import Client
from models import parse, run_model
from reference import ints, normal, run_onnxruntime
from session import Array

TINY = np.array(1e-38, "f")
NAN, INF = float("nan"), float("inf")


def compare(
    client: Client, text: str, inputs: list[Array], atol: float = 0, **weights: Array
) -> None:
    """Holds each element to its own size, and NaN and infinities to their places."""
    model = parse(text, 21, **weights).SerializeToString()
    pairs = zip(client.run_model(model, inputs), run_onnxruntime(model, inputs), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, 1e-3, atol, strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "g = Add(x, tiny) y = Log(g)",
        "g = Add(x, tiny) l = Log(g) y = Mul(x, l)",
        "g = Add(x, tiny) y = Div(x, g)",
        "m = MatMul(x, w) g = Add(m, tiny) y = Log(g)",
        "m = MatMul(x, w) g = Add(m, tinies) y = Log(g)",
        "m = MatMul(x, w) g = Max(m, tiny) y = Log(g)",
        "m = MatMul(x, w) g = Clip(m, tiny) y = Log(g)",
    ],
)
def test_a_tiny_guard_keeps_a_result_finite(compiled: Client, body: str) -> None:
    x, w = abs(normal(3, 70)), abs(normal(70, 70))
    x[1] = 0
    text = f"g (float[3, 70] x) => (float[3, 70] y) {{ {body} }}"
    compare(compiled, text, [x], tiny=TINY, tinies=np.full(70, TINY), w=w)


@pytest.mark.parametrize(("name", "dtype"), [("float", "f"), ("double", "d")])
def test_functions_take_and_give_denormals(name: str, dtype: str) -> None:
    text = f"""g ({name}[N] x) => ({name}[N] log, {name}[N] back, {name}[N] root, {name}[N] soft) {{
        log = Log(x)
        back = Exp(log)
        root = Pow(x, half)
        scores = Concat<axis = 0>(log, zero)
        soft = Softmax(scores)
    }}"""
    x = np.finfo(dtype).tiny / np.arange(2, 20_000, dtype=dtype)[::499]
    model = parse(text, half=np.array(0.5, dtype), zero=np.zeros(1, dtype)).SerializeToString()
    expected = [np.log(x), x, np.sqrt(x), np.append(x, 1)]
    for pair in zip(run_model(model, [x]), expected, strict=True):
        np.testing.assert_allclose(*pair, 3e-3)


@pytest.mark.parametrize("value", [1e6, INF, NAN])
@pytest.mark.parametrize(
    ("node", "taps"),
    [
        ("Conv<pads = [1, 1, 1, 1]>", 3),
        ("ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>", 3),
        ("ConvTranspose<strides = [2, 2]>", 5),
        ("ConvTranspose<strides = [3, 2], dilations = [2, 2]>", 3),
        ("ConvTranspose<strides = [4, 3]>", 2),
    ],
)
def test_a_pixel_reaches_only_its_own_outputs(
    compiled: Client, node: str, taps: int, value: float
) -> None:
    x = normal(2, 32, 13, 14)
    x[1, 3, 9, 9] = x[0, 31, 0, 13] = value
    text = f"g (float[2, 32, 13, 14] x) => (float[] y) {{ y = {node}(x, w) }}"
    compare(compiled, text, [x], 1e-4, w=normal(32, 32, taps, taps) / 20)


@pytest.mark.parametrize("queries", [3, 20])
def test_attention_keeps_the_models_guard(compiled: Client, queries: int) -> None:
    text = """g (float[Q, 4] q, float[4, 5] k, float[5, 3] v, float[Q, 5] mask) => (float[Q, 3] y) {
        scores = MatMul(q, k)
        masked = Add(scores, mask)
        weights = Softmax(masked)
        is_nan = IsNaN(weights)
        guarded = Where(is_nan, zero, weights)
        y = MatMul(guarded, v)
    }"""
    q, v, mask = normal(queries, 4), normal(5, 3), normal(queries, 5)
    q[0], mask[1], mask[2, 3], v[4, 2] = NAN, -INF, INF, INF
    compare(compiled, text, [q, normal(4, 5), v, mask], 1e-5, zero=np.array(0, "f"))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
@pytest.mark.parametrize("outputs", ["float[70] y", "float[70] y, {}[70] codes"])
def test_quantising_ends_a_nan(compiled: Client, dtype: str, outputs: str) -> None:
    text = f"""g (float[70] x) => ({outputs.format(dtype)}) {{
        codes = QuantizeLinear(x, step, zero)
        y = DequantizeLinear(codes, step, zero)
    }}"""
    x = normal(70)
    x[:3] = NAN, INF, -INF
    compare(compiled, text, [x], step=np.array(0.1, "f"), zero=np.array(9, dtype))


@pytest.mark.parametrize("tail", [[], [-1]])
def test_an_open_size_of_zero_copies_the_operands(compiled: Client, tail: list[int]) -> None:
    text = """g (float[A, B] x, float[C, D] z) => (int64[] shape, float[] more) {
        own = Shape(z)
        sizes = Concat<axis = 0>(own, tail)
        y = Reshape(x, sizes)
        shape = Shape(y)
        more = Unsqueeze(y, first)
    }"""
    compare(compiled, text, [normal(2, 3), normal(0, 3)], tail=ints(*tail), first=ints(0))
