"""Small inputs that invite a panic, an abort or a hang. Most come from scripts/fuzz."""

import numpy as np
import onnx
import pytest
from abi import OdlaError
from client import Client, assert_close
from models import parse, run_model
from onnx import helper

HUGE = "n = Constant<value = int64[1] {100000}>() huge = ConstantOfShape<value = int64[1] {0}>(n)"
# An int64 tensor without elements, whose size depends on the data.
NONE = "zero = Constant<value = int64[1] {0}>() none = NonZero(zero)"

# The status without ODLA_, a part of the message, and the nodes that compute y from float[2] x.
REFUSED = [
    ("INVALID_PARAM", "at most 64 numbers", f"{HUGE} y = Unsqueeze(x, huge)"),
    ("INVALID_PARAM", "at most 64 numbers", f"{HUGE} y = Tile(x, huge)"),
    ("INVALID_PARAM", "100000 lengths", f"{HUGE} s = SplitToSequence(x, huge) y = Identity(x)"),
    ("INVALID_PARAM", "one element", f"{NONE} y = CumSum(x, none)"),
    ("INVALID_PARAM", "the depth", f"{NONE} y = OneHot(x, none, x)"),
]


@pytest.mark.parametrize(("status", "message", "nodes"), REFUSED)
def test_a_model_is_refused(compiled: Client, status: str, message: str, nodes: str) -> None:
    model = parse(f"g (float[2] x) => (float[?] y) {{ {nodes} }}")
    with pytest.raises(OdlaError, match=f"ODLA_{status}.*{message}"):
        compiled.run_model(model.SerializeToString(), [np.ones(2, np.float32)])


@pytest.mark.parametrize("call", ["Col2Im(x, sizes, sizes)", "AffineGrid(x, sizes)"])
def test_a_list_of_sizes_may_be_longer_than_any_rank(compiled: Client, call: str) -> None:
    model = parse(f"g (float[1, 2, 3] x, int64[{1 << 40}] sizes) => (float[?] y) {{ y = {call} }}")
    compiled.load(model.SerializeToString())
    with pytest.raises(OdlaError, match="nothing is bound"):
        compiled.session.runner()()


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "uint32", "uint64", "bool"])
def test_integers_that_are_listed_keep_their_extremes(compiled: Client, dtype: str) -> None:
    limits = (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    expected = np.array([*limits, 0, 1], dtype)
    model = parse(f"g () => ({dtype}[4] y) {{ y = Identity(w) }}")
    code = helper.np_dtype_to_tensor_dtype(expected.dtype)
    model.graph.initializer.append(helper.make_tensor("w", code, [4], expected.tolist()))
    np.testing.assert_array_equal(compiled.run_model(model.SerializeToString(), [])[0], expected)
    model.graph.initializer[0].dims[0] = 5
    with pytest.raises(OdlaError, match="needs 5 elements of data, found 4"):
        compiled.load(model.SerializeToString())


def test_statistics_may_be_too_large_for_the_type_of_the_data() -> None:
    one, variance = np.ones(1, np.float32), np.array([4e6], np.float32)
    text = "g (float16[1, 1] x) => (float16[1, 1] y) { y = BatchNormalization(x, s, b, m, v) }"
    model: onnx.ModelProto = parse(text, s=one, b=one, m=one * 0, v=variance)
    found = run_model(model.SerializeToString(), [np.array([[6000]], np.float16)])
    assert_close(found[0], np.array([[4]], np.float16))


def test_a_mean_may_be_smaller_than_the_sum() -> None:
    model = parse("g (float16[1] x) => (float16[1] y) { y = Mean(x, x) }")
    x = np.array([60000], np.float16)
    assert_close(run_model(model.SerializeToString(), [x])[0], x)


def test_a_depthwise_window_may_be_larger_than_any_memory() -> None:
    far = 1 << 30
    window = f"strides = [{far}, 1], dilations = [{far - 1}, {far - 7}]"
    conv = f"Conv<group = 2, {window}, pads = [{far}, {far - 7}, {far}, 0]>(x, w)"
    text = f"g (float[1, 2, 1, 1] x) => (float[1, 2, 2, 1] y) {{ y = {conv} }}"
    model = parse(text, w=np.arange(8, dtype=np.float32).reshape(2, 1, 2, 2))
    found = run_model(model.SerializeToString(), [np.ones((1, 2, 1, 1), np.float32)])
    # The first window lies in the padding, and the second meets the pixel with its second tap.
    assert_close(found[0], np.array([0, 1, 0, 5], np.float32).reshape(1, 2, 2, 1))


@pytest.mark.parametrize(
    ("declared", "message"),
    [("1, 2", r"expected a result of type int64\[1, 2\]"), ("1, N", "depends on the data")],
)
def test_a_deferred_node_cannot_outgrow_a_bound_buffer(
    compiled: Client, declared: str, message: str
) -> None:
    model = parse(f"g (float[] x) => (int64[{declared}] y) {{ y = NonZero(x) }}")
    compiled.load(model.SerializeToString())
    session, room = compiled.session, np.full(9, -1, np.int64)
    session.bind_by_id({"x": np.ones(9, np.float32)})
    session.bind_output(session.outputs()[0], room)
    with pytest.raises(OdlaError, match=message):
        session.runner()()
    assert (room == -1).all()
