"""Convolution, pooling, normalisation and resizing, channels first and last."""

from typing import Any

import numpy as np
import pytest
from client import Client
from models import check, parse
from nodes import refused
from reference import ints, normal, onnx_result, uniform
from session import FLOATS, Array

each_layout = pytest.mark.parametrize("layout", ["CHANNELS_FIRST", "CHANNELS_LAST"])


def laid_out(image: Array, layout: str) -> Array:
    return np.moveaxis(image, 1, -1) if layout == "CHANNELS_LAST" else image


def rearranged(kernel: Array, source: str, target: str) -> Array:
    """A kernel of layout OIS or IOS in another layout."""
    axes = {source[0]: [0], source[1]: [1], "S": list(range(2, kernel.ndim))}
    return kernel.transpose([axis for letter in target for axis in axes[letter]])


def regrouped(kernel: Array, groups: int) -> Array:
    """[groups * a, b, ...] as [a, groups * b, ...]."""
    return np.concatenate(np.split(kernel, groups), 1)


@each_layout
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("groups", "outputs"), [(1, 5), (2, 4), (6, 6), (6, 12)])
@pytest.mark.parametrize("name", ["Conv", "DeConv"])
def test_convolution(
    odla: Client, name: str, layout: str, rank: int, groups: int, outputs: int
) -> None:
    order, operator = ("OIS", "Conv") if name == "Conv" else ("IOS", "ConvTranspose")
    channels = (outputs, 6 // groups) if name == "Conv" else (6, outputs // groups)
    x, bias = normal(2, 6, *[7, 6, 4][:rank]), normal(outputs)
    kernel = normal(*channels, *[3, 2, 2][:rank])
    window = [each[:rank] for each in ([2, 1, 1], [1, 2, 1], [1, 0, 1], [2, 1, 0])]
    attributes = {"strides": window[0], "dilations": window[1], "pads": window[2] + window[3]}
    expected = laid_out(onnx_result(operator, x, kernel, bias, group=groups, **attributes), layout)
    for target, weights in [
        *((target, kernel) for target in ["OIS", "IOS", "SIO", "SOI"]),
        ("SIO" if name == "Conv" else "OIS", regrouped(kernel, groups)),
    ]:
        operands = (laid_out(x, layout), layout, groups, rearranged(weights, order, target), target)
        odla.check(getattr(odla, name)(*operands, *window, bias, expected.shape), expected)


@pytest.mark.parametrize("dtype", [*FLOATS, np.int32, np.uint8])
def test_windows_in_other_types(compiled: Client, dtype: Any) -> None:
    x, kernel = (uniform(0, 4, *shape, dtype=int) for shape in [(1, 2, 5, 5), (2, 2, 2, 2)])
    operands = (x.astype(dtype), "CHANNELS_FIRST", 1, kernel.astype(dtype))
    results = [compiled.Conv(*operands, "OIS"), compiled.DeConv(*operands, "IOS")]
    results.append(compiled.MaxPool(*operands[:2], [2, 2]))
    floats = [x.astype(np.float32), kernel.astype(np.float32)]
    expected = [onnx_result(operator, *floats) for operator in ["Conv", "ConvTranspose"]]
    expected.append(onnx_result("MaxPool", floats[0], kernel_shape=[2, 2]))
    compiled.check(results, expected, dtype)


def test_an_empty_batch(odla: Client) -> None:
    features = odla.Conv(normal(0, 3, 8, 8), "CHANNELS_FIRST", 1, normal(4, 3, 3, 3), "OIS")
    odla.check(odla.MaxPool(features, "CHANNELS_FIRST", [2, 2], [2, 2]), normal(0, 4, 3, 3))


@each_layout
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pooling(odla: Client, layout: str, rank: int) -> None:
    x = normal(2, 5, *[9, 6, 4][:rank]) - 2
    window = [each[:rank] for each in ([3, 2, 2], [2, 1, 2], [1, 0, 1], [2, 1, 0])]
    attributes = {"kernel_shape": window[0], "strides": window[1], "pads": window[2] + window[3]}
    results = [odla.MaxPool(laid_out(x, layout), layout, *window)]
    expected = [onnx_result("MaxPool", x, **attributes)]
    for included in [0, 1]:
        results.append(odla.AveragePool(laid_out(x, layout), layout, *window, included))
        expected.append(onnx_result("AveragePool", x, count_include_pad=included, **attributes))
    odla.check(results, [laid_out(image, layout) for image in expected])


def standardised(x: Array, axes: tuple[int, ...]) -> Any:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.01)


