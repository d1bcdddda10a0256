"""Models of one node, in any domain."""

from contextlib import closing
from pathlib import Path
from typing import Any

import odla
import onnx
import pytest
from client import Client
from models import assert_all_close, check, parse, run_model
from onnx import helper, numpy_helper
from reference import run_onnxruntime
from session import Array


def node(
    name: str,
    *inputs: Any,
    given: tuple[int, ...] = (0,),
    results: int = 1,
    domain: str = "com.microsoft",
    **settings: Any,
) -> tuple[onnx.ModelProto, list[Array]]:
    """A model of one node, and those of its inputs that are `given`. The others are constants."""
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    model, outputs = parse("g () => () {}"), [f"y{at}" for at in range(results)]
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", settings.pop("ml_opset", 3)))
    model.opset_import[0].version = settings.pop("opset", 21)
    graph, arguments = model.graph, []
    for at, x in enumerate(inputs):
        if x is not None and at in given:
            element = helper.np_dtype_to_tensor_dtype(x.dtype)
            graph.input.append(helper.make_tensor_value_info(names[at], element, x.shape))
            arguments.append(x)
        elif x is not None:
            graph.initializer.append(numpy_helper.from_array(x) if hasattr(x, "dtype") else x)
            graph.initializer[-1].name = names[at]
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    graph.node.append(helper.make_node(name, names, outputs, domain=domain, **settings))
    return model, arguments


def agrees(name: str, *inputs: Any, **settings: Any) -> None:
    check(*node(name, *inputs, **settings))


def refused(message: str, model: onnx.ModelProto, inputs: list[Array]) -> None:
    with pytest.raises(odla.Error, match=message):
        run_model(model.SerializeToString(), inputs)


def check_stored(client: Client, folder: Path, model: onnx.ModelProto, inputs: list[Array]) -> None:
    """Compares the model's export and its stored executable with ONNX Runtime's run of it."""
    expected = run_onnxruntime(model.SerializeToString(), inputs)
    client.load(model.SerializeToString())
    client.store(folder / "exported")
    assert_all_close(run_onnxruntime((folder / "exported").read_bytes(), inputs), expected)
    with closing(client.session.compile()) as executable:
        executable.store(folder / "stored")
    client.load_executable(folder / "stored")
    assert_all_close(client.infer(inputs), expected)
