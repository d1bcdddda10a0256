"""Operators at sizes that take their vector paths, whole and with a tail."""

from typing import Any

import numpy as np
import pytest
from models import check, parse, run_model
from nodes import agrees, node, refused
from reference import normal, uniform


def standard(name: str, *inputs: Any, **settings: Any) -> None:
    agrees(name, *inputs, domain="", **settings)


def results(name: str, *inputs: Any, **settings: Any) -> list[np.ndarray]:
    model, arguments = node(name, *inputs, domain="", **settings)
    return run_model(model.SerializeToString(), arguments)


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_three_axes_are_padded_and_one_is_cut(mode: str) -> None:
    x = normal(3, 5, 9, 70)
    [found] = results("Pad", x, ints(-1, 2, 0, 3, 0, 1, 4, 17), mode=mode)
    np.testing.assert_array_equal(found, np.pad(x[1:], [(0, 0), (2, 1), (0, 4), (3, 17)], mode))


@pytest.mark.parametrize("dtype", ["B", "b"])
def test_bytes_join_a_chain_of_floats(dtype: str) -> None:
    name = {"B": "uint8", "b": "int8"}[dtype]
    text = f"""g ({name}[2, 45, 51, 3] x, float[3, 1, 1] mean, {name}[1] one) => (float[?, ?, ?, ?] y) {{
        planes = Transpose<perm = [0, 3, 1, 2]>(x)
        floats = Cast<to = 1>(planes)
        scale = Cast<to = 1>(one)
        centred = Sub(floats, mean)
        y = Mul(centred, scale)
    }}"""
    x = uniform(0, 256, 2, 45, 51, 3, dtype="q").astype(dtype)
    check(parse(text), [x, normal(3, 1, 1), np.array([250]).astype(dtype)])


@pytest.mark.parametrize("zero", [np.uint8(127), np.int8(-3)])
@pytest.mark.parametrize("given", [(0,), (0, 1, 2)])
def test_quantising_rounds_ties_before_it_adds_the_zero_point(zero: Any, given: Any) -> None:
    x, limits = np.arange(-1500, 1501, dtype="f") / 8, np.iinfo(zero.dtype)
    [found] = results("QuantizeLinear", x, np.float32(0.5), zero, given=given)
    np.testing.assert_array_equal(found, (np.round(2 * x) + zero).clip(limits.min, limits.max))


def test_dynamic_quantising_finds_the_range() -> None:
    standard("DynamicQuantizeLinear", normal(3, 9001), results=3)


def test_float16_is_cast_both_ways() -> None:
    halves = np.arange(65535, dtype="H").view("e")
    floats = normal(1003) * np.logspace(-9, 4, 1003, dtype="f")
    np.testing.assert_array_equal(results("Cast", halves, to=1)[0], halves.astype("f"))
    np.testing.assert_array_equal(results("Cast", floats, to=10)[0], floats.astype("e"))


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_acosh_is_nan_below_one(dtype: str) -> None:
    x = 1 - np.logspace(-3, 12, 1000, dtype=dtype)
    assert np.isnan(results("Acosh", x, given=(0,) if dtype == "f" else ())[0]).all()


def test_remainders_of_floats_are_exact() -> None:
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 3e38, 0.3, -6, 3], "f")
    numbers = np.concatenate([special, normal(300) * np.logspace(-9, 9, 300, dtype="f")])
    [found] = results("Mod", numbers[:, None], numbers, given=(0, 1), fmod=1)
    with np.errstate(invalid="ignore"):
        expected = np.fmod(numbers[:, None], numbers)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@pytest.mark.parametrize("shift", [0, 3, -5, 80, -70, 2**63 - 1, -(2**63)])
def test_diagonals_lie_where_they_are_shifted(shift: int) -> None:
    x, near = normal(70, 81), int(np.clip(shift, -99, 99))
    np.testing.assert_array_equal(results("EyeLike", x, k=shift)[0], np.eye(70, 81, near))
    for upper, part in enumerate([np.tril, np.triu]):
        [found] = results("Trilu", x, np.int64(shift), upper=upper)
        np.testing.assert_array_equal(found, part(x, near))


def test_an_eye_follows_open_sizes() -> None:
    model = parse("g (float[M, N] x) => (float[M, N] y) { y = EyeLike<k = -1>(x) }")
    for shape in (3, 4), (0, 2), (2, 0), (90, 70):
        [found] = run_model(model.SerializeToString(), [normal(*shape)])
        np.testing.assert_array_equal(found, np.eye(*shape, -1))


