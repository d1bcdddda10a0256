"""Stored executables: every kind of model comes back, from this release and from the first."""

import ctypes
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from abi import ROOT, OdlaError, call
from client import Client
from models import assert_all_close, parse
from programs import odla
from reference import ints, normal, run_onnxruntime
from session import Array
from test_onnx_export import example
from test_onnx_graphs import SEQUENCES

# tests/fixtures/version1.odla was compiled from this model, and is never written again.
FIRST = """g (float[n, 4, 6, 6] x, int64[k] axes) => (float[n, 5] y, float[1, n, 3] h, float z) {
    a = Conv<pads = [1, 1, 1, 1]>(x, filters)
    b = Relu(a)
    c = GlobalAveragePool(b)
    d = Flatten(c)
    y = Gemm<transB = 1>(d, rows)
    first = Constant<value_ints = [0]>()
    steps = Unsqueeze(d, first)
    all, h = LSTM<hidden_size = 3>(steps, gates, recurrence)
    squeezed = Squeeze(c, axes)
    twice = Constant<value = int64 {2}>()
    go = Constant<value = bool {1}>()
    total = ReduceSum<keepdims = 0>(squeezed)
    z = Loop(twice, go, total) <body = body (int64 i, bool on, float v) => (bool still, float w) {
        still = Identity(on)
        w = Add(v, v)
    }>
}"""
SHAPES = {"filters": (4, 4, 3, 3), "rows": (5, 4), "gates": (1, 12, 4), "recurrence": (1, 12, 3)}


def wave(*shape: int) -> Array:
    return np.resize(np.sin(np.arange(200, dtype=np.float32)), shape)


def first_model() -> bytes:
    weights = {name: wave(*shape) for name, shape in SHAPES.items()}
    return bytes(parse(FIRST, 21, **weights).SerializeToString())


def narrow_model() -> bytes:
    """What version1-narrow.odla was compiled from: fixed shapes, QDQ, and float16 in a branch."""
    text = """g (float[2, 64] x, bool on) => (float[2, 4] y, float[2, 4] z) {
        bytes = QuantizeLinear(x, step, zero)
        snapped = DequantizeLinear(bytes, step, zero)
        weights = DequantizeLinear(integers, step, zero)
        y = MatMul(snapped, weights)
        z = If(on) <
            then_branch = halves () => (float[2, 4] wide) {
                narrow = Cast<to = 10>(y)
                product = MatMul(narrow, square)
                wide = Cast<to = 1>(product)
            },
            else_branch = plain () => (float[2, 4] negated) { negated = Neg(y) }
        >
    }"""
    weights = {"integers": (9 * wave(64, 4)).astype("b"), "square": wave(4, 4).astype("e")}
    model = parse(text, 21, step=np.array(1 / 32, "f"), zero=np.array(0, "b"), **weights)
    return bytes(model.SerializeToString())


def descend(client: Client, dtype: str) -> None:
    """Builds y = x w², with a step that takes x w / 2 from w. version1-training.odla has it."""
    w, x = client.variable(wave(80).astype(dtype), "w"), client.argument(np.ones(80, dtype))
    y = client.Mul(client.Mul(w, w), x)
    call("odlax_MinimizeWithSgd", y, client.constant(np.array(0.25, "f")), 0, 0)
    call("odla_SetValueAsOutput", y)


@pytest.fixture
def launcher() -> Iterator[Client]:
    with closing(Client()) as client:
        yield client


def stored(client: Client) -> bytes:
    """The client's computation as an executable."""
    with closing(client.session.compile()) as executable:
        with pytest.raises(OdlaError, match="needs") as refusal:
            executable.store(b"")
        memory = ctypes.create_string_buffer(int(re.findall(r"needs (\d+)", str(refusal.value))[0]))
        executable.store(memory)
    return memory.raw


def step(launcher: Client, x: Array) -> Array:
    """One training step of a loaded executable, and its output."""
    session = launcher.session
    session.bind(session.arguments()[0], x)
    call(
        "odla_AsyncLaunchExecutable",
        session.handle,
        None,
        session.context,
        "COMPUTE_TRAINING",
        None,
    )
    call("odlax_Wait", session.context, -1, None)
    return session.results()[0]


