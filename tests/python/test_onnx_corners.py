"""Forms of ONNX operators that exporters write and the onnx package's own cases lack."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from client import Client
from models import assert_all_close, check, parse
from reference import ints, normal, run_onnxruntime, uniform


@pytest.mark.parametrize("keep", [0, 1])
def test_a_split_into_single_rows_as_pytorch_unbinds(compiled: Client, keep: int) -> None:
    text = f"""g (float[n, 2] x) => (float[] y) {{
        rows = SplitToSequence<keepdims = {keep}>(x, one)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(rows)
    }}"""
    check(compiled, parse(text, one=np.array(1)), [normal(3, 2)], [normal(1, 2)])


def test_a_loop_whose_counters_are_vectors(compiled: Client) -> None:
    text = """g (int64[1] trips, bool[1] go) => (int64[?, 1] numbers, bool[?, 1] flags) {
        numbers, flags = Loop(trips, go) <
            body = b (int64[1] i, bool[1] c) => (bool[1] d, int64[1] n, bool[1] f) {
                d = Identity(c)
                n = Neg(i)
                f = Not(c)
            }>
    }"""
    check(compiled, parse(text), [ints(3), np.array([True])])


@pytest.mark.parametrize("noop", [0, 1])
def test_a_reduction_whose_axes_turn_out_to_be_none(compiled: Client, noop: int) -> None:
    text = f"""g (float[2, 3] x, int64[k] axes) => (float[] y) {{
        y = ReduceSum<keepdims = 0, noop_with_empty_axes = {noop}>(x, axes)
    }}"""
    check(compiled, parse(text), [normal(2, 3), ints()], [normal(2, 3), ints(1)])


def test_a_batch_norm_with_statistics_for_each_element(compiled: Client) -> None:
    text = """g (float[n, 3, 4] x) => (float[n, 3, 4] y) {
        y = BatchNormalization<spatial = 0>(x, scale, bias, mean, variance)
    }"""
    weights = {name: uniform(0.5, 2, 3, 4) for name in ("scale", "bias", "mean", "variance")}
    check(compiled, parse(text, 7, **weights), [normal(2, 3, 4)])


def test_a_simplified_norm_gives_its_factor(compiled: Client) -> None:
    text = """g (float[2, 5] x) => (float[2, 5] y, float[2, 1] factor) {
        y, factor = SimplifiedLayerNormalization(x, scale)
    }"""
    check(compiled, parse(text, scale=normal(5)), [normal(2, 5) + 1])


def test_an_attention_mask_of_one_column_broadcasts_in_opset_23(compiled: Client) -> None:
    text = "g (float[1, 2, 3, 4] x) => (float[1, 2, 3, 4] y) { y = Attention(x, x, x, mask) }"
    x, column = normal(1, 2, 3, 4), normal(3, 1)
    narrow, wide = (
        parse(text, 23, mask=mask).SerializeToString() for mask in (column, column.repeat(3, 1))
    )
    assert_all_close(compiled.run_model(narrow, [x]), run_onnxruntime(wide, [x]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_the_extremes_of_nothing_survive_storing(
    compiled: Client, tmp_path: Path, dtype: Any
) -> None:
    name, limits = np.dtype(dtype).name, np.iinfo(dtype)
    text = f"""g ({name}[n] x) => ({name}[1] high, {name}[1] low) {{
        high = ReduceMax(x)
        low = ReduceMin(x)
    }}"""
    compiled.load(parse(text).SerializeToString())
    compiled.store(path := tmp_path / "m.onnx")
    for elements, extremes in [((), (limits.min, limits.max)), ((3, 7), (7, 3))]:
        found = run_onnxruntime(path.read_bytes(), [ints(*elements, dtype=dtype)])
        assert_all_close(found, [ints(extreme, dtype=dtype) for extreme in extremes])


def test_hardmax_along_an_open_axis_that_may_be_empty(compiled: Client) -> None:
    text = "g (float[2, n] x) => (float[2, n] y) { y = Hardmax(x) }"
    lowest = np.full((2, 3), -np.inf, np.float32)
    check(compiled, parse(text), [normal(2, 5)], [normal(2, 0)], [lowest])


def test_an_integer_gemm_rounds_once(compiled: Client) -> None:
    text = """g (int32[2, 2] x) => (int32[2, 2] y) {
        y = Gemm<alpha = 0.5, beta = 0.25>(x, w, c)
    }"""
    x, w, c = (np.array(rows, "i") for rows in ([[1, 2], [3, 4]], [[1, 1], [0, 1]], [2, -3]))
    found = compiled.run_model(parse(text, w=w, c=c).SerializeToString(), [x])
    assert_all_close(found, [(0.5 * (x @ w) + 0.25 * c).astype("i")])
