"""What ONNX Runtime's tools and older exporters write, against ONNX Runtime."""

from typing import Any

import numpy as np
import odla
import onnx
import pytest
from abi import OdlaError
from client import Client, assert_close
from decoders import codes, nibbles
from models import check, load, parse, run_model
from nodes import agrees, node, refused
from onnx import TensorProto, helper
from reference import ints, normal, run_onnxruntime, uniform
from session import Array

GRIDS = [np.float32(0.05), np.uint8(120), np.float32(0.07), np.uint8(100)]


def is_within(client: Client, error: float, name: str, *inputs: Any, **settings: Any) -> None:
    model, given = node(name, *inputs, **settings)
    source = model.SerializeToString()
    pairs = zip(client.run_model(source, given), run_onnxruntime(source, given), strict=True)
    for found, expected in pairs:
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(
            found.astype(float), expected.astype(float), 0, error, strict=True
        )


def signed(*shape: int) -> Array:
    """Weights small enough for ONNX Runtime's pairs of products not to saturate."""
    return uniform(-60, 60, *shape, dtype=np.int8)


def test_fused_activations() -> None:
    image, matrix = (
        [normal(2, 3, 6, 6), normal(4, 3, 3, 3), normal(4)],
        [normal(3, 5), normal(5, 4)],
    )
    agrees("FusedConv", *image, normal(2, 4, 4, 4), activation="Relu")
    for name, values in [("Clip", [-1.0, 0.5]), ("LeakyRelu", [0.1]), ("HardSigmoid", [0.3, 0.4])]:
        agrees("FusedConv", *image, activation=name, activation_params=values)
    agrees("FusedGemm", *matrix, normal(4), activation="Tanh", alpha=0.5)
    agrees("FusedGemm", *matrix, activation="Elu", activation_alpha=0.3)
    refused('"Loop" is not supported', *node("FusedGemm", *matrix, activation="Loop"))
    agrees("FusedMatMul", normal(4, 2, 5), normal(5, 2, 3), transBatchA=1, transBatchB=1)
    agrees("CDist", normal(5, 7), normal(9, 7), metric="euclidean")


def test_operators_on_bytes(compiled: Client) -> None:
    x = codes(2, 4, 6, 6)
    is_within(compiled, 1, "QLinearLeakyRelu", x, *GRIDS, alpha=0.2)
    is_within(
        compiled, 1, "QLinearConcat", *GRIDS[2:], x, *GRIDS[:2], x, *GRIDS[2:], axis=1, given=(2,)
    )
    is_within(compiled, 1, "QLinearWhere", x > 99, x, *GRIDS[:2], x[:1], *GRIDS[2:], *GRIDS[2:])
    for last in 0, 1:
        is_within(
            compiled, 1, "QLinearAveragePool", x, *GRIDS, kernel_shape=[2, 3], channels_last=last
        )
    for opset in 12, 13:
        chances = np.float32(1 / 256), np.uint8(0)
        model, given = node("QLinearSoftmax", x, *GRIDS[:2], *chances, axis=2)
        model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
        source = model.SerializeToString()
        (found,), (expected,) = compiled.run_model(source, given), run_onnxruntime(source, given)
        assert abs(found.astype(int) - expected).max() <= 1
    agrees("NhwcMaxPool", x, kernel_shape=[2, 2], strides=[2, 1])


def test_quantised_layers(compiled: Client) -> None:
    weights = signed(6, 20), uniform(0.001, 0.002, 6), np.zeros(6, np.int8)
    operands = codes(3, 20), *GRIDS[:2], *weights, ints(5, -9, 700, 0, 1, 2, dtype="i")
    agrees("QGemm", *operands, transB=1, alpha=0.5)
    is_within(compiled, 1, "QGemm", *operands, *GRIDS[2:], transB=1)
    projection = codes(2, 5, 16), signed(16, 48), normal(48), np.float32(0.01), np.float32(0.01)
    agrees("QAttention", *projection, ints(5, 3, dtype="i"), GRIDS[1], num_heads=2)
    tables = [codes(9, 8), codes(5, 8), codes(2, 8), codes(8), codes(8)]
    ids = [uniform(0, limit, 2, 3, dtype="i") for limit in (9, 2)]
    grids = [*uniform(0.01, 0.02, 5), *codes(5)]
    agrees("QEmbedLayerNormalization", *ids, *tables, ids[1], *grids, results=2)