@each_layout
@pytest.mark.parametrize("pixels", [(), (7,), (3, 4)])
@pytest.mark.parametrize("vectors", [False, True])
def test_channel_norms(odla: Client, layout: str, pixels: tuple[int, ...], vectors: bool) -> None:
    x, (mean, variance, scale, offset) = normal(2, 6, *pixels), uniform(0.5, 2, 4, 6)
    affine = (scale, offset, 1, 0) if vectors else (None, None, 3, 4)
    image = (laid_out(x, layout), layout)
    results = [
        odla.BatchNormalization(*image, mean, variance, 0.01, *affine),
        odla.InstanceNormalization(*image, 0.01, *affine),
        odla.GroupNormalization(*image, 2, 0.01, *affine),
    ]
    normalised = [(np.moveaxis(x, 1, -1) - mean) / np.sqrt(variance + 0.01)]
    for groups in [6, 2]:
        grouped = standardised(x.reshape(2, groups, -1), (2,))
        normalised.append(np.moveaxis(grouped.reshape(x.shape), 1, -1))
    scaled = [y * scale + offset if vectors else y * 3 + 4 for y in normalised]
    odla.check(results, [laid_out(np.moveaxis(y, -1, 1), layout) for y in scaled])


@pytest.mark.parametrize("axes", [(2,), (1, 2), (1,)])
def test_layer_norm(odla: Client, axes: tuple[int, ...]) -> None:
    x = normal(2, 5, 19)
    scale, offset = normal(2, *(x.shape[axis] if axis in axes else 1 for axis in (1, 2)))
    result = odla.LayerNorm(x, len(axes), [a - 3 for a in axes], 0.01, scale.ravel(), offset)
    odla.check(result, standardised(x, axes) * scale + offset)


@each_layout
@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_normalize(odla: Client, layout: str, p: int) -> None:
    x, scale = normal(2, 4, 3), normal(4)
    expected = x / ((abs(x) ** p).sum(1, keepdims=True) + 0.5) ** (1 / p) * scale[:, None]
    result = odla.LpNormalize(laid_out(x, layout), p, layout, 0, None, 0.5, scale)
    odla.check(result, laid_out(expected, layout))
    odla.check(odla.LpNormalize(x * 0, p, layout, 2, [1, -1], 0), x * 0)


@each_layout
@pytest.mark.parametrize("size", [1, 4, 5, 99])
def test_local_response_norm(odla: Client, layout: str, size: int) -> None:
    x = normal(2, 6, 3, 3)
    windows = [x[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1] for c in range(6)]
    squares = np.stack([(window**2).sum(1) for window in windows], 1)
    expected = laid_out(x / (2 + 0.5 * squares / size) ** 0.75, layout)
    odla.check(odla.LRN(laid_out(x, layout), layout, size, 0.5, 0.75, 2), expected)


COORDINATES = {
    "ASSYMMETRIC": "asymmetric",
    "HALF_PIXEL": "half_pixel",
    "HALF_PIXEL_TF": "tf_half_pixel_for_nn",
    "ALIGN_CORNERS": "align_corners",
}


@each_layout
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_resize(odla: Client, layout: str, mode: str, coordinates: str) -> None:
    x, empty = normal(2, 3, 4, 12), normal(0)
    attributes = {"mode": mode, "coordinate_transformation_mode": COORDINATES[coordinates]}
    resized = onnx_result("Resize", x, empty, empty, ints(2, 3, 16, 6), opset=11, **attributes)
    x, expected = laid_out(x, layout), laid_out(resized, layout)
    how, mask = (mode.upper(), coordinates), 0b0110 if layout == "CHANNELS_LAST" else 0b0011
    odla.check(odla.Resize(x, *how, mask, [-1, *expected.shape[1:]]), expected)
    sizes = ints(*expected.shape)
    odla.check(odla.ResizeDynamic(x, None, sizes, *how, expected.shape), expected)
    scales = (sizes / x.shape).astype(np.float32)
    odla.check(odla.ResizeDynamic(x, scales, None, *how, expected.shape), expected)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_of_open_sizes(compiled: Client, mode: str) -> None:
    x, scales = normal(1, 2, 3, 5), np.array([1, 1, 3, 2], np.float32)
    image = compiled.argument(x, [2, 3])
    result = compiled.ResizeDynamic(image, scales, None, mode.upper(), "HALF_PIXEL")
    compiled.check(result, onnx_result("Resize", x, None, scales, mode=mode))


