"""Recurrent layers, in every direction, gate order and weight format."""

import numpy as np
import pytest
from client import Client
from reference import ints, normal, onnx_results
from session import Array

STEPS, BATCH, WIDTH, HIDDEN = 5, 3, 4, 6
GATES = {"RNN": "U", "GRU": "URO", "LSTM": "IOFC"}
CELLS = [("RNN", "U"), ("GRU", "URO"), *(("LSTM", o) for o in ["IOFC", "IFCO", "IFOC", "ICOF"])]


def reordered(weights: Array, name: str, order: str) -> Array:
    gates = dict(zip(GATES[name], np.split(weights, len(order), 1), strict=True))
    return np.concatenate([gates[gate] for gate in order], 1)


@pytest.mark.parametrize(("name", "order"), CELLS)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("weight_format", ["LDGOI", "LDIGO"])
def test_layer(odla: Client, name: str, order: str, direction: str, weight_format: str) -> None:
    count, rows = 1 + (direction == "bidirectional"), len(order) * HIDDEN
    x, biases = normal(STEPS, BATCH, WIDTH), normal(2, count, rows)
    w, r = normal(count, rows, WIDTH), normal(count, rows, HIDDEN) / 2
    states = [ints(5, 2, 4, dtype=np.int32), normal(count, BATCH, HIDDEN)]
    if name == "LSTM":
        states += [normal(count, BATCH, HIDDEN), normal(count, 3 * HIDDEN)]
    operands = (x, w, r, np.concatenate(biases, 1), *states)
    results = 3 if name == "LSTM" else 2
    expected = onnx_results(name, results, *operands, hidden_size=HIDDEN, direction=direction)

    w, r, bias = (reordered(each, name, order) for each in (w, r, biases.sum(0)))
    if weight_format == "LDIGO":
        w, r = w.mT, r.mT
    packing = [f"RNN_{weight_format}", *([] if name == "RNN" else [f"RNN_{order}"]), w.shape]
    options = [HIDDEN, f"RNN_{direction.upper()}", *([False] if name == "GRU" else [])]
    found = getattr(odla, name)(x, *packing, w, r, bias, *states, *options, "RNN_HIDDEN_CELL_STATE")
    odla.check(found, expected)


def test_gru_with_two_biases_and_a_late_reset(odla: Client) -> None:
    x, w, r, bias = normal(STEPS, BATCH, 4), normal(1, 6, 4), normal(1, 6, 2), normal(1, 12)
    expected = onnx_results("GRU", 1, x, w, r, bias, hidden_size=2, linear_before_reset=1)
    operands = (x, "RNN_LDGOI", "RNN_URO", None, w, r, bias, None, None)
    odla.check(odla.GRU(*operands, 2, "RNN_FORWARD", True, "RNN_NO_STATE"), expected)


@pytest.mark.parametrize(("outputs", "state"), [("RNN_HIDDEN_STATE", 1), ("RNN_CELL_STATE", 2)])
def test_lstm_over_an_open_batch(compiled: Client, outputs: str, state: int) -> None:
    x, w, r = normal(STEPS, BATCH, 4), normal(1, 8, 4), normal(1, 8, 2)
    expected = onnx_results("LSTM", 3, x, w, r, hidden_size=2)
    split = (w.reshape(1, 1, 4, 2, 4), r.reshape(1, 1, 4, 2, 2))
    operands = (compiled.argument(x, [0, 1]), "RNN_LDGOI", "RNN_IOFC", None, *split, *[None] * 5)
    found = compiled.LSTM(*operands, 2, "RNN_FORWARD", outputs)
    compiled.check(found, [expected[0], expected[state]])
