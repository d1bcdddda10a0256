"""Which elements a nearest Resize copies, where the last bit of a position decides."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np
import pytest
from client import Client
from models import assert_all_close, check, parse, run_model
from reference import ints, normal, onnxruntime_runner
from session import Array

SCALES = sorted({Fraction(top, bottom) for bottom in (3, 7, 10) for top in range(1, 24)})
LENGTHS = [5, 36, 120]
HALF = Fraction(1, 2)
ROUNDINGS: dict[str, Callable[[Fraction], int]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda position: math.ceil(position - HALF),
    "round_prefer_ceil": lambda position: math.floor(position + HALF),
}
PYTORCH = ("asymmetric", "floor")
PLAIN = ["asymmetric", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners"]


def resize(coordinates: str, rounding: str, by: str = "scales") -> bytes:
    port, operands = {"scales": ("float", "by"), "sizes": ("int64", '"", by')}[by]
    text = f"""g (float[n] x, {port}[1] by) => (float[m] y) {{
        y = Resize<coordinate_transformation_mode = "{coordinates}", nearest_mode = "{rounding}">(
            x, region, {operands})
    }}"""
    opset = 11 if coordinates.startswith("tf_half") else 19
    return bytes(parse(text, opset, region=np.array([0.1, 1], "f")).SerializeToString())


def sweep() -> Iterator[tuple[Array, Fraction, int]]:
    """Rows of their own positions, each with a scale that changes its length, and the new one."""
    for length in LENGTHS:
        for scale in SCALES:
            size = int(np.float32(scale) * np.float32(length))
            if size not in (0, length):
                yield np.arange(length, dtype="f"), scale, size


def as_pytorch(x: Array, scale: Fraction, size: int) -> Array:
    """What torch.nn.functional.interpolate picks: it multiplies by the inverse, in float32."""
    return x[(np.arange(size, dtype="f") * np.float32(1 / scale)).astype(int)]


def test_the_mode_of_pytorch_picks_what_pytorch_does(compiled: Client) -> None:
    compiled.load(resize(*PYTORCH))
    for x, scale, size in sweep():
        assert_all_close(compiled.infer([x, np.array([scale], "f")]), [as_pytorch(x, scale, size)])
    compiled.load(resize(*PYTORCH, "sizes"))
    for length in (14, 26, 46):
        for size in range(1, 80):
            x = np.arange(length, dtype="f")
            expected = as_pytorch(x, Fraction(size, length), size)
            assert_all_close(compiled.infer([x, ints(size)]), [expected])


@pytest.mark.parametrize("opset", [7, 9])
@pytest.mark.parametrize("scale", ["1/3", "6/5", "12/5", "8/7"])
def test_upsample_picks_what_pytorch_does(opset: int, scale: str) -> None:
    x, factor = np.arange(105, dtype="f"), Fraction(scale)
    node = f"Upsample<scales = [{float(factor)}]>(x)" if opset == 7 else "Upsample(x, by)"
    text = f"g (float[105] x) => (float[m] y) {{ y = {node} }}"
    model = parse(text, opset, by=np.array([factor], "f")).SerializeToString()
    assert_all_close(run_model(model, [x]), [as_pytorch(x, factor, int(105 * factor))])


@pytest.mark.parametrize(
    "mode", [(c, rounding) for c in PLAIN for rounding in ROUNDINGS if (c, rounding) != PYTORCH]
)
def test_other_modes_pick_what_onnxruntime_does(compiled: Client, mode: tuple[str, str]) -> None:
    compiled.load(model := resize(*mode))
    reference = onnxruntime_runner(model)
    for x, scale, _ in sweep():
        inputs = [x, np.array([scale], "f")]
        assert_all_close(compiled.infer(inputs), reference(inputs))


def symmetric(at: int, length: int, scale: Fraction, size: int) -> Fraction:
    return length * HALF * (1 - size / (scale * length)) + (at + HALF) / scale - HALF


def cropped(at: int, length: int, _scale: Fraction, size: int) -> Fraction:
    share = Fraction(at, size - 1) if size > 1 else HALF
    return (1 + 9 * share) / 10 * (length - 1)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", ["half_pixel_symmetric", "tf_crop_and_resize"])
def test_offsets_are_exact(compiled: Client, coordinates: str, rounding: str) -> None:
    """ONNX Runtime's own rounding errors move many elements in these modes."""
    locate = symmetric if coordinates == "half_pixel_symmetric" else cropped
    compiled.load(resize(coordinates, rounding))
    for x, scale, size in sweep():
        picked = [ROUNDINGS[rounding](locate(at, len(x), scale, size)) for at in range(size)]
        found = compiled.infer([x, np.array([scale], "f")])
        assert_all_close(found, [x.take(picked, mode="clip")])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_scales_that_change_no_size_change_nothing(mode: str) -> None:
    text = f"""g (float[1, 1, 5, 9] x) => (float[1, 1, 5, 9] y) {{
        y = Resize<mode = "{mode}", coordinate_transformation_mode = "asymmetric",
                   nearest_mode = "floor">(x, "", by)
    }}"""
    check(parse(text, by=np.array([1, 1, 1.1, 1.1], "f")), [normal(1, 1, 5, 9)])
