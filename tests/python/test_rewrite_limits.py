"""Graphs that look like the pattern of a pass or a gradient rule, at the edge of where it holds."""

import numpy as np
import pytest
from abi import OdlaError, call
from client import Client
from models import check, parse, run_model
from nodes import refused
from reference import ints, normal, run_onnxruntime, uniform
from session import Array


def test_float64_keeps_its_precision() -> None:
    text = """g (double[4, 4] x) => (double[4, 4] attended, double[4, 4] normal) {
        scores = MatMul(x, x)
        scaled = Mul(scores, scale)
        weights = Softmax(scaled)
        attended = MatMul(weights, x)
        squares = Mul(x, x)
        mean = ReduceMean(squares, last)
        variance = Add(mean, scale)
        root = Sqrt(variance)
        normal = Div(x, root)
    }"""
    model = parse(text, scale=np.array(0.3), last=ints(-1)).SerializeToString()
    x = normal(4, 4, dtype=np.float64)
    np.testing.assert_allclose(run_model(model, [x]), run_onnxruntime(model, [x]), 1e-12)


def test_a_large_offset_rounds_and_a_large_scale_overflows_no_weight(compiled: Client) -> None:
    x, w, big = normal(2, 3), normal(3, 4), np.float32(1.5 * 2**23)
    rounded = compiled.Sub(compiled.Add(compiled.BatchMatmul(x, 0, w, 0), big), big)
    compiled.check(rounded, np.round(x @ w))
    product = compiled.BatchMatmul(x / np.float32(1e20), 0, w * np.float32(1e20), 0)
    compiled.check(compiled.Mul(product, np.float32(1e25)), x @ w * np.float32(1e25))


def test_a_cast_wraps_the_numbers_beside_an_open_size() -> None:
    text = """g (float[N] x) => (int64[2] y) {
        shape = Shape(x)
        sizes = Concat<axis = 0>(shape, large)
        narrow = Cast<to = 6>(sizes)
        y = Cast<to = 7>(narrow)
    }"""
    check(parse(text, large=ints(2**32 + 5)), [normal(3)])


def test_a_zero_point_of_open_size_may_vary_along_the_depth() -> None:
    text = """g (uint8[3, 8] x, uint8[K] zero) => (int32[3, 9] y) {
        wide = Cast<to = 6>(x)
        wide_zero = Cast<to = 6>(zero)
        centred = Sub(wide, wide_zero)
        wide_w = Cast<to = 6>(w)
        y = MatMul(centred, wide_w)
    }"""
    x, zero, w = (uniform(0, 256, *shape, dtype="B") for shape in [(3, 8), (8,), (8, 9)])
    check(parse(text, w=w), [x, zero], [x, zero[:1]])


def test_a_zero_point_may_add_an_axis() -> None:
    text = """g (float[64] x) => (float[1, 4] y) {
        steps = Div(x, step)
        rounded = Round(steps)
        shifted = Add(rounded, offset)
        whole = Round(shifted)
        clipped = Clip(whole, low, high)
        bytes = Cast<to = 2>(clipped)
        sums = MatMulInteger(bytes, w, zero)
        y = Cast<to = 1>(sums)
    }"""
    floats = {"step": 0.1, "offset": [[7]], "low": 0, "high": 255}
    weights: dict[str, Array] = {name: np.array(number, "f") for name, number in floats.items()}
    weights |= {"zero": np.array(7, "B"), "w": uniform(0, 256, 64, 4, dtype="B")}
    check(parse(text, 21, **weights), [normal(64)])


def test_same_padding_makes_no_pixel_out_of_none(compiled: Client) -> None:
    text = """g (float[1, 1, N] x) => (float[1, 1, N] y) {
        y = Conv<auto_pad = "SAME_UPPER">(x, w)
    }"""
    compiled.load(parse(text, w=normal(1, 1, 3)).SerializeToString())
    with pytest.raises(OdlaError, match="no pixels"):
        compiled.infer([normal(1, 1, 0)])


@pytest.mark.parametrize(
    ("op", "types", "dtype", "rank"),
    [("Conv", ("float", "float"), "f", 3), ("ConvInteger", ("uint8", "int32"), "B", 2)],
)
def test_a_window_must_fit_an_open_size(
    op: str, types: tuple[str, str], dtype: str, rank: int
) -> None:
    rest = [4] * (rank - 1)
    text = f"""g ({types[0]}[1, 2, N, {str(rest)[1:-1]}] x) => ({types[1]}[] y) {{
        y = {op}<strides = {[2] * rank}, pads = {[1] + [0] * (2 * rank - 1)}>(x, w)
    }}"""
    model = parse(text, w=uniform(0, 9, 5, 2, *[3] * rank, dtype=dtype))
    check(model, *([uniform(0, 9, 1, 2, n, *rest, dtype=dtype)] for n in (2, 5, 6)))
    refused(
        "a window of 3 does not fit a padded size of 2",
        model,
        [uniform(0, 9, 1, 2, 1, *rest, dtype=dtype)],
    )


def test_a_transposed_convolution_with_a_very_long_kernel() -> None:
    text = """g (float[1, 2, 3] x) => (float[1, 1, 59990] y) {
        y = ConvTranspose<strides = [15000], pads = [4, 6]>(x, w)
    }"""
    check(parse(text, w=normal(2, 1, 30000)), [normal(1, 2, 3)])


def test_gradients_stay_finite(compiled: Client) -> None:
    x = compiled.argument(np.array([-1, 0, 1000], "f"))
    compiled.check(call("odlax_Gradients", compiled.Celu(x, 1.0), [x]), [[np.exp(-1), 1, 1]], "f")
    x = compiled.argument(np.array([[0, 0], [3, 4]], "f"))
    lengths = compiled.ReduceL2(x, 1, [1], 0, 0.0)
    compiled.check(call("odlax_Gradients", lengths, [x]), [[[0, 0], [0.6, 0.8]]], "f")


def test_the_gradient_of_an_average_pool_with_open_channels(compiled: Client) -> None:
    image, weights = normal(2, 3, 4, 6), normal(2, 3, 2, 3)
    x = compiled.argument(image, range(4))
    pooled = compiled.AveragePool(x, "CHANNELS_FIRST", [2, 2], [2, 2], [0, 0], [0, 0], 0)
    gradients = call("odlax_Gradients", compiled.Mul(pooled, weights), [x])
    compiled.check(gradients, [weights.repeat(2, 2).repeat(2, 3) / 4])