@pytest.mark.parametrize("scales", [(2,), (2, 32)])
def test_a_dynamically_quantised_lstm(compiled: Client, scales: tuple[int, ...]) -> None:
    grid = [uniform(0.002, 0.004, *scales), np.zeros(scales, np.int8)]
    operands = normal(5, 3, 6), signed(2, 6, 32), signed(2, 8, 32), normal(2, 64), *[None] * 4
    settings = {"hidden_size": 8, "direction": "bidirectional", "results": 3}
    is_within(compiled, 0.01, "DynamicQuantizeLSTM", *operands, *grid, *grid, **settings)


def test_fusions_that_onnx_runtime_has_only_for_gpus() -> None:
    def result(name: str, *inputs: Array, **settings: Any) -> Array:
        model, given = node(name, *inputs, **settings)
        return run_model(model.SerializeToString(), given)[0]

    def plain(name: str, *inputs: Array, **settings: Any) -> Array:
        model, given = node(name, *inputs, domain="", **settings)
        return run_onnxruntime(model.SerializeToString(), given)[0]

    x, skip, (a, b, c) = normal(2, 5, 5, 6), normal(2, 6), normal(3, 6)
    assert_close(result("BiasAdd", x, a, x), 2 * x + a)
    assert_close(result("BiasSplitGelu", x, a), (x + a)[..., :3] * plain("Gelu", (x + a)[..., 3:]))
    expected = plain("Gelu", x @ skip.T + a[:2], approximate="tanh")
    assert_close(result("GemmFastGelu", x, skip.T, a[:2]), expected)
    weights, first = normal(4, 3, 2, 6), (0, 3, 1, 2)
    expected = plain("Conv", x.transpose(first), weights.transpose(first))
    assert_close(result("NhwcConv", x, weights).transpose(first), expected)
    total = (x + skip[:, None, None] + c).transpose(first)
    expected = plain("GroupNormalization", total, a, b, num_groups=2)
    found = result("SkipGroupNorm", x, a, b, skip, c, groups=2, activation=1)
    assert_close(found.transpose(first), expected / (1 + np.exp(-expected)))


def test_retired_operators() -> None:
    x, old = normal(2, 3, 6, 7), {"domain": "", "opset": 7}
    agrees("ImageScaler", x, scale=0.5, bias=[1.0, 2.0, 3.0], **old)
    agrees("Scale", x, scale=3.0, **old)
    agrees("Crop", x, border=[1, 2, 3, 1], **old)
    agrees("Crop", x, border=[1, 2, 0, 0], scale=[2, 3], **old)
    agrees("DynamicSlice", x, ints(1), ints(4), ints(2), **old)
    for name in "Affine", "ScaledTanh", "ParametricSoftplus":
        agrees(name, x, alpha=0.7, beta=1.5, **old)


def test_narrow_types_in_constant_nodes() -> None:
    model = parse(
        "g (float[4] x) => (y) { a = Cast<to = 1>(p) b = Cast<to = 1>(q) y = Sum(x, a, b) }"
    )
    powers = helper.make_tensor(
        "", TensorProto.FLOAT8E8M0, [4], bytes([127, 128, 125, 137]), raw=True
    )
    for name, tensor in ("p", powers), ("q", nibbles("", ints(-8, 7, 0, -1), signed=True)):
        model.graph.node.append(helper.make_node("Constant", [], [name], value=tensor))
    (found,) = run_model(model.SerializeToString(), [np.zeros(4, np.float32)])
    assert found.tolist() == [-7, 9, 0.25, 1023]


def test_names_that_are_not_utf_8_stay_apart() -> None:
    model = parse("g (float[2] x) => (y) { cafA = Neg(x) cafB = Abs(x) y = Sub(cafA, cafB) }")
    model.producer_name = "cafA"
    source = model.SerializeToString().replace(b"cafA", b"caf\xe9").replace(b"cafB", b"caf\xe8")
    assert run_model(source, [np.float32([1, -1])])[0].tolist() == [-2, 0]


def test_odd_but_valid_operands(compiled: Client, tmp_path: Any) -> None:
    model, given = node(
        "QuantizeLinear", ints(7, -9, 99, dtype="i"), np.int32(2), np.int8(1), domain=""
    )
    assert compiled.run_model(model.SerializeToString(), given)[0].tolist() == [5, -3, 51]
    model, given = node(
        "MatMulNBits", normal(3, 32), codes(0, 1, 16), normal(0), K=32, N=0, block_size=32
    )
    assert compiled.run_model(model.SerializeToString(), given)[0].shape == (3, 0)
    model = parse("g (float[2] x) => (y) { y = Add(x, w) }", w=np.float32([1, 2]))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    next(e for e in model.graph.initializer[0].external_data if e.key == "length").value = "0"
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    compiled.load(tmp_path / "m.onnx")
    assert compiled.infer([np.float32([1, 1])])[0].tolist() == [2, 3]


