"""Optimisers against numpy, and ONNX models that are made trainable, stored and restored."""

import ctypes
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from abi import OdlaError, Value, call
from client import Client, assert_close
from models import assert_all_close, parse
from reference import normal, run_onnxruntime
from session import Array

RATE, DECAY = 0.1, 0.01
NETWORK = """
g (float[N, 2, 6, 6] x) => (float[N, 3] y) {
    c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, conv_w)
    n = BatchNormalization<momentum = 0.75>(c, norm_scale, norm_bias, norm_mean, norm_var)
    p = MaxPool<kernel_shape = [2, 2]>(n)
    f = Flatten(p)
    d = Dropout(f, ratio)
    y = MatMul(d, head)
}
"""


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("momentum", [0.0, 0.9, None])
def test_optimisers_follow_their_formulas(
    compiled: Client, momentum: float | None, dtype: Any
) -> None:
    """No momentum stands for Adam."""
    w, x = normal(5).astype(dtype), normal(5).astype(dtype)
    variable, frozen = compiled.variable(w, "w"), compiled.variable(x, "frozen")
    loss = compiled.Sin(compiled.Mul(compiled.Mul(variable, frozen), compiled.argument(x)))
    rate = compiled.constant(np.array(RATE))
    call("odlax_UpdateVariable", frozen, frozen)
    if momentum is None:
        call("odlax_MinimizeWithAdam", loss, rate, 0.5, 0.75, 0.125, DECAY)
    else:
        call("odlax_MinimizeWithSgd", loss, rate, momentum, DECAY)
    call("odla_SetValueAsOutput", loss)
    mean, square = np.zeros_like(w), np.zeros_like(w)
    compiled.compute_mode = "COMPUTE_TRAINING"
    for step in range(1, 4):
        assert_close(compiled.execute([loss], bind=False)[0], np.sin(w * x * x))
        gradient = np.cos(w * x * x) * x * x
        if momentum is None:
            mean, square = (mean + gradient) / 2, 0.75 * square + 0.25 * gradient**2
            deviation = np.sqrt(square / (1 - 0.75**step)) + 0.125
            w = w - RATE * (mean / (1 - 0.5**step) / deviation + DECAY * w)
        else:
            mean = momentum * mean + gradient + DECAY * w
            w = w - RATE * mean
        assert_all_close([compiled.variables()[id] for id in ("w", "frozen")], [w, x])


def test_16_bit_variables_are_trained(compiled: Client) -> None:
    start = normal(80).astype(np.float16)
    w = compiled.variable(start, "w")
    loss = compiled.Mul(w, w)
    call("odlax_MinimizeWithSgd", loss, compiled.argument(np.array(0.25, "f")), 0.5, 0)
    compiled.compute_mode = "COMPUTE_TRAINING"
    call("odla_SetValueAsOutput", loss)
    compiled.execute([loss], bind=False)
    assert_close(compiled.variables()["w"], start / 2)


def network(ratio: float) -> tuple[bytes, dict[str, Array]]:
    weights = {f"norm_{name}": normal(4) for name in ("scale", "bias", "mean")}
    weights |= {"norm_var": normal(4) ** 2, "conv_w": normal(4, 2, 3, 3), "head": normal(16, 3)}
    return parse(NETWORK, 21, ratio=np.array(ratio, "f"), **weights).SerializeToString(), weights


def learn(client: Client, model: bytes, names: Sequence[str]) -> None:
    """Loads a model, with a step that makes the squares of its output smaller."""
    client.load_trainable(model, names)
    y = Value()
    call("odla_FindValueById", "y", ctypes.byref(y))
    rate = client.constant(np.array(RATE, "f"))
    call("odlax_MinimizeWithAdam", client.Mul(y, y), rate, 0.9, 0.999, 1e-8, 0)


def steps(client: Client, x: Array, count: int) -> Iterator[Array]:
    client.compute_mode = "COMPUTE_TRAINING"
    yield from (client.infer([x])[0] for _ in range(count))
    client.compute_mode = "COMPUTE_INFERENCE"


