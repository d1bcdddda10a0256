"""The operator cases of the onnx package: each gives its expected result, or a clear refusal."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from abi import OdlaError
from client import Array, Client
from onnx.backend.test.case.node import collect_testcases

# The element types from float to uint64, and bfloat16.
PORT_TYPES = {*range(1, 14), onnx.TensorProto.BFLOAT16}
REFUSED = ("image_decoder", "dequantizepacked", "include_pad_is_1_ceil_mode_is_True")
EPSILONS = {"float16": 2e-3, "bfloat16": 2**-6}


def is_comparable(case: Any) -> bool:
    graph = case.model.graph
    carried = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    random = "bernoulli" in case.name or (
        "training_dropout" in case.name and "zero" not in case.name
    )
    return carried <= PORT_TYPES and not random and not any(node.domain for node in graph.node)


def arrays(values: list[Any]) -> list[Array]:
    protos = onnx.TensorProto
    plain = [
        onnx.numpy_helper.to_array(v) if isinstance(v, protos) else np.asarray(v) for v in values
    ]
    return [array.astype(object) if array.dtype.kind == "U" else array for array in plain]


@pytest.fixture(scope="module")
def cases() -> list[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases(None) if is_comparable(case)]


def check(compiled: Client, source: bytes, case: Any) -> None:
    inputs, outputs = map(arrays, case.data_sets[0])
    for found, expected in zip(compiled.run_model(source, inputs), outputs, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), case.name
        if expected.dtype.kind in "Oiub":
            np.testing.assert_array_equal(found, expected, case.name)
        else:
            bounds = max(case.rtol, EPSILONS.get(expected.dtype.name, 0)), max(case.atol, 1e-5)
            pair = found.astype(float), expected.astype(float)
            np.testing.assert_allclose(*pair, *bounds, err_msg=case.name)


def test_every_case_is_right_or_refused(compiled: Client, cases: list[Any]) -> None:
    assert len(cases) > 1900
    for case in cases:
        source = case.model.SerializeToString()
        if any(part in case.name for part in REFUSED):
            with pytest.raises(OdlaError, match="ODLA_UNSUPPORTED_OP"):
                compiled.load(source)
            continue
        check(compiled, source, case)


def test_every_case_that_is_stored_is_valid_and_right(
    compiled: Client, cases: list[Any], tmp_path: Path
) -> None:
    stored = 0
    for case in cases:
        try:
            compiled.load(case.model.SerializeToString())
            compiled.store(tmp_path / "m.onnx")
        except OdlaError as error:
            assert "ODLA_UNSUPPORTED_OP" in str(error), case.name
            continue
        source = (tmp_path / "m.onnx").read_bytes()
        onnx.checker.check_model(source)
        check(compiled, source, case)
        stored += 1
    assert stored > 0.98 * len(cases)