@pytest.mark.parametrize("stride", [1, 2])
def test_planes_are_pooled(stride: int) -> None:
    x, window = normal(2, 3, 21, 53), {"kernel_shape": [3, 4], "strides": [2, stride]}
    standard("AveragePool", x, pads=[1, 2, 0, 1], **window)
    standard("MaxPool", x, pads=[1, 2, 0, 1], results=2, **window)
    standard("MaxPool", x[0], kernel_shape=[5], strides=[stride])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("channels", [3, 20])
def test_grids_are_sampled(mode: str, channels: int) -> None:
    standard(
        "GridSample", normal(2, channels, 19, 23), normal(2, 31, 17, 2), given=(0, 1), mode=mode
    )


@pytest.mark.parametrize("size", [(2, 3, 17, 33), (2, 3, 4, 5, 19)])
def test_affine_grids(size: tuple[int, ...]) -> None:
    standard("AffineGrid", normal(2, len(size) - 2, len(size) - 1), ints(*size))


@pytest.mark.parametrize("pad", [0, 1])
def test_columns_are_added_in_runs(pad: int) -> None:
    windows = (19 + 2 * pad) * (48 + 2 * pad)
    standard("Col2Im", normal(2, 3 * 6, windows), ints(20, 50), ints(2, 3), pads=[pad] * 4)


@pytest.mark.parametrize("scale", [2, 3, 5])
def test_pixels_are_repeated(scale: int) -> None:
    standard("Resize", normal(1, 3, 9, 41), None, np.array([1, 1, 2, scale], "f"))


def test_lines_are_folded_side_by_side() -> None:
    for x in normal(19, 37), normal(19, 37).astype("d"), uniform(1, 3, 19, 37, dtype="q"):
        standard("ReduceProd", x, ints(1))
        standard("ReduceSum", x, ints(1))
    standard("Hardmax", normal(19, 37))


def test_doubles_are_multiplied_by_tiles() -> None:
    a, b = normal(2, 13, 150).astype("d") / 3, normal(2, 150, 41).astype("d") / 7
    np.testing.assert_allclose(results("MatMul", a, b, given=(0, 1))[0], a @ b, atol=1e-13)


def test_normal_numbers_have_their_moments_and_no_pairs() -> None:
    [x] = results("RandomNormal", shape=[200_001], mean=1.0, scale=2.0, seed=3.0)
    unit = (x - 1) / 2
    moments = [np.mean(unit**power) for power in range(1, 5)]
    np.testing.assert_allclose(moments, [0, 1, 0, 3], atol=0.08)
    assert abs(np.mean(unit[1:] * unit[:-1])) < 0.01


def test_a_last_class_of_no_chance_is_never_drawn() -> None:
    logits = np.log(np.array([[1, 3, 1e-30]], "f")) + np.array([0, 0, -np.inf], "f")
    [drawn] = results("Multinomial", logits, sample_size=40_000, seed=1.0)
    np.testing.assert_allclose(np.bincount(drawn[0]) / drawn.size, [0.25, 0.75], atol=0.01)


def test_a_loop_refuses_to_stack_results_of_different_shapes() -> None:
    text = """g (int64 n, float[1] x) => (float[?] last, float[?, ?] all) {
        last, all = Loop(n, , x) <body = b (int64 i, bool go, float[?] a) => (bool on, float[?] y, float[?] z) {
            on = Identity(go)  y = Concat<axis = 0>(a, a)  z = Identity(y)
        }>
    }"""
    refused(r"cannot stack float32\[4\] on float32\[2\]", parse(text), [np.array(2), normal(1)])


@pytest.mark.parametrize("channels", [3, 20])
@pytest.mark.parametrize("stride", [1, 2])
def test_planes_are_convolved(channels: int, stride: int) -> None:
    window = {"group": channels, "strides": [stride] * 2, "pads": [2, 1, 0, 3], "dilations": [1, 2]}
    x, bias = normal(2, channels, 19, 75), normal(channels)
    standard("Conv", x, normal(channels, 1, 5, 3), bias, **window)
    standard("Conv", x.reshape(2, channels, -1), normal(channels, 1, 9), group=channels)


