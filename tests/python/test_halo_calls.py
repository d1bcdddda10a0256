"""The calls that HALO emits for Caffe and TensorFlow models, where they differ from ONNX's."""

from typing import Any

import numpy as np
import pytest
from abi import OdlaError
from client import Client
from reference import ints, normal, onnx_result, uniform
from session import Array

FIRST, LAST = "CHANNELS_FIRST", "CHANNELS_LAST"


def int32(*values: int) -> Array:
    return ints(*values, dtype=np.int32)


def declared(odla: Client, result: Array) -> list[int]:
    """The `output_dims` that HALO gives for a result."""
    return [-1 if odla.mode == "batch" else len(result), *result.shape[1:]]


@pytest.mark.parametrize("layout", [FIRST, LAST])
@pytest.mark.parametrize(
    ("pixels", "window", "strides", "padding"),
    [
        ([112, 112], [3, 3], [2, 2], [0, 0]),
        ([8], [3], [2], [1]),
        # A window that is larger than the image.
        ([2, 6], [3, 3], [2, 2], [0, 0]),
        # Only the last axis gains a window. Another on the first would start in the padding.
        ([5, 6], [2, 3], [2, 2], [1, 1]),
        ([6, 5, 4], [3, 2, 3], [2, 2, 2], [1, 0, 0]),
    ],
)
def test_ceil_mode_follows_from_output_dims(
    odla: Client,
    layout: str,
    pixels: list[int],
    window: list[int],
    strides: list[int],
    padding: list[int],
) -> None:
    x = normal(2, 3, *pixels) - 3
    how: Any = {"kernel_shape": window, "strides": strides, "pads": padding * 2, "ceil_mode": 1}
    images = [x, onnx_result("MaxPool", x, **how)]
    images += [onnx_result("AveragePool", x, count_include_pad=n, **how) for n in [0, 1]]
    x, *expected = (np.moveaxis(image, 1, -1) if layout == LAST else image for image in images)
    operands = (odla.argument(x, [0] if odla.mode == "batch" else []), layout)
    lists, dims = (window, strides, padding, padding), declared(odla, expected[0])
    results = [odla.MaxPool(*operands, *lists, dims)]
    results += [odla.AveragePool(*operands, *lists, included, dims) for included in [0, 1]]
    odla.check(results, expected)


