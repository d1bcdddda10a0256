"""Computations stored as ONNX, which ONNX Runtime must run alike."""

import ctypes
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from abi import OdlaError, call
from client import Client, assert_close
from models import assert_all_close, parse
from reference import ints, normal, run_onnxruntime, uniform
from session import Array
from test_onnx_graphs import BRANCHES, LOOP, SCAN

IMAGES = """g (float[n, 4, 8, 8] x) => (float[n, 5] y) {
    a = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, filters, vector)
    b = BatchNormalization(a, vector, vector, vector, vector)
    c = HardSwish(b)
    d = ConvTranspose<strides = [2, 2], pads = [1, 0, 0, 0], output_padding = [1, 0]>(c, filters)
    e = AveragePool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(d)
    f = GlobalMaxPool(e)
    h = Flatten(f)
    y = Gemm<transB = 1>(h, rows)
}"""
SEQUENCES = """g (float[n, s, 4] x) => (float[n, s, 4] y, float[s, 2, n, 3] states) {
    a = LayerNormalization(x, vector)
    b = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(a, a, x)
    y = Gelu(b)
    t = Transpose<perm = [1, 0, 2]>(y)
    states = LSTM<hidden_size = 3, direction = "bidirectional">(t, gates, recurrence)
}"""
INTEGERS = """g (int8[n, 4] x) => (int8[n, 4] y, int8[n, 2] best, int64[n, 2] at, int8[?] all) {
    two = Constant<value = int8 {2}>()
    a = Mul(x, x)
    b = BitShift<direction = "RIGHT">(a, two)
    c = Mod<fmod = 1>(x, two)
    y = Max(b, c)
    k = Constant<value_ints = [2]>()
    best, at = TopK(x, k)
    all = Unique(y)
}"""

QUANTISED = """g (float[n, 4] x) => (float[n, 3] y) {
    q, scale, zero = DynamicQuantizeLinear(x)
    w = Constant<value = int8[4, 3] {127, -128, 3, 4, 5, -6, 7, 80, 9, -10, 11, 12}>()
    sums = MatMulInteger(q, w, zero)
    real = Cast<to = 1>(sums)
    y = Mul(real, scale)
}"""
RESIZED = """g (float[1, 2, h, w] x, int64[1] axes) => (float[1, 2, ?, ?] y, float[?, ?, ?] z) {
    scales = Constant<value_floats = [1.0, 1.0, 1.5, 2.0]>()
    y = Resize<mode = "linear">(x, "", scales)
    a = Squeeze(y, axes)
    b = ReduceMax<axes = [1]>(a)
    z = LeakyRelu<alpha = 0.5>(b)
}"""


def example(name: str) -> tuple[onnx.ModelProto, list[Array]]:
    shapes = {
        "filters": (4, 4, 3, 3),
        "rows": (5, 4),
        "gates": (2, 12, 4),
        "recurrence": (2, 12, 3),
    }
    weights = {weight: normal(*shape) / 3 for weight, shape in shapes.items()}
    text, inputs = {
        "images": (IMAGES, [normal(2, 4, 8, 8)]),
        "sequences": (SEQUENCES, [normal(2, 5, 4)]),
        "integers": (INTEGERS, [uniform(-100, 100, 3, 4, dtype="b")]),
        "quantised": (QUANTISED, [normal(5, 4)]),
        "resized": (RESIZED, [normal(1, 2, 4, 3), ints(0)]),
        "loop": (LOOP, [np.array(3), normal(2), normal()]),
        "branches": (BRANCHES, [np.array(True), np.array(True), normal(2, 3)]),
        "scan": (SCAN, [normal(2), normal(2, 4)]),
    }[name]
    return parse(
        text, 13 if name == "resized" else 28, vector=uniform(0.5, 1, 4), **weights
    ), inputs


def results_of(stored: bytes, inputs: list[Array]) -> list[Array]:
    onnx.checker.check_model(stored, full_check=True)
    return run_onnxruntime(stored, inputs)


@pytest.mark.parametrize(
    "name", ["images", "sequences", "integers", "quantised", "resized", "loop", "branches", "scan"]
)
def test_before_and_after_a_run(compiled: Client, tmp_path: Path, name: str) -> None:
    model, inputs = example(name)
    compiled.load(model.SerializeToString())
    compiled.store(tmp_path / "before.onnx")
    expected = compiled.infer(inputs)
    compiled.store(tmp_path / "after.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["after.onnx", "before.onnx"]
    for path in tmp_path.iterdir():
        assert_all_close(results_of(path.read_bytes(), inputs), expected)
        assert_all_close(compiled.run_model(path.read_bytes(), inputs), expected)


def test_calls_with_no_ids_stored_in_memory(compiled: Client) -> None:
    x, w = normal(2, 3), normal(3)
    argument = compiled.argument(x, [0])
    total = compiled.Add(argument, w)
    for output in (total, total, argument):
        call("odla_SetValueAsOutput", output)
    with pytest.raises(OdlaError, match="found a buffer of 10") as short:
        compiled.store(ctypes.create_string_buffer(10))
    needed = int(re.findall(r"needs (\d+) bytes", str(short.value))[0])
    for size in (needed, needed + 1, needed + 300):
        compiled.store(buffer := ctypes.create_string_buffer(size))
        assert_all_close(results_of(buffer.raw, [x]), [x + w, x + w, x])


def test_a_failed_store_leaves_the_file_and_the_computation(
    compiled: Client, tmp_path: Path
) -> None:
    model = parse("g (float[2] x, float[1] by) => (float[?] y) { y = Upsample(x, by) }", 9)
    compiled.load(model.SerializeToString())
    (path := tmp_path / "m.onnx").write_text("old")
    with pytest.raises(
        OdlaError, match=r'ODLA_UNSUPPORTED_OP.*node "y".*cannot be written as ONNX'
    ):
        compiled.store(path)
    assert path.read_text() == "old"
    x = normal(2)
    assert_close(compiled.infer([x, np.array([2], np.float32)])[0], np.repeat(x, 2))
