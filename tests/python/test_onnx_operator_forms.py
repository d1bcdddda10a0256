"""Forms of ONNX operators that exporters write and the onnx package's own cases lack."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from client import Client
from models import assert_all_close, check, parse, run_model
from nodes import refused
from onnx import helper
from reference import ints, normal, run_onnxruntime, uniform


@pytest.mark.parametrize("keep", [0, 1])
def test_a_split_into_single_rows_as_pytorch_unbinds(keep: int) -> None:
    text = f"""g (float[n, 2] x) => (float[] y) {{
        rows = SplitToSequence<keepdims = {keep}>(x, one)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(rows)
    }}"""
    check(parse(text, one=np.array(1)), [normal(3, 2)], [normal(1, 2)])


def test_a_loop_whose_counters_are_vectors() -> None:
    text = """g (int64[1] trips, bool[1] go) => (int64[?, 1] numbers, bool[?, 1] flags) {
        numbers, flags = Loop(trips, go) <
            body = b (int64[1] i, bool[1] c) => (bool[1] d, int64[1] n, bool[1] f) {
                d = Identity(c)
                n = Neg(i)
                f = Not(c)
            }>
    }"""
    check(parse(text), [ints(3), np.array([True])])


@pytest.mark.parametrize("noop", [0, 1])
def test_a_reduction_whose_axes_turn_out_to_be_none(noop: int) -> None:
    text = f"""g (float[2, 3] x, int64[k] axes) => (float[] y) {{
        y = ReduceSum<keepdims = 0, noop_with_empty_axes = {noop}>(x, axes)
    }}"""
    check(parse(text), [normal(2, 3), ints()], [normal(2, 3), ints(1)])


def test_a_batch_norm_with_statistics_for_each_element() -> None:
    text = """g (float[n, 3, 4] x) => (float[n, 3, 4] y) {
        y = BatchNormalization<spatial = 0>(x, scale, bias, mean, variance)
    }"""
    weights = {name: uniform(0.5, 2, 3, 4) for name in ("scale", "bias", "mean", "variance")}
    check(parse(text, 7, **weights), [normal(2, 3, 4)])


def test_a_simplified_norm_gives_its_factor() -> None:
    text = """g (float[2, 5] x) => (float[2, 5] y, float[2, 1] factor) {
        y, factor = SimplifiedLayerNormalization(x, scale)
    }"""
    check(parse(text, scale=normal(5)), [normal(2, 5) + 1])


def test_an_attention_mask_of_one_column_broadcasts_in_opset_23() -> None:
    text = "g (float[1, 2, 3, 4] x) => (float[1, 2, 3, 4] y) { y = Attention(x, x, x, mask) }"
    x, column = normal(1, 2, 3, 4), normal(3, 1)
    narrow, wide = (
        parse(text, 23, mask=mask).SerializeToString() for mask in (column, column.repeat(3, 1))
    )
    assert_all_close(run_model(narrow, [x]), run_onnxruntime(wide, [x]))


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


def test_hardmax_along_an_open_axis_that_may_be_empty() -> None:
    text = "g (float[2, n] x) => (float[2, n] y) { y = Hardmax(x) }"
    lowest = np.full((2, 3), -np.inf, np.float32)
    check(parse(text), [normal(2, 5)], [normal(2, 0)], [lowest])


def test_an_integer_gemm_rounds_once() -> None:
    text = """g (int32[2, 2] x) => (int32[2, 2] y) {
        y = Gemm<alpha = 0.5, beta = 0.25>(x, w, c)
    }"""
    x, w, c = (np.array(rows, "i") for rows in ([[1, 2], [3, 4]], [[1, 1], [0, 1]], [2, -3]))
    found = run_model(parse(text, w=w, c=c).SerializeToString(), [x])
    assert_all_close(found, [(0.5 * (x @ w) + 0.25 * c).astype("i")])


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("domain", ["", "ai.onnx"])
@pytest.mark.parametrize("versions", [(11, 13), (13, 11)])
def test_of_two_default_opsets_the_highest_counts(
    in_function: bool, domain: str, versions: tuple[int, int]
) -> None:
    text = f"""g (float[1, 2, 3] x) => (float[1, 2, 3] y) {{
        y = {"local.f" if in_function else "Softmax"}(x)
    }}
    <domain: "local", opset_import: ["": {versions[0]}]> f (a) => (b) {{ b = Softmax(a) }}"""
    model, x = parse(text, versions[0]), normal(1, 2, 3)
    importer = model.functions[0] if in_function else model
    importer.opset_import.append(helper.make_opsetid(domain, versions[1]))
    expected = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    assert_all_close(run_model(model.SerializeToString(), [x]), [expected])


@pytest.mark.parametrize("bounds", ["", "<min = 0.0>", "<max = 6.0>"])
def test_clip_has_finite_default_bounds_before_opset_11(bounds: str) -> None:
    text = f"g (float[4] x) => (float[4] y) {{ y = Clip{bounds}(x) }}"
    check(parse(text, 10), [np.array([-np.inf, -1, 7, np.inf], "f")])


@pytest.mark.parametrize("depth", [1, 2])
def test_a_volume_that_is_too_shallow_for_its_filter(depth: int) -> None:
    text = "g (float[1, 2, d, h, w] x) => (float[1, 3, ?, ?, ?] y) { y = Conv(x, filters) }"
    model = parse(text, filters=normal(3, 2, 3, 2, 2))
    check(model, [normal(1, 2, 3, 4, 4)])
    refused("a window of 3 does not fit", model, [normal(1, 2, depth, 4, 4)])


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("left", "right"), [("B", "b"), ("b", "B"), ("b", "b"), ("B", "B")])
def test_products_of_extreme_bytes_do_not_saturate(constant: bool, left: str, right: str) -> None:
    """Instructions that add pairs of products in 16 bits would."""
    x, w = (
        np.where(normal(*shape) > 1, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        for shape, dtype in [((9, 700), left), ((700, 33), right)]
    )
    text = f"""g ({x.dtype}[9, 700] x, {w.dtype}[700, 33] w) => (int32[9, 33] y) {{
        y = MatMulInteger(x, w)
    }}"""
    model, inputs = (parse(text, w=w), [x]) if constant else (parse(text), [x, w])
    found = run_model(model.SerializeToString(), inputs)
    assert_all_close(found, [x.astype("i") @ w.astype("i")])
