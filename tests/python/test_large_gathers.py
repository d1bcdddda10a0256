"""Gathers that are large enough to be shared between threads."""

import numpy as np
import pytest
from models import check, parse
from nodes import refused
from reference import normal, uniform


def indices(size: int, *shape: int, dtype: str = "q") -> np.ndarray:
    return uniform(0, 2 * size, *shape, dtype=dtype) - size


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(("index_type", "dtype"), [("int32", "i"), ("int64", "q")])
def test_gathers_along_each_axis(axis: int, index_type: str, dtype: str) -> None:
    text = f"""g (float[A, B, C] x, {index_type}[N] rows, {index_type}[D, E, F] places)
        => (float[?, ?, ?] blocks, float[?, ?, ?] elements) {{
        blocks = Gather<axis = {axis}>(x, rows)
        elements = GatherElements<axis = {axis}>(x, places)
    }}"""
    shape = [37, 41, 29]
    x, size, shape[axis] = normal(*shape), shape[axis], 53
    check(parse(text), [x, *(indices(size, *s, dtype=dtype) for s in ([53], shape))])


def test_a_batched_gather_names_its_first_bad_index() -> None:
    text = """g (float[7, 5, 5, 33] x, int64[7, 301, 2] rows) => (float[7, 301, 33] y) {
        y = GatherND<batch_dims = 1>(x, rows)
    }"""
    x, rows = normal(7, 5, 5, 33), indices(5, 7, 301, 2)
    model = parse(text)
    check(model, [x, rows])
    rows[3, 9, 1], rows[6, 300, 0] = -6, 5
    refused("index -6 is out of range", model, [x, rows])
