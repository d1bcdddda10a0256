"""seeds.py FOLDER: writes the first inputs of the fuzz target that the folder is named after."""

import json
import random
import shutil
import struct
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

MOST_BYTES = 3000


def small_model() -> onnx.ModelProto:
    """What the targets that need a model compile."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        small (float[N, 8, 6, 6] x) => (float[N, 10] y) {
            conv = Conv <pads = [1, 1, 1, 1]> (x, kernel)
            relu = Relu(conv)
            pool = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (relu)
            flat = Flatten(pool)
            product = MatMul(flat, weights)
            y = Softmax(product)
        }""")
    for name, shape in {"kernel": (8, 8, 3, 3), "weights": (32, 10)}.items():
        weights = np.random.default_rng(0).standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def custom_model() -> bytes:
    """Nodes of the kernel that the target `executable` registers. The second waits for a run."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "custom": 1]>
        custom (float[N, 3] x, int64[1] axes) => (float[?, ?, ?] y) {
            first = custom.StandIn <a = 1> (x)
            wider = Unsqueeze(first, axes)
            y = custom.StandIn <a = 2, c = "other"> (wider)
        }""")
    return bytes(model.SerializeToString())


def with_constants(case: Any, weights: bool) -> onnx.ModelProto:
    """The case's model, in which short lists of numbers are constants, and `weights` too."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for port, data in zip(case.model.graph.input, case.data_sets[0][0], strict=False):
        if isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "fiub":
            is_parameter = data.ndim < 2 if data.dtype.kind == "f" else True
            if data.size <= 16 and is_parameter or data.size <= 150 and weights:
                constant = onnx.numpy_helper.from_array(np.asarray(data), port.name)
                model.graph.initializer.append(constant)
                model.graph.input.remove(port)
    # The target trains the models whose length is a multiple of 4.
    while weights and model.ByteSize() % 4:
        model.producer_name += "_"
    return model


def converted_models() -> Iterator[bytes]:
    """What scikit-learn's converter writes and the onnx package has no cases of, and a sliced mask."""
    trees = {
        "nodes_treeids": [0] * 5 + [1] * 3,
        "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2],
        "nodes_featureids": [0, 1, 0, 0, 0, 1, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "BRANCH_EQ", *["LEAF"] * 3, "BRANCH_GT", "LEAF", "LEAF"],
        "nodes_values": [0.5, 1.0, 0.0, 0.0, 0.0, -1.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 3, 0, 0, 0, 1, 0, 0],
        "nodes_falsenodeids": [2, 4, 0, 0, 0, 2, 0, 0],
        "class_treeids": [0, 0, 0, 1, 1],
        "class_nodeids": [2, 3, 4, 1, 2],
        "class_ids": [0, 1, 2, 0, 2],
        "class_weights": [1.0, 2.0, 3.0, 4.0, 5.0],
        "classlabels_strings": ["a", "b", "c"],
    }
    fields = ", ".join(f"{name} = {json.dumps(own)}" for name, own in trees.items())
    texts = 'x = Constant <value = string[2] {"a bb, ccc", "d"}> ()'
    cut = f'{texts} y = com.microsoft.Tokenizer <mark = 1, mincharnum = 1, pad_value = "#"'
    for ports, nodes in [
        ("float[N, 2] x", f"label, y = ai.onnx.ml.TreeEnsembleClassifier <{fields}> (x)"),
        ("int64[N] x", "y = ai.onnx.ml.OneHotEncoder <cats_int64s = [0, 7, 2]> (x)"),
        ("int32[N] x", "y = com.microsoft.MurmurHash3 <seed = 1> (x)"),
        ("", cut + ', tokenexp = "[a-c]+|d"> (x)'),
        ("", cut + ', separators = [" ", ",?"]> (x)'),
        (
            "int64[2] ends",
            """size = Constant <value = int64[2] {3000, 3000}> ()
            starts = Constant <value = int64[2] {0, 0}> ()
            ones = ConstantOfShape <value = float[1] {1}> (size)
            mask = Trilu <upper = 0> (ones)
            y = Slice(mask, starts, ends)""",
        ),
    ]:
        opsets = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "com.microsoft": 1]>'
        yield onnx.parser.parse_model(
            f"{opsets} g ({ports}) => (y) {{ {nodes} }}"
        ).SerializeToString()


def onnx_models() -> Iterator[bytes]:
    """The operator cases of the onnx package, and some of converters."""
    yield from converted_models()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for at, case in enumerate(cases):
        model = case.model if at % 5 == 0 else with_constants(case, weights=at % 5 in (1, 3))
        if model is not None and model.ByteSize() <= MOST_BYTES:
            yield model.SerializeToString()


