"""Matrix products, Einsum, determinants and inverses."""

from typing import Any

import numpy as np
import pytest
from client import Client
from models import assert_all_close, check, parse, run_model
from reference import normal, uniform
from session import FLOATS, INTEGERS


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
def test_gemm(odla: Client, flip_a: bool, flip_b: bool) -> None:
    for left, right in [((), ()), ((2, 1), (3,)), ((2,), ())]:
        a, b, c = normal(*left, 7, 11), normal(*right, 11, 19), normal(19)
        factors = (a.mT if flip_a else a, flip_a, b.mT if flip_b else b, flip_b)
        results = [odla.Gemm(*factors, 0.5, 2, c), odla.BatchMatMul(*factors)]
        odla.check([*results, odla.BatchMatmul(*factors)], [a @ b / 2 + 2 * c, a @ b, a @ b])


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_products_of_vectors_and_of_nothing(compiled: Client, dtype: Any) -> None:
    for left, right in [((4,), (4,)), ((2, 3, 4), (4,)), ((4,), (4, 2)), ((2, 0), (0, 3))]:
        a, b = (uniform(0, 5, *shape, dtype=int) for shape in (left, right))
        result = compiled.Gemm(a.astype(dtype), False, b.astype(dtype), False, 1, 1, None)
        compiled.check(result, a @ b, dtype)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij, bjk -> bik", [(2, 3, 4), (2, 4, 5)]),
        ("ji", [(3, 4)]),
        ("ii", [(3, 3)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("jiii->ij", [(2, 3, 3, 3)]),
        ("i,j", [(3,), (4,)]),
        (",i->", [(), (4,)]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("ij,jk->ki", [(2, 1), (3, 4)]),
        ("abc,cd,dbe->ea", [(2, 3, 4), (4, 5), (5, 3, 2)]),
        ("bB,Ba", [(2, 3), (3, 4)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(odla: Client, equation: str, shapes: list[tuple[int, ...]]) -> None:
    operands = [normal(*shape) for shape in shapes]
    odla.check(odla.Einsum(operands, equation), np.einsum(equation, *operands))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_determinant_and_inverse(odla: Client, dtype: Any) -> None:
    x = normal(2, 3, 5, 5, dtype=dtype)
    x[..., 0, 0] = 0
    odla.check([odla.Det(x), odla.Inverse(x)], [np.linalg.det(x), np.linalg.inv(x)])
    odla.check(odla.Det(np.ones((3, 3), dtype)), np.zeros((), dtype))


@pytest.mark.parametrize("dtype", ["float64", "int32", "int64", "uint64"])
@pytest.mark.parametrize("right", [(33, 70), (1, 33, 1), (2, 1, 33, 5)])
def test_products_of_wide_types(dtype: str, right: tuple[int, ...]) -> None:
    a, b = (uniform(0, 2**20, *shape, dtype=dtype) for shape in [(3, 41, 33), right])
    name = dtype.replace("float64", "double")
    text = f"""g ({name}[3, 41, 33] a, {name}{list(right)} b) => ({name}[] y) {{
        y = MatMul(a, b)
    }}"""
    assert_all_close(run_model(parse(text).SerializeToString(), [a, b]), [a @ b])


def test_a_transposed_product_of_doubles() -> None:
    text = "g (double[n, 6] x) => (double[n, 9] y) { y = Gemm<transB = 1>(x, w) }"
    check(parse(text, w=normal(9, 6).astype("d")), [normal(4, 6).astype("d")])
