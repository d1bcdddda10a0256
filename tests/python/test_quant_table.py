"""A float computation that runs in int8 by a table of calibrated ranges."""

import ctypes
import json

import abi
import numpy as np
import pytest
from models import parse
from session import Array, Session

BLOCK = """block (float[2, 64, 5, 5] x) => (float[2, 10] y) {
    first = Conv(x, w1)
    hidden = Relu(first)
    second = Conv(hidden, w2)
    total = Add(second, x)
    active = Relu(total)
    flat = Flatten(active)
    y = Gemm<transB = 1>(flat, w3)
}"""


class Entry(ctypes.Structure):
    _fields_ = (
        ("value_id", ctypes.c_char_p),
        ("ch_idx", ctypes.c_int),
        *((name, ctypes.c_float) for name in ("scale", "offset", "min", "max")),
    )


RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 64, 5, 5)).astype(np.float32)
SHAPES = {"w1": (64, 64, 1, 1), "w2": (64, 64, 1, 1), "w3": (10, 1600)}
WEIGHTS = {name: RANDOM.normal(0, 0.1, shape).astype(np.float32) for name, shape in SHAPES.items()}


def forward(ranges: dict[str, tuple[float, float]]) -> dict[str, Array]:
    """The block's values in float64, quantised as the manual says if there are ranges."""
    values: dict[str, Array] = {}

    def value(name: str, x: Array) -> Array:
        if name in ranges:
            least, most = min(ranges[name][0], 0), max(ranges[name][1], 0)
            step = (most - least) / 255
            zero = np.round(-least / step)
            x = (np.clip(np.round(x / step) + zero, 0, 255) - zero) * step
        values[name] = x
        return x

    def weights(name: str) -> Array:
        rows = WEIGHTS[name].reshape(SHAPES[name][0], -1).astype(np.float64)
        steps = np.abs(rows).max(axis=1, keepdims=True) / 127
        return np.round(rows / steps) * steps if ranges else rows

    x = value("x", X.astype(np.float64))
    hidden = value("hidden", np.einsum("oc,nchw->nohw", weights("w1"), x).clip(0))
    second = value("second", np.einsum("oc,nchw->nohw", weights("w2"), hidden))
    active = value("active", (second + x).clip(0))
    values["y"] = active.reshape(2, -1) @ weights("w3").T
    return values


def element_type(name: str) -> ctypes.c_int:
    return ctypes.c_int(abi.ENUMS["odla_element_type"].index(f"ODLA_{name}"))


def set_item(session: Session, item: str, value: object) -> None:
    abi.call("odla_SetComputationItem", session.handle, item, value)


def load(entries: list[Entry], order: int = 1) -> Session:
    session = Session.load(parse(BLOCK, 21, **WEIGHTS).SerializeToString())
    items = [
        ("USE_DATA_TYPE", ctypes.byref(element_type("INT8"))),
        ("QUANT_TABLE", (Entry * len(entries))(*entries)),
        ("QUANT_TABLE_SIZE", ctypes.byref(ctypes.c_int(len(entries)))),
    ]
    for item, value in items[::order]:
        set_item(session, item, value)
    return session


def run(session: Session) -> Array:
    session.bind_by_id({"x": X})
    session.runner()()
    return session.results()[0]


def distance(found: Array, expected: Array) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize("order", [1, -1])
def test_layers_run_on_bytes_by_the_ranges(order: int) -> None:
    floats = forward({})
    ranges = {name: (float(x.min()), float(x.max())) for name, x in floats.items()}
    entries = [Entry(name.encode(), -1, 0, 0, *span) for name, span in ranges.items()]
    # Each channel's range counts too, and a scale with an offset stands for one.
    entries[0].max = 1
    entries.append(Entry(b"x", 3, 0, 0, 0, ranges["x"][1]))
    entries[1] = Entry(b"hidden", -1, ranges["hidden"][1] / 255, 0, 0, 0)
    session = load(entries, order)
    found = run(session)
    assert distance(found, forward(ranges)["y"]) < 1e-3
    assert 3e-3 < distance(found, floats["y"]) < 5e-2
    info = json.loads(abi.get("odlax_GetCompilationInfo", ctypes.c_char_p(), session.handle).value)
    assert sum("int8 matmul" in step["kernel"] for step in info["steps"]) == 3


def test_a_table_counts_only_while_int8_is_asked_for() -> None:
    session = load([Entry(b"x", -1, 0, 0, -1, 1)])
    float32 = element_type("FLOAT32")
    set_item(session, "USE_DATA_TYPE", ctypes.byref(float32))
    assert distance(run(session), forward({})["y"]) < 1e-6


def test_a_table_that_is_of_no_use_is_refused() -> None:
    with pytest.raises(abi.OdlaError, match="no layer can be quantised by the 1 ids"):
        run(load([Entry(b"unknown", -1, 0, 0, -1, 1)]))
    for span in [(2, 1), (0, np.inf), (np.nan, 1)]:
        with pytest.raises(abi.OdlaError, match='expected a finite range for "x"'):
            load([Entry(b"x", -1, 0, 0, *span)])
