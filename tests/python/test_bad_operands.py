"""A bad call gives a status and a message that names its cause."""

from typing import Any

import numpy as np
import pytest
from abi import OdlaError
from client import Client
from reference import ints, normal

ROW, MATRIX, IMAGE, KERNEL = normal(3), normal(2, 3), normal(1, 4, 5, 5), normal(2, 4, 3, 3)
FIRST, HUGE = "CHANNELS_FIRST", 2**31 - 1
RNN = (normal(2, 1, 3), "RNN_LDGOI", None, normal(1, 2, 3), normal(1, 2, 2), None)
HALVING, PROJECTIONS = ([2, 2], [2, 2], None, None), (normal(3, 3), None) * 3

# The status without ODLA_, a part of the message, the operator and its arguments.
CASES: list[tuple[Any, ...]] = [
    ("INVALID_PARAM", "do not broadcast", "Add", MATRIX, normal(2)),
    ("INVALID_PARAM", "one element type", "Add", ROW, ints(1)),
    ("INVALID_PARAM", "NULL", "Add", ROW, None),
    ("INVALID_PARAM", "by zero", "Div", ints(1, 2), ints(1, 0)),
    ("INVALID_PARAM", "by zero", "Mod", ints(1, 2), ints(1, 0), 0),
    ("UNSUPPORTED_DATATYPE", "found string", "Exp", np.array(["a"], object)),
    ("UNSUPPORTED_DATATYPE", "found int64", "Softmax", ints(1), 0),
    ("UNSUPPORTED_DATATYPE", "found float32", "Shift", ROW, ROW, True),
    ("INVALID_PARAM", "not a number", "Cast", np.array(["a"], object), "FLOAT32"),
    ("INVALID_PARAM", "99", "Cast", ROW, 99),
    ("INVALID_PARAM", "axis 2 is out of range", "Softmax", MATRIX, 2),
    ("INVALID_PARAM", "one axis twice", "ReduceSum", MATRIX, 2, [1, 1], False),
    ("INVALID_PARAM", "found NULL", "ReduceSum", MATRIX, 1, None, False),
    ("INVALID_PARAM", "output_dims", "ReduceSum", MATRIX, 1, [0], False, [2]),
    ("INVALID_PARAM", "int8 cannot hold", "ArgMax", normal(200), 0, 0, 0, ("INT8", None)),
    ("INVALID_PARAM", "k is 4", "TopK", ROW, 4, 1, 1, 0, ("FLOAT32", None), ("INT64", None)),
    ("INVALID_PARAM", "axis 5", "CumSum", ROW, ints(5), 0, 0),
    ("INVALID_PARAM", "one element", "CumSum", ROW, ints(), 0, 0),
    ("INVALID_PARAM", "inner sizes", "Gemm", MATRIX, 0, MATRIX, 0, 1, 1),
    ("INVALID_PARAM", "takes 2 operands", "Einsum", [ROW], "i,i"),
    ("INVALID_PARAM", "does not label", "Einsum", [ROW], "ij"),
    ("INVALID_PARAM", "must be distinct", "Einsum", [ROW], "i->ii"),
    ("INVALID_PARAM", "square", "Det", MATRIX),
    ("INVALID_PARAM", "singular", "Inverse", np.ones((2, 2), np.float32)),
    ("INVALID_PARAM", "0 groups", "Conv", IMAGE, FIRST, 0, KERNEL, "OIS"),
    ("INVALID_PARAM", "input channels", "Conv", IMAGE, FIRST, 1, KERNEL, "IOS"),
    ("INVALID_PARAM", "strides", "Conv", IMAGE, FIRST, 1, KERNEL, "OIS", [0, 1]),
    ("INVALID_PARAM", "found ODLA_OIS", "Conv", IMAGE, "OIS", 1, KERNEL, "OIS"),
    ("INVALID_PARAM", "the bias", "Conv", IMAGE, FIRST, 1, KERNEL, "OIS", *[None] * 4, ROW),
    ("INVALID_PARAM", "does not fit", "MaxPool", IMAGE, FIRST, [6, 6]),
    ("INVALID_PARAM", "output_dims", "MaxPool", IMAGE, FIRST, *HALVING, [1, 4, 4, 4]),
    ("INVALID_PARAM", "do not broadcast", "PRelu", IMAGE, ROW),
    ("INVALID_PARAM", "heads of 64", "MultiHeadAttention", normal(1, 2, 3), None, *PROJECTIONS),
    ("INVALID_PARAM", "without a mask", "MultiHeadAttention", MATRIX, None, *PROJECTIONS),
    ("INVALID_PARAM", "3 groups", "GroupNormalization", IMAGE, FIRST, 3, 0, None, None, 1, 0),
    ("INVALID_PARAM", "positive", "LRN", IMAGE, FIRST, 0, 1, 1, 1),
    ("INVALID_PARAM", "the weights", "RNN", *RNN, None, None, 3, 0, 0),
    ("INVALID_PARAM", "length of 9", "RNN", *RNN, ints(9), None, 2, 0, 0),
    ("INVALID_PARAM", "cannot reshape", "Reshape", MATRIX, [4, -1]),
    ("INVALID_PARAM", "cannot reshape", "ReshapeDynamic", MATRIX, ints(7)),
    ("INVALID_PARAM", "not an order", "Transpose", MATRIX, [0, 0]),
    ("INVALID_PARAM", "cannot be 0", "Slice", ROW, [0], [1], [0]),
    ("INVALID_PARAM", "65", "Split", ROW, ints(0), 65),
    ("INVALID_PARAM", "index 3 is out of range", "Gather", ROW, ints(3), 0),
    ("INVALID_PARAM", "index -4 is out of range", "GatherElements", ROW, ints(-4), 0),
    ("INVALID_PARAM", "index 2 is out of range", "GatherND", MATRIX, ints(2, 0), 0),
    ("INVALID_PARAM", "not negative", "TileDynamic", ROW, ints(-2)),
    ("MEM_ERROR", "too large", "Tile", MATRIX, [HUGE, HUGE]),
    ("MEM_ERROR", "too large", "Broadcast", ROW, [2**40, 2**40, 3]),
    ("MEM_ERROR", "too large", "Resize", MATRIX, "LINEAR", "HALF_PIXEL", 3, [2**40, 2**40]),
    ("INVALID_PARAM", "both or neither", "ResizeDynamic", ROW, None, None, 0, 0),
    ("INVALID_PARAM", "positive and finite", "ResizeDynamic", ROW, np.float32(np.nan), None, 0, 0),
    ("INVALID_PARAM", "image 7 of 1", "ROIMaxPool", IMAGE, FIRST, np.full((1, 5), 7.0), 1, 1, 1),
    ("INVALID_PARAM", "samples", "ROIAlign", IMAGE, FIRST, normal(1, 4), HUGE, 1, [1, 4, 1, 1]),
    ("INVALID_PARAM", "odla_BeginIf", "EndIf"),
    ("INVALID_PARAM", "odla_BeginLoop", "CreateLoopVariable", ROW),
    ("UNSUPPORTED_OP", "HgaiQuant", "CustomOp", [ROW], "HgaiQuant", "", ["y"]),
]


@pytest.mark.parametrize("mode", ["weights", "arguments"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[2]}: {case[1]}")
def test_refusal(compiled: Client, mode: str, case: tuple[Any, ...]) -> None:
    status, message, operator, *arguments = case
    compiled.mode = mode
    try:
        results = getattr(compiled, operator)(*arguments)
    except OdlaError:
        # A client checks nothing while it builds, and meets the error when it runs.
        results = []
    with pytest.raises(OdlaError, match=f"ODLA_{status}: .*{message}"):
        compiled.run(results, bind=False)
