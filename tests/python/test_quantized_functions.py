"""Elementwise functions of quantised values, which the CPU looks up in tables."""

import numpy as np
import pytest
from models import infer, load, parse
from reference import ints, normal, run_onnxruntime, uniform

CONV = "c = QLinearConv <pads = [1, 1, 1, 1]> (x, s, z, w, t, n, u, z, b)"
OPERATORS = {
    "silu": "g = com.microsoft.QLinearSigmoid(c, u, z, v, o) y = com.microsoft.QLinearMul(c, u, z, g, v, o, s, z)",
    "leaky": "y = com.microsoft.QLinearLeakyRelu <alpha = 0.2> (c, u, z, s, o)",
    "halves": """g = com.microsoft.QLinearSigmoid(c, u, z, v, o) p, q = Split <axis = 1, num_outputs = 2> (g)
        y = com.microsoft.QLinearAdd(p, v, o, q, v, o, s, z)""",
    "next layer": """g = com.microsoft.QLinearSigmoid(c, u, z, v, o)
        y = QLinearConv <pads = [1, 1, 1, 1]> (g, v, o, w, t, n, u, z, b)""",
}


def layer(text, dtype):
    least = np.iinfo(dtype).min
    grids = {"s": 0.02, "t": 0.01, "u": 0.07, "v": 1 / 255}
    weights = {name: np.float32(step) for name, step in grids.items()}
    weights |= {"z": dtype(least + 120), "o": dtype(least), "n": np.int8(0)}
    weights |= {"w": uniform(-60, 60, 8, 8, 3, 3, dtype=np.int8), "b": ints(*range(8), dtype="i")}
    return parse(text, **weights).SerializeToString()


def kernels(session):
    return [step["kernel"] for step in session.compilation_info()["steps"]]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("form", OPERATORS)
def test_operators_after_a_convolution(form, dtype):
    name, limits = dtype.__name__, np.iinfo(dtype)
    model = layer(f"g ({name}[2,8,9,7] x) => ({name}[] y) {{ {CONV} {OPERATORS[form]} }}", dtype)
    session, x = load(model), uniform(limits.min, limits.max, 2, 8, 9, 7, dtype=dtype)
    [found], [expected] = infer(session, [x]), run_onnxruntime(model, [x])
    # Only a tie in a function may round the other way.
    assert len(np.unique(expected)) > 20 and np.mean(found != expected) < 0.005
    assert "lookup" in kernels(session) and (form == "halves" or "map" not in kernels(session))


def test_a_dequantised_chain_with_several_readers():
    def snap(x, step, zero):
        return f"{x}q = QuantizeLinear({x}, {step}, {zero}) {x}d = DequantizeLinear({x}q, {step}, {zero})"

    text = f"""g (float[1,8,9,7] x) => (float[] md, float[] gd, float[] e) {{ {snap("x", "s", "z")}
        k = DequantizeLinear(w, t, n) c = Conv(xd, k) {snap("c", "u", "z")}
        g = Sigmoid(cd) {snap("g", "v", "o")} m = Mul(cd, gd) {snap("m", "s", "z")} e = Add(cd, md) }}"""
    model, x = layer(text, np.uint8), normal(1, 8, 9, 7)
    session = load(model)
    for found, expected in zip(infer(session, [x]), run_onnxruntime(model, [x]), strict=True):
        assert np.mean(abs(found - expected) > 1e-5) < 0.005
    assert "lookup" in kernels(session)


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(200), np.int8(-100)])
def test_a_filter_of_a_few_weights_multiplies_bytes(zero):
    limits = np.iinfo(zero.dtype)
    w = np.array([limits.min, limits.max, 3, 77], zero.dtype).reshape(1, 4, 1, 1)
    model = parse(
        "g (uint8[1,4,5,6] x) => (int32[] y) { y = ConvInteger(x, w, z, n) }",
        w=w,
        z=np.uint8(9),
        n=zero,
    )
    session, x = load(model.SerializeToString()), uniform(0, 255, 1, 4, 5, 6, dtype=np.uint8)
    expected = ((x.astype(int) - 9) * (w.astype(int) - int(zero))).sum(axis=1, keepdims=True)
    np.testing.assert_array_equal(infer(session, [x])[0], expected)
    assert not any("reference" in kernel for kernel in kernels(session))


def test_a_bias_is_added_to_the_exact_sums():
    model = layer(f"g (uint8[4,8,40,40] x) => (uint8[] c) {{ {CONV} }}", np.uint8)
    session, x = load(model), uniform(0, 255, 4, 8, 40, 40, dtype=np.uint8)
    np.testing.assert_array_equal(infer(session, [x]), run_onnxruntime(model, [x]))
    assert any("bias+requantize" in kernel for kernel in kernels(session))