def test_repeats_along_several_axes_are_one_copy() -> None:
    text = """g (float[3, 4, 20] x) => (float[?, ?, ?] y, float[?, ?, ?] z)
        <int64[6] a = {0, 0, 1, 1, 2, 2}, int64[12] b = {0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3},
         int64[12] c = {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5}> {
        twice = Gather(x, a)
        y = Gather<axis = 1>(twice, b)
        z = Gather(y, c)
    }"""
    check(parse(text), [normal(3, 4, 20)])


@pytest.mark.parametrize("interleaved", [0, 1])
def test_heads_are_rotated(interleaved: int) -> None:
    operands = normal(2, 3, 41, 64), *normal(2, 50, 32), uniform(0, 50, 2, 41, dtype="q")
    standard("RotaryEmbedding", *operands, given=(0, 3), interleaved=interleaved, opset=23)


def test_a_test_for_nan_selects() -> None:
    text = """g (float[?] x, float[?] other) => (float[?] y) {
        lacking = IsNaN(x)
        doubled = Add(other, other)
        y = Where(lacking, doubled, x)
    }"""
    x, other = normal(2, 1003)
    x[::7] = np.nan
    [found] = run_model(parse(text).SerializeToString(), [x, other])
    np.testing.assert_array_equal(found, np.where(np.isnan(x), 2 * other, x))


MASKS = {
    "triangle": """ones = ConstantOfShape<value = float[1] {1}>(sizes)
        square = Trilu<upper = 0>(ones)""",
    "ranges": """columns = Range(zero, length, one)
        rows = Unsqueeze(columns, second)
        allowed = LessOrEqual(columns, rows)
        square = Cast<to = 1>(allowed)""",
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("bounds", [(0, 9, 9), (999_990, 1_000_000, 5), (7, 7, 3), (4, 5, 1)])
def test_a_mask_that_no_memory_holds_is_sliced(mask: str, bounds: tuple[int, ...]) -> None:
    text = f"""g (int64[2] starts, int64[2] ends) => (float[?, ?, ?] y)
        <int64[2] sizes = {{1000000, 1000000}}, int64 zero = {{0}}, int64 length = {{1000000}},
         int64 one = {{1}}, int64[1] first = {{0}}, int64[1] second = {{1}}, int64[2] axes = {{1, 2}}> {{
        {MASKS[mask]}
        whole = Unsqueeze(square, first)
        y = Slice(whole, starts, ends, axes)
    }}"""
    top, bottom, width = bounds
    [found] = run_model(parse(text).SerializeToString(), [ints(top, 0), ints(bottom, width)])
    np.testing.assert_array_equal(found[0], np.tri(bottom - top, width, top, "f"), strict=True)


@pytest.mark.parametrize("channels", [3, 30])
def test_volumes_are_convolved_stacked_or_in_planes(channels: int) -> None:
    window = {"strides": [2, 1, 1], "pads": [1, 0, 1, 2, 1, 0], "dilations": [2, 1, 1]}
    standard("Conv", normal(2, channels, 9, 7, 8), normal(5, channels, 3, 2, 3), **window)


@pytest.mark.parametrize("shape", [(1,), (33, 70), (9, 1, 70), (9, 33, 70)])
def test_masks_select(shape: tuple[int, ...]) -> None:
    standard("Where", normal(*shape) > 0, normal(9, 33, 70), normal(33, 1), given=(0, 1, 2))


@pytest.mark.parametrize("dtype", ["i", "q"])
def test_indices_count_from_either_end_and_no_further(dtype: str) -> None:
    x, places = normal(40, 50), uniform(-50, 50, 40, 50, dtype="q").astype(dtype)
    standard("GatherElements", x, places, given=(0, 1), axis=1)
    standard("ScatterElements", x, places, x, given=(0, 1, 2), axis=1, reduction="add")
    for wrong in 50, -51:
        places[39, 3] = wrong
        for name, *updates in ["GatherElements"], ["ScatterElements", x]:
            model = node(name, x, places, *updates, given=(0, 1), domain="", axis=1)
            refused(f"index {wrong} is out of range", *model)


@pytest.mark.parametrize("classes", [2, 3, 8])
def test_many_short_lines_are_taken_side_by_side(classes: int) -> None:
    x = normal(3, 45, classes).round()
    standard("Softmax", x)
    standard("LogSoftmax", x[..., None], axis=2)
    for last in 0, 1:
        standard("ArgMax", x, axis=2, select_last_index=last)
