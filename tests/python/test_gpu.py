"""A GPU through the command and the package: what runs where, its kernels and its memory."""

import json
import os
import pickle
import subprocess
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from client import assert_close
from models import assert_all_close
from odla import InferenceSession, OrtValue
from programs import ODLA, odla, write_model
from reference import run_onnxruntime

DEVICE = os.environ.get("ODLA_TEST_DEVICE", "")
pytestmark = [
    pytest.mark.skipif(not DEVICE, reason="needs a GPU"),
    pytest.mark.usefixtures("scratch_folder"),
]
LAYERS = """layers (float[N, 64] x) => (float[N, 64] y) {
    hidden = MatMul(x, w)
    active = Tanh(hidden)
    y = MatMul(active, w)
}"""


def write_layers(rows: str = "8") -> np.ndarray:
    """Writes model.onnx and x.npy, and gives the output."""
    random = np.random.default_rng(0)
    x, w = (random.normal(0, 0.2, (height, 64)).astype(np.float32) for height in (8, 64))
    np.save("x.npy", x)
    model = write_model(LAYERS.replace("N,", f"{rows},"), w=w)
    return run_onnxruntime(model.read_bytes(), [x])[0]


def relative_error(printed: str, expected: np.ndarray) -> float:
    found = np.array(json.loads(printed)["outputs"][0]["values"]).reshape(expected.shape)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def inspect(*arguments: str) -> Any:
    return json.loads(odla("inspect", *arguments, "--json"))


def run_alone(*arguments: str, cache: str, has_nvrtc: bool = True) -> Any:
    """Runs with a kernel cache of its own. Without NVRTC, a stub is found in its place."""
    environment = os.environ | {"ODLA_KERNEL_CACHE": cache, "ODLA_LOG": "debug"}
    if not has_nvrtc:
        stub = "int nvrtcVersion(int *major, int *minor) { *major = 11, *minor = 8; return 0; }"
        build = ["cc", "-shared", "-xc", "-", "-o", "libnvrtc.so"]
        subprocess.run(build, input=stub, text=True, check=True)
        environment["LD_LIBRARY_PATH"] = f"{Path.cwd()}:{os.environ.get('LD_LIBRARY_PATH', '/')}"
    command = [str(ODLA), "run", *arguments, "x.npy", "--json"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("precision", "arithmetic", "limit"),
    [
        ("exact", "f16x3", 1e-6),
        ("high", "bf16x3", 2e-5),
        ("fp16", "f16", 1e-3),
        ("bf16", "bf16", 8e-3),
    ],
)
def test_each_precision_has_its_arithmetic(precision: str, arithmetic: str, limit: float) -> None:
    expected = write_layers()
    flags = "--device", DEVICE, "--precision", precision
    assert relative_error(odla("run", "model.onnx", "x.npy", *flags, "--json"), expected) < limit
    info = inspect("model.onnx", *flags)
    assert (info["precision"], info["device"][:6]) == (precision, "cuda:0")
    assert info["steps"][-1]["kernel"] == f"cuda matmul {arithmetic}"
    assert all(step["seconds"] > 0 for step in info["steps"])


def test_what_the_gpu_declines_runs_on_the_cpu_and_is_shown() -> None:
    text = """best (float[4, 100] x) => (float[4, 3] y) {
        k = Constant<value_ints = [3]>()
        sizes = Abs(x)
        top, where = TopK(sizes, k)
        y = Neg(top)
    }"""
    write_model(text)
    x = np.random.default_rng(0).normal(size=(4, 100)).astype(np.float32)
    np.save("x.npy", x)
    printed = odla("run", "model.onnx", "x.npy", "--device", DEVICE, "--json")
    assert relative_error(printed, np.sort(-abs(x))[:, :3]) < 1e-7
    steps = inspect("model.onnx", "--device", DEVICE)["steps"]
    assert [device for device, _ in groupby(step["device"] for step in steps)] == [
        "cuda",
        "cpu",
        "cuda",
    ]


