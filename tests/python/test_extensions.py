"""ONNX nodes that extension libraries compute, and native code in the command."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import abi
import numpy as np
import onnx
import pytest
from client import Client, assert_close
from models import assert_all_close, parse
from programs import odla, write_model
from session import Array

pytestmark = pytest.mark.usefixtures("scratch_folder")

X = np.array([1, 2, 3], np.float32)
BOTH = """both (float[n] x) => (float[m] y, int64 length) {
    scaled = local.Scale<factor = 2.0>(x)
    y, length = local.Twice(scaled)
}"""
RESULTS = [np.tile(2 * X + 1, 2), np.array(3)]
MODULE_RESULTS = [2 * X[::-1] + X + 1]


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


@pytest.mark.parametrize("factor", [1e300, 1e-300])
def test_an_attribute_that_onnx_cannot_hold_is_not_exported(
    extended: Client, factor: float
) -> None:
    [y] = extended.CustomOp([X], "Scale", None, ["y"], factor, 1)
    abi.call("odla_SetValueAsOutput", y)
    with pytest.raises(abi.OdlaError, match=r"an attribute of 1e-?300 cannot be written"):
        extended.store(Path("m.onnx"))


def test_a_node_can_wait_for_its_rank_and_be_stored_so(modules: Path) -> None:
    model = """late (float[1, 3] x, int64[k] axes) => (float[3] y) {
        flat = Squeeze(x, axes)
        y = local.Scale<factor = 2.0, offset = 5>(flat)
    }"""
    write_model(model)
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
    write_model(BOTH)
    np.save("x.npy", X)
    assert "local.Scale" in odla("run", "model.onnx", "x.npy", status=3)
    Path("config.json").write_text(json.dumps({"extensions": [str(modules / "extension.so")]}))
    monkeypatch.setenv("ODLA_CONFIG", "config.json")
    odla("run", "model.onnx", "x.npy", "-o", "out.npz")
    assert_all_close(list(np.load("out.npz").values()), RESULTS)


@pytest.mark.parametrize("load", ["load(model)", "load_trainable(model, [])"])
def test_a_load_reads_the_configuration_first_and_once(modules: Path, load: str) -> None:
    write_model(BOTH)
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


def write_module() -> None:
    """A graph that mirrors x, and then adds 1 in place."""

    def call(function: str, operand: int) -> dict[str, object]:
        attrs = {"func_name": function, "num_inputs": "1", "num_outputs": "1"}
        return {"op": "tvm_op", "name": function, "inputs": [[operand, 0]], "attr": attrs}

    graph = {
        "nodes": [{"op": "null", "name": "x"}, call("mirror", 0), call("increment", 1)],
        "arg_nodes": [0],
        "heads": [[2, 0]],
        "node_row_ptr": [0, 1, 2, 3],
        "attrs": {
            "dltype": ["list_str", ["float32"] * 3],
            "shape": ["list_shape", [[3]] * 3],
            "storage_id": ["list_int", [0, 1, 1]],
        },
    }
    Path("graph.json").write_text(json.dumps(graph))


def test_the_command_runs_a_module_that_imports_its_host(modules: Path) -> None:
    write_module()
    np.save("x.npy", X)
    odla("run", "graph.json", "x.npy", "--tvm-library", modules / "tvm_module.so", "-o", "out.npz")
    assert_all_close(list(np.load("out.npz").values()), MODULE_RESULTS)


# The fixtures were compiled from BOTH and from write_module's graph, and are never written again.
@pytest.mark.parametrize(
    ("fixture", "library", "expected"),
    [("custom", "extension.so", RESULTS), ("tvm", "tvm_module.so", MODULE_RESULTS)],
)
def test_a_file_of_version_1_still_finds_its_code(
    modules: Path, fixture: str, library: str, expected: list[Array]
) -> None:
    np.save("x.npy", X)
    shutil.copy(modules / library, library)
    run = "run", abi.ROOT / f"tests/fixtures/version1-{fixture}.odla", "x.npy", "-o", "out.npz"
    assert f'needs the library "{library}"' in odla(*run, status=1)
    odla(*run, "--trust")
    assert_all_close(list(np.load("out.npz").values()), expected)


def test_an_embedded_library_keeps_the_form_of_version_1(
    modules: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    """No fixture holds machine code, which would tie it to one architecture."""
    library = (modules / "extension.so").resolve()
    Path("config.json").write_text('{"embed_extensions": true}')
    monkeypatch.setenv("ODLA_CONFIG", "config.json")
    odla("compile", write_model(BOTH), "-o", "stored", "--extension", library)
    stored, code = Path("stored").read_bytes(), library.read_bytes()
    [graph] = json.loads(stored[128:][: int.from_bytes(stored[16:24], "little")])["nested"]
    tensor = {"dtype": "uint8", "shape": [len(code)], "elements": {"Weights": {"offset": 0}}}
    found = [node["op"]["custom"]["kernel"]["library"] for node in graph["nodes"]]
    assert found == [{"path": str(library), "code": tensor}] * 2
    assert stored.count(code) == 1