def test_resized_integers_round_and_saturate(odla: Client) -> None:
    x = ints(0, 255, 0, 255, 255, dtype=np.uint8).reshape(1, 1, 1, 5)
    exact = onnx_result("Resize", x.astype(np.float32), None, None, ints(1, 1, 1, 20), mode="cubic")
    result = odla.Resize(x, "CUBIC", "HALF_PIXEL", 1, [1, 1, 1, 20])
    odla.check(result, exact.round().clip(0, 255), np.uint8)


@each_layout
@pytest.mark.parametrize("samples", [0, 2])
def test_region_pooling(odla: Client, layout: str, samples: int) -> None:
    x = normal(2, 3, 8, 9)
    regions = np.array([[1, 0, 0, 17, 15], [0, 3, 4, 9, 25], [1, -6, 2, 3, 2]], np.float32)
    image, dims = (laid_out(x, layout), layout), laid_out(normal(3, 3, 2, 4), layout).shape
    bins = {"output_height": 2, "output_width": 4, "sampling_ratio": samples, "spatial_scale": 0.5}
    for given, indices in [(regions, ints(1, 0, 1)), (regions[:, 1:], ints(0, 0, 0))]:
        aligned = onnx_result("RoiAlign", x, regions[:, 1:], indices, opset=10, **bins)
        odla.check(odla.ROIAlign(*image, given, samples, 0.5, dims), laid_out(aligned, layout))
    pooled = onnx_result("MaxRoiPool", x, regions, pooled_shape=[2, 4], spatial_scale=0.5)
    odla.check(odla.ROIMaxPool(*image, regions, 2, 4, 0.5, dims), laid_out(pooled, layout))


def test_a_window_far_larger_than_the_image(odla: Client) -> None:
    x, window = normal(1, 2, 3, 3), ([2**30] * 2, [1, 1], [2**30 - 3] * 2, [0, 0])
    for dtype in [np.float32, np.float64]:
        image = (x.astype(dtype), "CHANNELS_FIRST")
        results = [odla.MaxPool(*image, *window), odla.AveragePool(*image, *window, False)]
        odla.check(results, [x.max((2, 3), keepdims=True), x.mean((2, 3), keepdims=True)], dtype)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resizes_in_either_layout(mode: str) -> None:
    text = f"""g (float[2, 3, 19, 23] x) => (float[2, 3, 97, 71] first, float[2, 3, 97, 71] last) {{
        first = Resize<mode = "{mode}">(x, "", "", sizes)
        image = Conv(x, w)
        last = Resize<mode = "{mode}">(image, "", "", sizes)
    }}"""
    model = parse(text, sizes=ints(2, 3, 97, 71), w=normal(3, 3, 1, 1))
    check(model, [normal(2, 3, 19, 23)])


@pytest.mark.parametrize("sizes", ["11, 30", "H, W"])
@pytest.mark.parametrize(
    "window",
    ["pads = [1, 3, 0, 3]", "pads = [0, 1, 0, 0], strides = [2, 1], dilations = [1, 3]"],
)
def test_a_wide_filter_with_few_outputs(sizes: str, window: str) -> None:
    text = f"g (float[2, 16, {sizes}] x) => (float[2, 2, ?, ?] y) {{ y = Conv<{window}>(x, w, b) }}"
    check(parse(text, w=normal(2, 16, 3, 7), b=normal(2)), [normal(2, 16, 11, 30)])


def test_a_wide_filter_refuses_a_signal_that_it_does_not_fit() -> None:
    text = "g (float[1, 32, N] x) => (float[1, 1, ?] y) { y = Conv(x, w) }"
    model = parse(text, w=normal(1, 32, 7))
    check(model, [normal(1, 32, 9)])
    refused("a window of 7 does not fit", model, [normal(1, 32, 6)])