def test_floor_mode_stays_where_it_is_declared(odla: Client) -> None:
    x = normal(2, 3, 8, 8)
    expected = onnx_result("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2])
    for dims in [declared(odla, expected), [-1] * 4, None]:
        odla.check(odla.MaxPool(x, FIRST, [3, 3], [2, 2], None, None, dims), expected)


def test_images_of_another_size_are_refused(odla: Client) -> None:
    x, kernel, twos = normal(2, 1, 5, 5), normal(1, 1, 2, 2), [2, 2]
    # HALO counts a window that starts in the padding, and forgets a transposed kernel's dilation.
    for operator, arguments, size in [
        (odla.MaxPool, (twos, twos, [1, 1], [1, 1]), 4),
        (odla.DeConv, (1, kernel, "IOS", None, twos, None, None, None), 6),
    ]:
        with pytest.raises(OdlaError, match="but the operands give"):
            operator(x, FIRST, *arguments, declared(odla, normal(2, 1, size, size)))
        odla.close()


def test_an_axes_mask_of_0_resizes_any_axis(odla: Client) -> None:
    x = normal(2, 3, 4, 6)
    for expected in [x.repeat(2, 2).repeat(2, 3), x.repeat(2, 2)[..., ::2]]:
        odla.check(odla.Resize(x, "NEAREST", "HALF_PIXEL", 0, declared(odla, expected)), expected)
    odla.check(odla.Resize(x, "LINEAR", "HALF_PIXEL_TF", 0, declared(odla, x)), x)


@pytest.mark.parametrize("pixels", [(5,), (4, 5), (1, 1), (3, 4, 5)])
def test_a_slope_for_each_channel(odla: Client, pixels: tuple[int, ...]) -> None:
    x, slope = normal(2, 3, *pixels), normal(3)
    expected = onnx_result("PRelu", x, slope.reshape(3, *[1] * len(pixels)))
    odla.check(odla.PRelu(x, slope), expected)


def test_a_slope_that_fits_the_last_axis_stays_there(odla: Client) -> None:
    x, slope = normal(2, 3, 4, 3), normal(3)
    odla.check(odla.PRelu(x, slope), onnx_result("PRelu", x, slope))


@pytest.mark.parametrize(("width", "shape"), [(5, (3, 1, 1)), (1, (3, 1, 1)), (3, (3,))])
def test_a_slope_on_an_open_width(compiled: Client, width: int, shape: tuple[int, ...]) -> None:
    x, slope = normal(2, 3, 4, width), normal(3)
    result = compiled.PRelu(compiled.argument(x, [0, 2, 3]), slope)
    compiled.check(result, onnx_result("PRelu", x, slope.reshape(shape)))


@pytest.mark.parametrize("row", [(3,), (1,), (2, 3)])
def test_a_vector_of_conditions_picks_rows(odla: Client, row: tuple[int, ...]) -> None:
    picks, a, b = np.array([True, False, False, True]), normal(4, *row), normal(4, *row)
    expected = np.stack([(a if pick else b)[at] for at, pick in enumerate(picks)])
    odla.check(odla.Select(picks, a, b, declared(odla, expected)), expected)


@pytest.mark.parametrize("row", [(4,), (1,)])
def test_conditions_that_numpy_broadcasts_stay_so(odla: Client, row: tuple[int, ...]) -> None:
    picks, a, b = np.array([True, False, False, True]), normal(4, *row), normal(4, *row)
    odla.check(odla.Select(picks, a, b, [4, 4]), np.where(picks, a, b))


def test_shapes_beside_int32(odla: Client) -> None:
    shape, twos = odla.Shape(normal(4, 3, 5)), int32(2, 2, 2)
    results = [
        odla.Mul(shape, twos),
        odla.Sub(twos, shape),
        odla.SquaredDifference(shape, twos),
        odla.Add(odla.ReduceProd(shape, 1, [0], True), int32(1)),
        odla.Select(odla.NotEqual(shape, int32(3)), shape, twos),
        odla.Concat([twos, shape], 0),
        odla.Stack([shape, twos], 0),
    ]
    expected = [[8, 6, 10], [-2, -1, -3], [4, 1, 9], [61], [4, 2, 5], [2, 2, 2, 4, 3, 5]]
    odla.check(results, [*expected, [[4, 3, 5], [2, 2, 2]]], np.int32)


def test_shapes_elsewhere_stay_int64(odla: Client) -> None:
    shape = odla.Shape(normal(4, 3))
    results = [shape, odla.Add(shape, ints(2**40)), odla.Pow(shape, int32(20))]
    odla.check(results, [ints(4, 3), ints(4, 3) + 2**40, ints(4, 3) ** 20])


def test_other_int64_is_not_narrowed(compiled: Client) -> None:
    for wide in [compiled.argument, lambda data: compiled.constant(data << 32)]:
        with pytest.raises(OdlaError, match="one element type"):
            compiled.Add(compiled.Neg(wide(ints(1))), int32(1))
        compiled.close()


def test_a_shape_that_is_packed_from_scalars(odla: Client) -> None:
    x = normal(4, 3, 5)
    image = odla.argument(x, [0] if odla.mode == "batch" else [])
    batch = odla.Reshape(odla.Slice(odla.Shape(image, [3]), [0], [1], [1], [1]), [])
    shape = odla.Concat([batch, odla.constant(np.array(15, np.int32))], 0, [2])
    ones = odla.TileDynamic(np.ones((1, 1), np.float32), shape, declared(odla, x.reshape(4, 15)))
    odla.check(odla.Add(odla.ReshapeDynamic(image, shape), ones), x.reshape(4, 15) + 1)


def test_a_split_keeps_all_of_a_dynamic_batch(compiled: Client) -> None:
    x = normal(4, 6)
    batch = compiled.argument(x, [0])
    start, size, stride = (
        compiled.DimsExpand(int32(*whole), int32(part), int32(1), [2])
        for whole, part in [((0, 0), 3), ((-1, 6), 3), ((1, 1), 1)]
    )
    compiled.check(compiled.SliceDynamic(batch, start, size, stride, [-1, 3]), x[:, 3:])


def self_attention(x: Array, mask: Any, layers: list[Any], heads: int) -> Array:
    """What HALO replaces: x is [batch, length, width], and the layers are (weight, bias)."""
    q, k, v = (
        (x @ weight.T + (0 if bias is None else bias)).reshape(*x.shape[:2], heads, -1)
        for weight, bias in layers
    )
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1]) - 10000 * (1 - mask)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.asarray(np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v))


@pytest.mark.parametrize(
    ("tokens", "mask_dims", "heads"),
    [
        ((3, 5), None, 2),
        ((3, 5), (3, 1, 1, 5), 2),
        ((15,), (3, 1, 5, 5), 2),
        ((3, 5), (3, 4, 5, 5), 4),
    ],
)
def test_multi_head_attention(
    odla: Client, tokens: tuple[int, ...], mask_dims: tuple[int, ...] | None, heads: int
) -> None:
    x, mask = normal(3, 5, 128), None
    if mask_dims:
        mask = (uniform(0, 1, *mask_dims) < 0.6).astype(np.float32)
        mask[..., 0] = 1
    layers = [(normal(128, 128) / 11, bias) for bias in [normal(128), None, normal(128)]]
    parameters = [array for layer in layers for array in layer]
    result = odla.MultiHeadAttention(x.reshape(*tokens, 128), mask, *parameters)
    odla.check(result, self_attention(x, 1 if mask is None else mask, layers, heads), np.float32)