def test_a_later_process_finds_kernels_on_disk_unless_they_are_damaged() -> None:
    expected = write_layers()
    arguments = "model.onnx", "--device", DEVICE
    assert "compiling the kernel" in run_alone(*arguments, cache="kernels").stderr
    assert (
        relative_error(run_alone(*arguments, cache="kernels", has_nvrtc=False).stdout, expected)
        < 1e-6
    )
    for entry in Path("kernels").iterdir():
        entry.write_bytes(entry.read_bytes()[:-100] + bytes(100 * [1]))
    refused = run_alone(*arguments, cache="kernels", has_nvrtc=False)
    assert "NVRTC 11.8 is too old: install the CUDA toolkit" in refused.stderr
    assert relative_error(run_alone(*arguments, cache="kernels").stdout, expected) < 1e-6


def test_a_stored_executable_starts_without_nvrtc_but_cannot_ask_for_that_itself() -> None:
    expected = write_layers()
    odla("compile", "model.onnx", "--device", DEVICE, "-o", "model.odla")
    for flags in (["--device", DEVICE], ["--trust"]):
        done = run_alone("model.odla", *flags, cache="none", has_nvrtc=False)
        assert relative_error(done.stdout, expected) < 1e-6
    assert (
        "install the CUDA toolkit" in run_alone("model.odla", cache="none", has_nvrtc=False).stderr
    )
    assert not Path("none").exists()
    assert "compiling the kernel" not in run_alone("model.odla", "--trust", cache="none").stderr
    assert (
        "compiling the kernel" in run_alone("model.odla", "--device", DEVICE, cache="none").stderr
    )
    assert inspect("model.odla")["device"].startswith("cuda")
    assert inspect("model.odla", "--device", "cpu")["device"] == "cpu"


def test_other_sizes_compile_nothing() -> None:
    write_layers("rows")
    assert "compiling the kernel" in run_alone("model.onnx", "--device", DEVICE, cache="k").stderr
    for rows in (1, 13, 300):
        np.save("x.npy", np.ones((rows, 64), np.float32))
        assert (
            run_alone("model.onnx", "--device", DEVICE, cache="k", has_nvrtc=False).returncode == 0
        )


def test_the_package_takes_and_gives_memory_of_the_gpu() -> None:
    expected, x = write_layers("N"), np.load("x.npy")
    providers = [("CUDAExecutionProvider", {"device_id": 0})]
    session = InferenceSession("model.onnx", providers=providers, enable_fallback=False)
    assert session.get_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    [y], [room], [empty] = (session.run(None, {"x": own}, dlpack=True) for own in (x, x, x[:0]))
    assert (y.device, y.__dlpack_device__(), empty.numpy().shape) == ("cuda:0", (2, 0), (0, 64))
    twice = run_onnxruntime(Path("model.onnx").read_bytes(), [expected])[0]
    for own in session, pickle.loads(pickle.dumps(session)), InferenceSession("model.onnx"):
        session.run(None, {"x": x}, out={"y": room})
        assert_close(room.numpy(), expected)
        own.run(None, {"x": y}, out={"y": room})
        assert_all_close(
            [y.numpy(), room.numpy(), *own.run(None, {"x": y})], [expected, twice, twice]
        )


def test_a_binding_keeps_its_values_on_the_gpu() -> None:
    expected, session = write_layers(), InferenceSession("model.onnx", device=DEVICE)
    binding, x = session.io_binding(), OrtValue.ortvalue_from_numpy(np.load("x.npy"), "cuda")
    binding.bind_input("x", "cuda", 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    assert [own.device_name() for own in binding.get_outputs()] == ["cuda"]
    assert_all_close(binding.copy_outputs_to_cpu(), [expected])


def test_pytorch_shares_its_tensors_from_any_stream() -> None:
    torch = pytest.importorskip("torch")
    expected, session = write_layers(), InferenceSession("model.onnx", device=DEVICE)
    x, large = torch.from_numpy(np.load("x.npy")).cuda(), torch.ones(4096, 4096, device="cuda")
    session.run(None, {"x": x})
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        late = x * (large @ large @ large)[0, 0] / 4096**2
        y = torch.from_dlpack(session.run(None, {"x": late}, dlpack=True)[0])
    assert y.is_cuda
    assert_close(y.cpu().numpy(), expected)
    with pytest.raises(ValueError, match="contiguous"):
        session.run(None, {"x": x.T.contiguous().T})
