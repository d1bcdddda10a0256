"""Gathers, resizes, transforms and rare products that are large enough to be shared between threads."""

import numpy as np
import pytest
from abi import OdlaError
from client import Client
from models import assert_all_close, check, parse
from reference import ints, normal, uniform


def indices(size: int, *shape: int, dtype: str = "q") -> np.ndarray:
    return uniform(0, 2 * size, *shape, dtype=dtype) - size


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(("index_type", "dtype"), [("int32", "i"), ("int64", "q")])
def test_gathers_along_each_axis(compiled: Client, axis: int, index_type: str, dtype: str) -> None:
    text = f"""g (float[A, B, C] x, {index_type}[N] rows, {index_type}[D, E, F] places)
        => (float[?, ?, ?] blocks, float[?, ?, ?] elements) {{
        blocks = Gather<axis = {axis}>(x, rows)
        elements = GatherElements<axis = {axis}>(x, places)
    }}"""
    shape = [37, 41, 29]
    x, size, shape[axis] = normal(*shape), shape[axis], 53
    check(compiled, parse(text), [x, *(indices(size, *s, dtype=dtype) for s in ([53], shape))])


def test_a_batched_gather_names_its_first_bad_index(compiled: Client) -> None:
    text = """g (float[7, 5, 5, 33] x, int64[7, 301, 2] rows) => (float[7, 301, 33] y) {
        y = GatherND<batch_dims = 1>(x, rows)
    }"""
    x, rows = normal(7, 5, 5, 33), indices(5, 7, 301, 2)
    check(compiled, parse(text), [x, rows])
    rows[3, 9, 1], rows[6, 300, 0] = -6, 5
    with pytest.raises(OdlaError, match="index -6 is out of range"):
        compiled.infer([x, rows])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resizes_in_either_layout(compiled: Client, mode: str) -> None:
    text = f"""g (float[2, 3, 19, 23] x) => (float[2, 3, 97, 71] first, float[2, 3, 97, 71] last) {{
        first = Resize<mode = "{mode}">(x, "", "", sizes)
        image = Conv(x, w)
        last = Resize<mode = "{mode}">(image, "", "", sizes)
    }}"""
    model = parse(text, sizes=ints(2, 3, 97, 71), w=normal(3, 3, 1, 1))
    check(compiled, model, [normal(2, 3, 19, 23)])


@pytest.mark.parametrize("sizes", ["11, 30", "H, W"])
@pytest.mark.parametrize(
    "window",
    ["pads = [1, 3, 0, 3]", "pads = [0, 1, 0, 0], strides = [2, 1], dilations = [1, 3]"],
)
def test_a_wide_filter_with_few_outputs(compiled: Client, sizes: str, window: str) -> None:
    text = f"g (float[2, 16, {sizes}] x) => (float[2, 2, ?, ?] y) {{ y = Conv<{window}>(x, w, b) }}"
    check(compiled, parse(text, w=normal(2, 16, 3, 7), b=normal(2)), [normal(2, 16, 11, 30)])


def test_a_wide_filter_refuses_a_signal_that_it_does_not_fit(compiled: Client) -> None:
    text = "g (float[1, 32, N] x) => (float[1, 1, ?] y) { y = Conv(x, w) }"
    check(compiled, parse(text, w=normal(1, 32, 7)), [normal(1, 32, 9)])
    with pytest.raises(OdlaError, match="a window of 7 does not fit"):
        compiled.infer([normal(1, 32, 6)])


@pytest.mark.parametrize("dtype", ["float64", "int32", "int64", "uint64"])
@pytest.mark.parametrize("right", [(33, 70), (1, 33, 1), (2, 1, 33, 5)])
def test_products_of_wide_types(compiled: Client, dtype: str, right: tuple[int, ...]) -> None:
    a, b = (uniform(0, 2**20, *shape, dtype=dtype) for shape in [(3, 41, 33), right])
    name = dtype.replace("float64", "double")
    text = f"""g ({name}[3, 41, 33] a, {name}{list(right)} b) => ({name}[] y) {{
        y = MatMul(a, b)
    }}"""
    assert_all_close(compiled.run_model(parse(text).SerializeToString(), [a, b]), [a @ b])


def test_a_transposed_product_of_doubles(compiled: Client) -> None:
    text = "g (double[n, 6] x) => (double[n, 9] y) { y = Gemm<transB = 1>(x, w) }"
    check(compiled, parse(text, w=normal(9, 6).astype("d")), [normal(4, 6).astype("d")])


@pytest.mark.parametrize("length", [1, 7, 60, 64])
def test_transforms_of_several_signals(compiled: Client, length: int) -> None:
    text = f"g (float[n, {length}, 2] x) => (float[n, {length}, 2] y) {{ y = DFT(x) }}"
    x = normal(11, length, 2)
    spectrum = np.fft.fft(x[..., 0] + 1j * x[..., 1].astype("d"))
    expected = np.stack([spectrum.real, spectrum.imag], -1).astype("f")
    assert_all_close(compiled.run_model(parse(text).SerializeToString(), [x]), [expected])