def test_a_file_for_one_cpu_is_refused_by_name() -> None:
    saved = node("ReorderInput", normal(1, 8, 2, 2), domain="com.microsoft.nchwc")
    refused("layout of one CPU", *saved)


@pytest.mark.parametrize("given", [(0, 4), (0, 1, 2, 3, 4)], ids=["constant", "argument"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("RNN", {}),
        ("RNN", {"activations": ["Softsign"] * 2}),
        ("GRU", {}),
        ("GRU", {"clip": 0.7}),
        ("GRU", {"linear_before_reset": 1, "activations": ["Sigmoid", "Softsign"] * 2}),
        ("LSTM", {}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"peepholes": True, "activations": ["Sigmoid", "Softsign", "Relu"] * 2}),
    ],
)
def test_recurrent_options(name: str, settings: dict[str, Any], given: tuple[int, ...]) -> None:
    rows, settings = 137 * {"RNN": 1, "GRU": 3, "LSTM": 4}[name], dict(settings)
    weights = normal(2, rows, 5) / 3, normal(2, rows, 137) / 12, normal(2, 2 * rows) / 3
    operands = [normal(40, 3, 5), *weights, ints(37, 1, 18, dtype="i"), normal(2, 3, 137)]
    operands += [normal(2, 3, 137), normal(2, 3 * 137)] * settings.pop("peepholes", 0)
    settings |= {"hidden_size": 137, "direction": "bidirectional", "given": given, "domain": ""}
    model, inputs = node(name, *operands, results=2 + (name == "LSTM"), **settings)
    check(model, inputs)
    inputs[-1][1] = 41
    refused('node "y0".*length of 41 is outside the 40 steps', model, inputs)


SETTLED = {
    "scan": """(float[n, 4] x, int64 k) => (y) {
        last, y = Scan<num_scan_inputs = 1, body = b (a, e) => (sum, out) {
            sum = Add(a, e)
            out = Abs(sum)
        }>(start, x)
    }""",
    "branches": """(float[n, 4] x, int64 k) => (y) {
        high = Equal(k, three)
        y = If(high) <
            then_branch = t () => (p) { p = ReduceMean(x, one) },
            else_branch = e () => (q) { q = ReduceMax(x, one) }>
    }""",
    "declared": """(float[n, 4] x, int64 k) => (int64[3] y) {
        y = Range(zero, k, unit)
    }""",
    "carried and invariant": """(float[n, 4] x, int64 k) => (y) {
        y, unused = Loop(k, "", x, w) <body = b (int64 i, bool go, float[n, 4] state, float[4, 4] kept)
            => (bool again, float[n, 4] next, float[4, 4] same) {
            fixed = MatMul(x, kept)
            product = MatMul(state, kept)
            next = Add(product, fixed)
            again = Identity(go)
            same = Identity(kept)
        }>
    }""",
}


@pytest.mark.parametrize("form", SETTLED)
def test_an_output_of_control_flow_can_be_bound(compiled: Client, form: str) -> None:
    constants = {"start": normal(4), "w": normal(4, 4), "one": ints(1), "three": ints(3)[0]}
    source = parse(f"g {SETTLED[form]}", zero=ints(0)[0], unit=ints(1)[0], **constants)
    compiled.load(source.SerializeToString())
    for rows in 2, 5:
        inputs = [normal(rows, 4), ints(3)[0]]
        expected = run_onnxruntime(source.SerializeToString(), [np.array(x) for x in inputs])
        assert_close(compiled.infer(inputs, bind=True)[0], expected[0])


def test_a_result_beyond_its_declared_shape_is_not_written(compiled: Client) -> None:
    compiled.load(
        parse(f"g {SETTLED['declared']}", zero=ints(0)[0], unit=ints(1)[0]).SerializeToString()
    )
    with pytest.raises(OdlaError, match="overflows a buffer of 3 elements"):
        compiled.infer([normal(1, 4), ints(4)[0]], bind=True)


@pytest.mark.parametrize("name", ["LpPool", "MaxPool", "AveragePool"])
def test_an_empty_window_is_refused_on_an_image_of_open_size(name: str) -> None:
    text = f"g (float[1, 3, 8, W] x) => (y) {{ y = {name}<kernel_shape = [2, 0]>(x) }}"
    with pytest.raises(odla.Error, match='node "y".*window sizes must be from 1'):
        load(parse(text).SerializeToString())