def assert_same_bits(found: Sequence[Array], expected: Sequence[Array]) -> None:
    def bits(array: Array) -> Any:
        return array.shape, array.tolist() if array.dtype == object else array.tobytes()

    assert [*map(bits, found)] == [*map(bits, expected)]


@pytest.mark.parametrize(
    "name", ["images", "sequences", "integers", "quantised", "loop", "branches", "scan"]
)
def test_a_model_gives_the_same_bits(compiled: Client, launcher: Client, name: str) -> None:
    model, inputs = example(name)
    compiled.load(model.SerializeToString())
    launcher.load_executable(stored(compiled))
    assert_same_bits(launcher.infer(inputs), compiled.infer(inputs))


def test_nodes_that_wait_for_a_run_are_stored(compiled: Client, launcher: Client) -> None:
    source = parse(SEQUENCES).SerializeToString()
    compiled.load(source)
    launcher.load_executable(stored(compiled))
    for inputs in (
        [normal(3, 2), np.array(1), np.array(2)],
        [normal(5, 2), np.array(-1), np.array(0)],
    ):
        assert_all_close(launcher.infer(inputs), run_onnxruntime(source, inputs))


def test_calls_that_wait_for_a_run_are_stored(compiled: Client, launcher: Client) -> None:
    x, axis, counts = normal(2, 3), np.array(1), ints(2, 1)
    values = [compiled.argument(array) for array in (x, axis, counts)]
    call("odla_SetValueAsOutput", compiled.CumSum(values[0], values[1], 0, 0))
    call("odla_SetValueAsOutput", compiled.TileDynamic(values[0], values[2]))
    launcher.load_executable(stored(compiled))
    assert_all_close(launcher.infer([x, axis, counts]), [x.cumsum(1), np.tile(x, counts)])


def test_a_file_of_version_1_still_runs(launcher: Client) -> None:
    launcher.load_executable(ROOT / "tests/fixtures/version1.odla")
    for inputs in [normal(2, 4, 6, 6), ints(2)], [normal(3, 4, 6, 6), ints(2, 3)]:
        assert_all_close(launcher.infer(inputs), run_onnxruntime(first_model(), inputs))


def test_a_file_of_version_1_with_narrow_types_still_runs(launcher: Client) -> None:
    launcher.load_executable(ROOT / "tests/fixtures/version1-narrow.odla")
    for on in True, False:
        inputs = [wave(2, 64), np.array(on)]
        expected = run_onnxruntime(narrow_model(), inputs)
        np.testing.assert_allclose(launcher.infer(inputs), expected, atol=4e-3, rtol=4e-3)


def test_a_file_of_version_1_goes_on_training(launcher: Client) -> None:
    launcher.load_executable(ROOT / "tests/fixtures/version1-training.odla")
    found = [step(launcher, np.ones(80, "f")) for _ in range(3)]
    assert_all_close(found, [(wave(80) / 2**done) ** 2 for done in range(3)])


def test_both_graphs_of_a_file_have_the_variables_as_they_were_last_trained(
    compiled: Client, launcher: Client, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    descend(compiled, "e")
    x, path = np.ones(80, "e"), Path("model.odla")
    path.write_bytes(stored(compiled))
    launcher.load_executable(path)
    step(launcher, x)
    launcher.store(path)
    np.save("x.npy", x)
    for isa in "avx512", "portable":
        monkeypatch.setenv("ODLA_ISA", isa)
        odla("run", path, "x.npy", "-o", "y.npy")
        assert_all_close([np.load("y.npy")], [((wave(80) / 2) ** 2).astype("e")])


def test_a_large_file_is_checked_where_it_is_used(
    compiled: Client, launcher: Client, tmp_path: Path
) -> None:
    x, weights = normal(1, 2100), normal(2100, 2100)
    call("odla_SetValueAsOutput", compiled.Gemm(x, 0, weights, 0, 1, 1))
    whole, path = stored(compiled), tmp_path / "large.odla"
    expected = compiled.infer([x])

    def load_with_a_flip(at: int) -> None:
        launcher.close()
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        launcher.load_executable(path)

    with pytest.raises(OdlaError, match="damaged"):
        load_with_a_flip(len(whole) // 4)
    # The second half is the plain copy of the weights, which only another build or CPU reads.
    load_with_a_flip(len(whole) * 3 // 4)
    assert_same_bits(launcher.infer([x]), expected)
