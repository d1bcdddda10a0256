"""Operators that move elements without changing them."""

from typing import Any

import numpy as np
import pytest
from client import Client
from reference import ints, normal, onnx_result, uniform
from session import Array


@pytest.fixture(params=[np.float32, np.float16, np.int8, np.int64, bool, object])
def x(request: pytest.FixtureRequest) -> Array:
    """An array of [4, 3, 5] in an element type of each size."""
    numbers = uniform(0, 2 if request.param is bool else 99, 4, 3, 5, dtype=int)
    return (numbers.astype(str) if request.param is object else numbers).astype(request.param)


def test_reshapes(odla: Client, x: Array) -> None:
    odla.check(odla.Reshape(x, [-1, 15]), x.reshape(4, 15))
    odla.check(odla.Reshape(x, [-1, -1, 1]), x.reshape(4, 15, 1))
    odla.check(odla.Reshape(x[:1, :1, :1], []), x[:1, :1, :1].reshape(()))
    odla.check(odla.ReshapeDynamic(x, ints(0, 5, -1)), x.reshape(4, 5, 3))
    odla.check(odla.Squeeze(x[:, :1, :1], 1, [2]), x[:, :1, 0])
    odla.check(odla.Squeeze(x[:, :1, :1], 0), x[:, 0, 0])
    odla.check(odla.Shape(x), ints(4, 3, 5))


def test_transpose_and_broadcast(odla: Client, x: Array) -> None:
    odla.check(odla.Transpose(x, [2, 0, 1], [5, -1, 3]), x.transpose(2, 0, 1))
    odla.check(odla.Transpose(x, []), x.T)
    stretched = np.broadcast_to(x[:, :1], (2, 4, 6, 5))
    odla.check(odla.Broadcast(x[:, :1], [2, -1, 6, 5]), stretched)
    odla.check(odla.ExpandDims(x[:, :1], [2, 4, 6, 5]), stretched)


def test_joins(odla: Client, x: Array) -> None:
    parts = [x, x[:, :0], x[:, 1:]]
    odla.check(odla.Concat(parts, -2), np.concatenate(parts, 1))
    odla.check(odla.Stack([x, x[::-1]], -1), np.stack([x, x[::-1]], -1))


def test_pad_and_tile(odla: Client, x: Array) -> None:
    zero: Any = "" if x.dtype == object else 0
    padded = np.pad(x, [(0, 0), (1, 0), (2, 3)], constant_values=zero)
    odla.check(odla.Pad(x, [0, 1, 2], [0, 0, 3]), padded)
    odla.check(odla.Tile(x, [2, 1, 3]), np.tile(x, [2, 1, 3]))
    odla.check(odla.Tile(x, [1, 0, 2]), np.tile(x, [1, 0, 2]))
    odla.check(odla.TileDynamic(x, ints(1, 2, 2), [4, 6, 10]), np.tile(x, [1, 2, 2]))


def test_slices(odla: Client, x: Array) -> None:
    odla.check(odla.Slice(x, [1, 0, 0], [3, 3, 6], [1, 1, 2]), x[1:3, :, ::2])
    odla.check(odla.Slice(x, [0, 2, 1], [4, -1, 1], [1, -1, 1]), x[:, ::-1, 1:1])
    odla.check(odla.SliceDynamic(x, ints(1, 0, 2), ints(2, 3, 1), None, [2, 3, 1]), x[1:3, :, 2:3])
    start, end = (ints(*bounds, dtype=np.int32) for bounds in [(-3, 2, 0), (2**31 - 1, -9, -1)])
    result = odla.SliceDynamic(x, start, end - start, ints(1, -1, 3), [-1, -1, -1])
    odla.check(result, x[-3:, ::-1, :-1:3])
    odla.check(odla.Split(x, np.int32(-1), 2), [x[..., :3], x[..., 3:]])


def test_dims_expand_keeps_a_far_bound_far(odla: Client) -> None:
    result = odla.DimsExpand(ints(5, 6, 7, dtype=np.int32), ints(2**63 - 1, -4), ints(-1, 0))
    odla.check(result, ints(-4, 6, 2**30 - 1), np.int32)


def test_gathers(odla: Client, x: Array) -> None:
    indices = uniform(-3, 3, 4, 2, 1, dtype=np.int32)
    odla.check(odla.Gather(x, indices, 1), np.take(x, indices, 1))
    odla.check(odla.Gather(x, np.int64(-1), -1), x[..., -1])
    odla.check(odla.GatherElements(x, indices, 1), np.take_along_axis(x[..., :1], indices, 1))
    odla.check(odla.GatherND(x, indices, 1), x[np.arange(4)[:, None], indices[..., 0]])
    odla.check(odla.GatherND(x, indices[..., 0], 0), x[indices[:, 0, 0], indices[:, 1, 0]])


def test_compress(odla: Client, x: Array) -> None:
    condition = np.array([True, False, True])
    odla.check(odla.Compress(x, condition, -1, [4, 3, 3]), x[..., [0, 2]])
    odla.check(odla.Compress(x, condition, 2**31 - 1, [3]), x.flat[[0, 2]])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot(odla: Client, axis: int) -> None:
    indices, values = uniform(-7, 7, 3, 6, dtype=np.int64), normal(2)
    expected = onnx_result("OneHot", indices, ints(5), values, axis=axis)
    odla.check(odla.OneHot(indices, 5, values, axis), expected)


def test_minus_one_stands_for_the_dynamic_batch(compiled: Client) -> None:
    token = normal(1, 1, 3)
    x = compiled.argument(normal(1, 4, 3), [0])
    first_two = compiled.Slice(x, [0, 0, 0], [-1, 2, 3], None, [-1, 2, 3])
    joined = compiled.Concat([compiled.ExpandDims(token, [-1, 1, 3]), first_two], 1, [-1, 3, 3])
    compiled.SetValueAsOutput(joined)
    for batch in [3, 1, 5]:
        compiled.rebind(x, data := normal(batch, 4, 3))
        expected = np.concatenate([token.repeat(batch, 0), data[:, :2]], 1)
        np.testing.assert_array_equal(compiled.execute([joined])[0], expected)