def configurations() -> Iterator[bytes]:
    """Each key on its own, and under each executor."""
    keys: dict[str, Any] = {
        "batches_per_step": 2,
        "batch_per_step": 2,
        "ipu_num": 3,
        "pipeline": {"^(conv|relu)$": [0, 0], "po+l": [0, 1], "^__all_unmatched__$": [1, 2]},
        "queue_capacity": 4,
        "queue_type": "LockFreeQueue",
        "threads": 2,
        "singleton": False,
        "debug": True,
        "save_model": True,
        "save_model_path": "saved.onnx",
        "load_onnx": True,
        "load_onnx_path": "saved.onnx",
        "version": "1.0",
        "amp": 0.5,
        "extensions": [],
    }
    for key, value in keys.items():
        yield json.dumps({key: value}).encode()
    for mode in ("sequence", "parallel", "pipeline", "pipeline_async"):
        yield json.dumps({"execution_mode": mode} | keys).encode()
    yield json.dumps(keys).encode("utf-16")
    for strategy in ("none", "sublinear", "dtr", "swap"):
        memory = {"strategy": strategy, "budget_bytes": 4000, "priorities": {"relu": -1}}
        yield json.dumps({"memory": memory}).encode()
    yield json.dumps({"memory": {"swap_dir": ".", "shared_arena": "a"}}).encode()
    hints = {"conv": {"kernel": "winograd", "core": 0}, "y": {"stage": 1, "after": ["pool"]}}
    build: dict[str, Any] = {
        "fusing": False,
        "optimize_data": False,
        "debug": True,
        "outputs": ["pool"],
        "tuning": {"mode": "use_cache", "cache_file": "cache"},
        "graph_dumps_dir": "dumps",
        "hints": hints,
    }
    for key, value in build.items():
        yield json.dumps({"build": {key: value}}).encode()


def constants() -> Iterator[bytes]:
    """Safetensors files."""
    for dtype, size in {"F32": 4, "BOOL": 1, "I64": 8, "BF16": 2, "F8_E4M3": 1}.items():
        tensor = {"dtype": dtype, "shape": [2, 8 // size], "data_offsets": [0, 16]}
        empty = {"dtype": dtype, "shape": [0, 3], "data_offsets": [16, 16]}
        header = json.dumps({"a": tensor, "b": empty, "__metadata__": {"k": "v"}}).encode()
        yield struct.pack("<Q", len(header)) + header + bytes(range(16))


def tvm_modules() -> Iterator[bytes]:
    """A graph with a weight, a copy, a view and a kernel that works in place; then its params."""

    def call(function: str, *inputs: int) -> dict[str, Any]:
        attrs = {"num_inputs": str(len(inputs)), "num_outputs": "1", "flatten_data": "0"}
        edges = [[node, 0, 0] for node in inputs]
        attrs["func_name"] = function
        return {"op": "tvm_op", "name": function, "inputs": edges, "attrs": attrs}

    nodes: list[Any] = [{"op": "null", "name": name, "inputs": []} for name in ("x", "w")]
    calls = [call("stand_in", 0, 1), call("__nop", 2), call("__copy", 3), call("stand_in", 4)]
    types = {"float32": (2, 32, 1), "int8x4": (0, 8, 4), "uint1": (1, 1, 1), "int64": (0, 64, 1)}
    for name, (code, bits, lanes) in types.items():
        graph = {
            "nodes": [*nodes, *calls],
            "arg_nodes": [0, 1],
            "heads": [[5, 0, 0], [3, 0, 0]],
            "node_row_ptr": list(range(7)),
            "attrs": {
                "dltype": ["list_str", [name] * 6],
                "shape": ["list_shape", [[2, 3], [3], [2, 3], [6], [6], [6]]],
                "storage_id": ["list_int", [0, 1, 2, 2, 3, 3]],
                "device_index": ["list_int", [1] * 6],
            },
        }
        size = 3 * -(-bits * lanes // 8)
        names = struct.pack("<4Q1sQ", 0xF7E58D4F05049CB7, 0, 1, 1, b"w", 1)
        tensor = struct.pack("<3QIBBH2Q", 0xDD5E40F096B4A13F, 0, 1, 1, code, bits, lanes, 3, size)
        yield json.dumps(graph).encode() + b"\0" + names + tensor + bytes(size)


def calls() -> Iterator[bytes]:
    """Each call once on a matrix and once on an image, mostly with plain parameters."""
    generator = random.Random(0)
    for call in range(256):
        for in_computation, shape in enumerate(([2, 2, 2], [4, 0, 1, 3, 3])):
            parameters = generator.choices([0, 1], [4, 1], k=12)
            operand = [0, *shape, 0] if in_computation else [0, *shape, 0, 1, 0]
            yield bytes([in_computation, *operand, call, *parameters])


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "onnx": onnx_models,
    "configuration": configurations,
    "calls": calls,
    "constants": constants,
    "tvm": tvm_modules,
}
# The inputs of these targets are what the library makes of some models.
MODELS: dict[str, Callable[[], Iterable[bytes]]] = {
    "executable": lambda: [
        small_model().SerializeToString(),
        custom_model(),
        *list(converted_models())[1::2],
        *list(onnx_models())[::2],
    ],
    "tuning": lambda: [small_model().SerializeToString()],
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    seeds = (SEEDS | MODELS)[folder.name]()
    for part in ("corpus", "models", "findings"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    onnx.save(small_model(), folder / "model.onnx")
    for number, seed in enumerate(seeds):
        part = "corpus" if folder.name in SEEDS else "models"
        (folder / part / f"seed-{number}").write_bytes(seed)
    if folder.name == "executable":
        for fixture in Path(__file__).parents[1].glob("tests/fixtures/*.odla"):
            shutil.copy(fixture, folder / "corpus")
