"""ResNet-50 gets one plan, whether it is built call by call or loaded from ONNX."""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
from abi import call
from client import Client, assert_close
from onnx import TensorProto, helper, numpy_helper
from reference import normal, run_onnxruntime, serialise, uniform
from session import Array

FIRST = "CHANNELS_FIRST"
# The layers are those of ResNet-50. Fewer channels and pixels keep an unoptimised build quick.
STEM, PIXELS, CLASSES = 16, 96, 100


class Network:
    """The same layers, as a list of ONNX nodes and a list of ODLA calls."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.calls: list[tuple[Any, ...]] = []
        self.weights: dict[str, Array] = {}
        x = self.relu(self.conv("image", 3, STEM, 7, 2))
        pool = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
        x = self.layer(
            ("MaxPool", x, FIRST, [3, 3], [2, 2], [1, 1], [1, 1]), "MaxPool", [x], **pool
        )
        channels = STEM
        for stage, blocks in enumerate([3, 4, 6, 3]):
            for block in range(blocks):
                x = self.block(x, channels, STEM << stage, 2 if stage > 0 and block == 0 else 1)
                channels = 4 * STEM << stage
        x = self.layer(
            ("AveragePool", x, FIRST, [PIXELS // 32] * 2, *[None] * 3, 0), "GlobalAveragePool", [x]
        )
        x = self.layer(("Reshape", x, [1, channels]), "Flatten", [x])
        w, b = self.weight(normal(CLASSES, channels) / channels), self.weight(normal(CLASSES))
        self.output = self.layer(("Gemm", x, False, w, True, 1, 1, b), "Gemm", [x, w, b], transB=1)

    def weight(self, array: Array) -> str:
        self.weights[name := f"weight{len(self.weights)}"] = array
        return name

    def layer(self, odla: tuple[Any, ...], operator: str, inputs: list[str], **given: Any) -> str:
        name = f"layer{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **given))
        self.calls.append((name, *odla))
        return name

    def relu(self, x: str) -> str:
        return self.layer(("Relu", x), "Relu", [x])

    def conv(self, x: str, inputs: int, outputs: int, side: int, stride: int = 1) -> str:
        """A convolution and its batch norm."""
        w = self.weight(normal(outputs, inputs, side, side) / (side * inputs**0.5))
        strides, pads = [stride] * 2, [side // 2] * 2
        odla: tuple[Any, ...] = ("Conv", x, FIRST, 1, w, "OIS", strides, [1, 1], pads, pads)
        x = self.layer(odla, "Conv", [x, w], strides=strides, pads=pads * 2)
        scale, variance = map(self.weight, uniform(0.8, 1.2, 2, outputs))
        offset, mean = map(self.weight, normal(2, outputs) / 10)
        odla = ("BatchNormalization", x, FIRST, mean, variance, 1e-5, scale, offset, 1, 0)
        return self.layer(odla, "BatchNormalization", [x, scale, offset, mean, variance])

    def block(self, x: str, inputs: int, width: int, stride: int) -> str:
        y = self.relu(self.conv(x, inputs, width, 1))
        y = self.conv(self.relu(self.conv(y, width, width, 3, stride)), width, 4 * width, 1)
        if inputs != 4 * width:
            x = self.conv(x, inputs, 4 * width, 1, stride)
        return self.relu(self.layer(("Add", y, x), "Add", [y, x]))

    def model(self) -> bytes:
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, PIXELS, PIXELS])
        scores = helper.make_tensor_value_info(self.output, TensorProto.FLOAT, [1, CLASSES])
        weights = [numpy_helper.from_array(array, name) for name, array in self.weights.items()]
        return serialise(helper.make_graph(self.nodes, "resnet50", [image], [scores], weights))

    def build(self, odla: Client, image: Array) -> Any:
        values = {"image": odla.argument(image)}
        values |= {name: odla.constant(array) for name, array in self.weights.items()}
        for name, operator, *arguments in self.calls:
            resolved = [values.get(a, a) if isinstance(a, str) else a for a in arguments]
            values[name] = getattr(odla, operator)(*resolved)
        return values[self.output]


@pytest.fixture
def plans() -> Iterator[list[str]]:
    """The listing of each plan that is made."""
    listings: list[str] = []
    text, number = ctypes.c_char_p, ctypes.c_int

    @ctypes.CFUNCTYPE(None, text, number, text, number, text)
    def logger(*record: Any) -> None:
        if record[-1].startswith(b"plan of"):
            listings.append(record[-1].decode())

    call("odla_SetLogger", logger)
    call("odla_SetLogLevel", "LOG_LEVEL_DEBUG")
    yield listings
    call("odla_SetLogLevel", "LOG_LEVEL_WARN")
    call("odla_SetLogger", None)


def test_resnet50(compiled: Client, plans: list[str]) -> None:
    network, image = Network(), normal(1, 3, PIXELS, PIXELS)
    [built] = compiled.run(network.build(compiled, image), bind=False)
    by_calls = plans.copy()
    plans.clear()
    [loaded] = compiled.run_model(network.model(), [image])

    assert by_calls == plans
    assert len(plans[-1].splitlines()) < 70, "the norms, sums and activations should be fused"
    np.testing.assert_array_equal(built, loaded)
    assert_close(built, run_onnxruntime(network.model(), [image])[0])
