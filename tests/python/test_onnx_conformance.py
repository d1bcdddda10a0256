"""The operator cases of the onnx package: each gives its expected result, or a clear refusal.

The expected results come from ONNX's Python reference, so ONNX Runtime is asked as well.
"""

import re
import unittest
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import odla.backend
import onnx
import pytest
from abi import OdlaError
from client import Client
from onnx.backend.test import BackendTest
from onnx.backend.test.case.node import collect_testcases
from onnxruntime.capi import onnxruntime_pybind11_state as runtime
from reference import run_onnxruntime
from session import Array

# The element types from float to uint64, and bfloat16.
PORT_TYPES = {*range(1, 14), onnx.TensorProto.BFLOAT16}
REFUSED = ("image_decoder", "dequantizepacked", "include_pad_is_1_ceil_mode_is_True")
EPSILONS = {"float16": 2e-3, "bfloat16": 2**-6}
NOT_RUN = (
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.NotImplemented,
    runtime.RuntimeException,
    RuntimeError,
)
# Where ONNX Runtime departs from the reference, and from the framework that exports such nodes.
ONNXRUNTIME_IS_WRONG = {
    # It masks with the lowest finite number. PyTorch masks with minus infinity.
    "test_attention_4d_with_past_and_present_qk_matmul_bias_3d_mask_causal",
    "test_attention_4d_with_past_and_present_qk_matmul_bias_4d_mask_causal",
    # It pads as if there were no dilations. TensorFlow's SAME keeps the size.
    "test_averagepool_1d_dilations_same_upper",
    "test_averagepool_1d_dilations_same_lower",
}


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


def assert_agree(results: list[Array], wanted: list[Array], case: Any, atol: float) -> None:
    for found, expected in zip(results, wanted, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), case.name
        if expected.dtype.kind in "Oiub":
            np.testing.assert_array_equal(found, expected, case.name)
        else:
            bounds = max(case.rtol, EPSILONS.get(expected.dtype.name, 0)), max(case.atol, atol)
            pair = found.astype(float), expected.astype(float)
            np.testing.assert_allclose(*pair, *bounds, err_msg=case.name)


def check(compiled: Client, source: bytes, case: Any) -> bool:
    """Compares with the reference and with ONNX Runtime, and tells whether that ran the case."""
    inputs, outputs = map(arrays, case.data_sets[0])
    results = compiled.run_model(source, inputs)
    assert_agree(results, outputs, case, 1e-5)
    if case.name in ONNXRUNTIME_IS_WRONG:
        return False
    try:
        theirs = run_onnxruntime(source, inputs)
    except NOT_RUN:
        return False
    # Its Fourier transforms leave a larger error where the result is 0.
    assert_agree(results, theirs, case, 1e-3 if re.match("test_(dft|stft)", case.name) else 1e-5)
    return True


def test_every_case_is_right_or_refused(compiled: Client, cases: list[Any]) -> None:
    assert len(cases) > 1900
    compared = 0
    for case in cases:
        source = case.model.SerializeToString()
        if any(part in case.name for part in REFUSED):
            with pytest.raises(OdlaError, match="ODLA_UNSUPPORTED_OP"):
                compiled.load(source)
            continue
        compared += check(compiled, source, case)
    assert compared > 1600


def test_every_case_that_is_stored_is_valid_and_right(
    compiled: Client, cases: list[Any], tmp_path: Path
) -> None:
    stored = compared = 0
    for case in cases:
        try:
            compiled.load(case.model.SerializeToString())
            compiled.store(tmp_path / "m.onnx")
        except OdlaError as error:
            assert "ODLA_UNSUPPORTED_OP" in str(error), case.name
            continue
        source = (tmp_path / "m.onnx").read_bytes()
        onnx.checker.check_model(source)
        compared += check(compiled, source, case)
        stored += 1
    assert stored > 0.98 * len(cases)
    assert compared > 1800


def test_the_package_passes_under_the_strict_tolerances_of_onnx_backend():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = BackendTest(odla.backend).test_cases["OnnxBackendNodeModelTest"]
    names = [
        name for name in dir(cases) if re.fullmatch("test_(logsoftmax|sce|string).*_cpu", name)
    ]
    result = unittest.TestSuite(map(cases, names)).run(unittest.TestResult())
    assert (result.failures, result.errors, result.skipped) == ([], [], []) and len(names) > 100
