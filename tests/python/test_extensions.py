"""ONNX nodes that extension libraries compute, and native code in the command."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import abi
import numpy as np
import onnx
import pytest
from client import Client, assert_close
from models import assert_all_close, parse
from programs import launch

odla = partial(launch, abi.LIBRARY_PATH.with_name("odla"))
pytestmark = pytest.mark.usefixtures("scratch_folder")

X = np.array([1, 2, 3], np.float32)
BOTH = """both (float[n] x) => (float[m] y, int64 length) {
    scaled = local.Scale<factor = 2.0>(x)
    y, length = local.Twice(scaled)
}"""
RESULTS = [np.tile(2 * X + 1, 2), np.array(3)]


@pytest.fixture(scope="module")
def modules(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the libraries of ctests/modules."""
    folder = tmp_path_factory.mktemp("modules")
    for name in ("extension", "tvm_module"):
        source, library = abi.ROOT / f"ctests/modules/{name}.c", folder / f"{name}.so"
        flags = ["-shared", "-fPIC", f"-I{abi.ROOT / 'include'}"]
        subprocess.run(["cc", *flags, "-o", library, source], check=True)
    return folder


@pytest.fixture
def extended(compiled: Client, modules: Path) -> Client:
    abi.call("odlax_LoadExtension", str(modules / "extension.so"))
    return compiled


def test_nodes_find_their_kernels_and_are_exported_as_such(extended: Client) -> None:
    extended.load(parse(BOTH).SerializeToString())
    assert_all_close(extended.infer([X]), RESULTS)
    extended.store(Path("again.onnx"))
    onnx.checker.check_model("again.onnx")
    extended.load(Path("again.onnx"))
    assert_all_close(extended.infer([X]), RESULTS)


def test_a_node_can_wait_for_its_rank_and_be_stored_so(modules: Path) -> None:
    model = """late (float[1, 3] x, int64[k] axes) => (float[3] y) {
        flat = Squeeze(x, axes)
        y = local.Scale<factor = 2.0, offset = 5>(flat)
    }"""
    onnx.save(parse(model), "model.onnx")
    np.savez("in.npz", x=X[None], axes=np.array([0]))
    odla("compile", "model.onnx", "-o", "stored", "--extension", modules / "extension.so")
    assert "extension.so" in odla("run", "stored", "in.npz", status=1)
    for permission in (["--trust"], ["--extension", modules / "extension.so"]):
        odla("run", "stored", "in.npz", "-o", "out.npz", *permission)
        assert_close(np.load("out.npz")["y"], 2 * X + 5)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("local.Scale(x)", '"factor" is missing'),
        ("local.Scale<factor = 2>(x)", 'expected Float for the attribute "factor"'),
        ("local.Scale<factor = 2.0, size = 1>(x)", 'found "size"'),
        ("local.Scale<factor = float {2}>(x)", "expected numbers or a string"),
        ("local.Scale<factor = 2.0>(x, x)", "expected 1 inputs, found 2"),
        ("com.microsoft.Twice(x)", "unsupported operators: com.microsoft.Twice"),
    ],
)
def test_a_node_that_does_not_fit_is_refused(extended: Client, node: str, message: str) -> None:
    model = parse(f"bad (float[3] x) => (float[3] y) {{ y = {node} }}")
    with pytest.raises(abi.OdlaError, match=message):
        extended.load(model.SerializeToString())


def test_the_configuration_loads_extensions_before_the_model_is_read(
    modules: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    onnx.save(parse(BOTH), "model.onnx")
    np.save("x.npy", X)
    assert "local.Scale" in odla("run", "model.onnx", "x.npy", status=3)
    Path("config.json").write_text(json.dumps({"extensions": [str(modules / "extension.so")]}))
    monkeypatch.setenv("ODLA_CONFIG", "config.json")
    odla("run", "model.onnx", "x.npy", "-o", "out.npz")
    assert_all_close(list(np.load("out.npz").values()), RESULTS)


@pytest.mark.parametrize("load", ["load(model)", "load_trainable(model, [])"])
def test_a_load_reads_the_configuration_first_and_once(modules: Path, load: str) -> None:
    onnx.save(parse(BOTH), "model.onnx")
    config = {"extensions": [str(modules / "extension.so")], "thread": 2}
    Path("config.json").write_text(json.dumps(config))
    # Kernels stay registered, so this takes a process of its own.
    script = f"import client, pathlib; model = pathlib.Path('model.onnx'); client.Client().{load}"
    paths = os.pathsep.join(sys.path)
    variables = {"ODLA_CONFIG": "config.json", "ODLA_LIBRARY": str(abi.LIBRARY_PATH)}
    environment = os.environ | variables | {"PYTHONPATH": paths, "ODLA_LOG": "warn"}
    command = [sys.executable, "-B", "-c", script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count('unknown key "thread"')) == (0, 1), done.stderr


def test_the_command_runs_a_module_that_imports_its_host(modules: Path) -> None:
    attrs = {"func_name": "mirror", "num_inputs": "1", "num_outputs": "1"}
    mirror = {"op": "tvm_op", "name": "mirror", "inputs": [[0, 0]], "attr": attrs}
    graph = {
        "nodes": [{"op": "null", "name": "x"}, mirror],
        "arg_nodes": [0],
        "heads": [[1, 0]],
        "node_row_ptr": [0, 1, 2],
        "attrs": {
            "dltype": ["list_str", ["float32"] * 2],
            "shape": ["list_shape", [[3]] * 2],
            "storage_id": ["list_int", [0, 1]],
        },
    }
    Path("graph.json").write_text(json.dumps(graph))
    np.save("x.npy", X)
    odla("run", "graph.json", "x.npy", "--tvm-library", modules / "tvm_module.so", "-o", "out.npz")
    assert_close(np.load("out.npz")["output0"], 2 * X[::-1] + X)
