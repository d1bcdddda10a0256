"""The CPU's precisions through the command, on software models of the matrix units."""

import json
import os
import subprocess
from typing import Any

import numpy as np
import pytest
from programs import ODLA, write_model
from reference import run_onnxruntime

pytestmark = pytest.mark.usefixtures("scratch_folder")
NETWORK = """network (float[1, 32, 12, 12] x) => (float[1, 40] y) {
    image = Conv<pads = [1, 1, 1, 1]>(x, filters)
    active = Relu(image)
    wide = Conv<strides = [2, 2]>(active, more)
    flat = Flatten(wide)
    y = MatMul(flat, matrix)
}"""


def write_network() -> np.ndarray:
    """Writes model.onnx and x.npy, and gives the output."""
    random = np.random.default_rng(0)
    shapes = {"x": (1, 32, 12, 12), "filters": (32, 32, 3, 3), "more": (24, 32, 2, 2)}
    arrays = {
        name: random.normal(0, 0.1, shape).astype(np.float32)
        for name, shape in (shapes | {"matrix": (864, 40)}).items()
    }
    np.save("x.npy", x := arrays.pop("x"))
    return run_onnxruntime(write_model(NETWORK, **arrays).read_bytes(), [x])[0]


def odla_on(isa: str, *arguments: str) -> Any:
    command, environment = [str(ODLA), *arguments, "--json"], os.environ | {"ODLA_ISA": isa}
    return json.loads(subprocess.check_output(command, env=environment))


def output_on(isa: str, *arguments: str) -> np.ndarray:
    return np.array(odla_on(isa, "run", *arguments, "x.npy")["outputs"][0]["values"])


@pytest.mark.parametrize(
    ("isa", "precision", "limit", "kernels"),
    [
        ("amx-model", "exact", 2e-6, ["conv winograd", "conv direct", "matmul"]),
        ("amx-model", "high", 2e-5, ["conv winograd", "conv direct bf16x3", "matmul bf16x3"]),
        ("amx-model", "bf16", 6e-3, ["conv direct bf16", "conv direct bf16", "matmul bf16"]),
        ("mmla-model", "bf16", 6e-3, ["conv direct bf16", "conv direct bf16", "matmul bf16"]),
        ("dot-model", "bf16", 6e-3, ["conv winograd", "conv direct bf16", "matmul bf16"]),
        ("dot-model", "high", 2e-6, ["conv winograd", "conv direct", "matmul"]),
    ],
)
def test_a_precision_takes_the_unit_and_stores_it(
    isa: str, precision: str, limit: float, kernels: list[str]
) -> None:
    expected, flags = write_network().ravel(), ("--precision", precision)
    steps = odla_on(isa, "inspect", "model.onnx", *flags)["steps"]
    names = [step["kernel"].split("+")[0] for step in steps]
    assert [name for name in names if name != "copy"] == kernels
    found = output_on(isa, "model.onnx", *flags)
    odla_on(isa, "compile", "model.onnx", *flags, "-o", "model.odla")
    assert (output_on(isa, "model.odla") == found).all()
    for result in found, output_on("portable", "model.odla"):
        assert np.linalg.norm(result - expected) < limit * np.linalg.norm(expected)
