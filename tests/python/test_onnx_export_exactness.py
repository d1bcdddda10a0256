"""What ONNX has no plain form for is still stored so that it computes the same."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from client import Client
from models import assert_all_close, parse
from reference import ints, normal, run_onnxruntime, uniform
from session import Array
from test_onnx_export import results_of

pytestmark = pytest.mark.usefixtures("scratch_folder")

WINDOWS = [
    "pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]",
    'auto_pad = "SAME_UPPER", strides = [2, 3]',
    'auto_pad = "SAME_LOWER", strides = [1, 2]',
]


def exported(client: Client, model: onnx.ModelProto) -> bytes:
    client.load(model.SerializeToString())
    client.store(path := Path("stored.onnx"))
    return path.read_bytes()


def check_export(client: Client, model: onnx.ModelProto, *runs: list[Array]) -> None:
    """The stored model gives what the model does, in ONNX Runtime and when it is loaded again."""
    stored = exported(client, model)
    for inputs in runs:
        expected = client.run_model(model.SerializeToString(), inputs)
        assert_all_close(results_of(stored, inputs), expected)
        assert_all_close(client.run_model(stored, inputs), expected)


@pytest.mark.parametrize("sizes", ["5, 6", "h, w"])
@pytest.mark.parametrize("window", WINDOWS)
def test_a_convolution_of_bytes_with_large_sums(compiled: Client, sizes: str, window: str) -> None:
    text = f"""g (uint8[n, 256, {sizes}] x) => (int32[n, 4, ?, ?] y) {{
        y = ConvInteger<{window}, group = 2>(x, w, zero)
    }}"""
    weights = uniform(200, 256, 4, 128, 3, 3, dtype="B")
    model = parse(text, w=weights, zero=np.array(3, "B"))
    x = uniform(200, 256, 1, 256, 5, 6, dtype="B")
    [sums] = run_onnxruntime(model.SerializeToString(), [x])
    assert sums.max() > 2**25
    assert_all_close(results_of(exported(compiled, model), [x]), [sums])
    check_export(compiled, model, [x])


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
@pytest.mark.parametrize(
    "layer",
    [
        *(f"Conv<{window}, group = 2>(x, w)" for window in WINDOWS),
        f"ConvTranspose<{WINDOWS[0]}, group = 2, output_padding = [1, 0]>(x, w)",
        f"MaxPool<{WINDOWS[0]}, kernel_shape = [3, 2]>(x)",
        "MaxPool<kernel_shape = [2, 2], strides = [3, 2], pads = [0, 0, 1, 0], ceil_mode = 1>(x)",
    ],
)
def test_layers_of_any_integers(compiled: Client, dtype: Any, layer: str) -> None:
    name, most = np.dtype(dtype).name, np.iinfo(dtype).max // 64
    text = f"g ({name}[n, 4, h, w] x) => ({name}[n, ?, ?, ?] y) {{ y = {layer} }}"
    model = parse(text, w=uniform(-4, 4, 4, 2, 3, 2, dtype=dtype))
    images = [
        uniform(-most - 90, most + 90, 2, 4, *sizes, dtype=dtype) for sizes in ((6, 5), (7, 8))
    ]
    check_export(compiled, model, *([image | 1] for image in images))


def test_real_functions_of_large_integers(compiled: Client) -> None:
    text = """g (int32[1, 1, 2] x) => (int32[1, 1, 2] root, int32[1, 1, ?] mean) {
        root = Sqrt(x)
        mean = AveragePool<kernel_shape = [2], pads = [1, 0]>(x)
    }"""
    x = ints(46_340**2 - 1, 2**24 + 1, dtype="i").reshape(1, 1, 2)
    root, mean = compiled.run_model(exported(compiled, parse(text)), [x])
    assert root.ravel().tolist() == [46_339, 4096]
    assert mean.ravel().tolist() == [46_340**2 - 1, (46_340**2 + 2**24) // 2]


@pytest.mark.parametrize(
    ("dtype", "node"),
    [
        ("float", "RandomNormalLike<seed = 3.0, mean = 2.0>(x)"),
        ("double", "RandomUniform<seed = 0.0, shape = [4, 50], dtype = 11>()"),
        ("float16", "RandomUniformLike<seed = 1.5, dtype = 10>(x)"),
        ("float", "Bernoulli<seed = 4.0>(x)"),
        ("int32", "Multinomial<seed = 5.0, sample_size = 50>(x)"),
        ("float", "Dropout<seed = 6>(x, ratio, training)"),
    ],
)
def test_a_seed_gives_the_same_series(compiled: Client, dtype: str, node: str) -> None:
    text = f"g (float[4, 50] x) => ({dtype}[4, 50] y) {{ y = {node} }}"
    model, x = parse(text, ratio=np.array(0.5, "f"), training=np.array(True)), uniform(0, 1, 4, 50)
    onnx.checker.check_model(stored := exported(compiled, model), full_check=True)
    series = [compiled.infer([x]) for _ in range(2)]
    compiled.load(stored)
    np.testing.assert_array_equal([compiled.infer([x]) for _ in range(2)], series)


def test_regions_keep_their_precision_beside_a_16_bit_image(compiled: Client) -> None:
    text = """g (float16[1, 1, 2, 3000] x, float[1, 4] regions) => (float16[1, 1, 1, 1] y) {
        y = RoiAlign<sampling_ratio = 1>(x, regions, image)
    }"""
    model = parse(text, image=ints(0))
    x, regions = normal(1, 1, 2, 3000, dtype="e"), np.array([[2500.7, 0, 2502.9, 2]], "f")
    stored = exported(compiled, model)
    expected = compiled.infer([x, regions])
    assert_all_close(compiled.run_model(stored, [x, regions]), expected)


def test_a_sequence_of_length_0_ends_in_its_initial_state(compiled: Client) -> None:
    """As in TensorFlow. PyTorch has no such sequences, and ONNX Runtime's layer gives zeros."""
    text = """g (float[3, 2, 4] x, int32[2] lengths, float[2, 2, 5] h, float[2, 2, 5] c)
        => (float[3, 2, 2, 5] y, float[2, 2, 5] last_h, float[2, 2, 5] last_c) {
        y, last_h, last_c = LSTM<hidden_size = 5, direction = "bidirectional">(
            x, w, r, "", lengths, h, c)
    }"""
    model = parse(text, w=normal(2, 20, 4), r=normal(2, 20, 5))
    inputs = [normal(3, 2, 4), ints(2, 0, dtype="i"), normal(2, 2, 5), normal(2, 2, 5)]
    expected = run_onnxruntime(model.SerializeToString(), inputs)
    for last, initial in zip(expected[1:], inputs[2:], strict=True):
        last[:, 1] = initial[:, 1]
    assert_all_close(compiled.run_model(model.SerializeToString(), inputs), expected)
    check_export(compiled, model, inputs)