def test_the_named_weights_are_trained(compiled: Client) -> None:
    (model, weights), x = network(0), normal(5, 2, 6, 6)
    learn(compiled, model, ["head"])
    assert_all_close(compiled.infer([x]), run_onnxruntime(model, [x]))
    assert list(compiled.variables()) == ["head", "head:mean", "head:square", "head:filled"]
    first, *_, last = steps(compiled, x, 30)
    assert (last**2).sum() < 0.1 * (first**2).sum()
    weights |= {"head": compiled.variables()["head"], "ratio": np.array(0, "f")}
    trained = parse(NETWORK, 21, **weights).SerializeToString()
    assert_all_close(compiled.infer([x]), run_onnxruntime(trained, [x]))
    with pytest.raises(OdlaError, match='INVALID_PARAM.*no initializer.*"tail"'):
        compiled.load_trainable(model, ["head", "tail"])


def test_a_batch_norm_learns_its_statistics(compiled: Client) -> None:
    text = """g (float[N, 2, 3] x) => (float[N, 2, 3] y) {
        y = BatchNormalization<momentum = 0.75>(x, scale, bias, running_mean, running_var)
    }"""
    scale, bias, mean, x = normal(2), normal(2), normal(2), normal(4, 2, 3)
    model = parse(text, scale=scale, bias=bias, running_mean=mean, running_var=mean**2)
    compiled.load_trainable(model.SerializeToString(), ["running_*"])
    centred, variance = x - x.mean((0, 2), keepdims=True), x.var((0, 2))
    expected = centred * (scale / np.sqrt(variance + 1e-5))[:, None] + bias[:, None]
    assert_all_close(list(steps(compiled, x, 1)), [expected])
    moved = [0.75 * mean + 0.25 * x.mean((0, 2)), 0.75 * mean**2 + 0.25 * variance]
    assert_all_close(list(compiled.variables().values()), moved)


def test_dropout_follows_the_mode_in_a_trainable_model(compiled: Client) -> None:
    (model, _), x = network(0.5), normal(5, 2, 6, 6)
    compiled.load_trainable(model, ["head"])
    first, second = steps(compiled, x, 2)
    assert not np.allclose(first, second)
    assert_all_close(compiled.infer([x]), run_onnxruntime(model, [x]))


@pytest.mark.parametrize("before", [0, 2])
def test_a_stored_computation_goes_on_training(
    compiled: Client, tmp_path: Path, before: int
) -> None:
    (model, _), x, path = network(0), normal(5, 2, 6, 6), tmp_path / "checkpoint.onnx"
    learn(compiled, model, ["conv_w", "norm_*"])
    compiled.differentiate()
    list(steps(compiled, x, before))
    compiled.store(path)
    inferred, expected = compiled.infer([x]), list(steps(compiled, x, 2))
    variables = compiled.variables()

    onnx.checker.check_model(path)
    assert_all_close(run_onnxruntime(path.read_bytes(), [x]), inferred)
    compiled.load(path)
    assert_all_close(compiled.infer([x]), inferred)
    assert_all_close(list(steps(compiled, x, 2)), expected)
    assert list(compiled.variables()) == list(variables)
    assert_all_close(list(compiled.variables().values()), list(variables.values()))


def test_an_operator_without_a_gradient_is_named(compiled: Client) -> None:
    text = """g (float[1, 4] boxes, int64[1] images) => (float[1, 1, 1, 1] y) {
        y = RoiAlign(image, boxes, images)
    }"""
    compiled.load_trainable(parse(text, image=normal(1, 1, 3, 3)).SerializeToString(), ["image"])
    with pytest.raises(OdlaError, match='UNSUPPORTED_OP.*node "y": RoiAlign has no gradient'):
        compiled.differentiate()


@pytest.mark.parametrize("layer", ["RNN", "GRU", "LSTM"])
def test_a_recurrent_layer_runs_with_variables(compiled: Client, layer: str) -> None:
    text = f"""g (float[T, N, 3] x, int32[N] lengths) => (float[T, 2, N, 2] y, float[2, N, 2] h) {{
        y, h = {layer}<hidden_size = 2, direction = "bidirectional">(x, w, r, bias, lengths)
    }}"""
    rows = 2 * {"RNN": 1, "GRU": 3, "LSTM": 4}[layer]
    weights = {"w": normal(2, rows, 3), "r": normal(2, rows, 2), "bias": normal(2, 2 * rows)}
    model = parse(text, 21, **weights).SerializeToString()
    inputs = [normal(4, 2, 3), np.array([4, 2], np.int32)]
    compiled.load_trainable(model, ["*"])
    assert_all_close(compiled.infer(inputs), run_onnxruntime(model, inputs))
    for length in -1, 5:
        with pytest.raises(OdlaError, match="out of range"):
            compiled.infer([inputs[0], np.array([4, length], np.int32)])
