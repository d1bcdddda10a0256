"""A use of each ONNX operator in its usual types, for images of any side and number of channels."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper, parser
from session import Array

RANDOM = np.random.default_rng(0)


@dataclass
class Case:
    """One node. Inputs that are not `given` are constants, and None is one that is left out."""

    operator: str
    inputs: list[Any]
    attributes: dict[str, Any] = field(default_factory=dict)
    given: tuple[int, ...] = (0,)
    results: int = 1
    note: str = ""
    opset: int = 23
    domain: str = ""
    # For an operator whose operands cannot be ports: nodes from x0.. to y0.., in ONNX's text form.
    nodes: str = ""


def normal(*shape: int) -> Array:
    return RANDOM.standard_normal(shape, np.float32)


def below(limit: int, *shape: int, dtype: Any = np.int64) -> Array:
    return RANDOM.integers(0, limit, shape).astype(dtype)


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def floats(*values: float) -> Array:
    return np.array(values, np.float32)


def elementwise(c: int, s: int) -> Iterator[Case]:
    x, y, whole = normal(1, c, s, s), normal(1, c, s, s), below(99, 1, c, s, s, dtype="i") + 1
    plain = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity
        IsInf IsNaN LeakyRelu Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh
        Softplus Softsign Tan Tanh ThresholdedRelu Dropout Swish"""
    yield from (Case(name, [x], opset=24 if name == "Swish" else 21) for name in plain.split())
    yield from (Case(name, [np.tanh(x) * 0.99]) for name in ["Acos", "Asin", "Atanh"])
    yield from (Case(name, [abs(x) + 1]) for name in ["Acosh", "Log", "Sqrt"])
    both = "Add Sub Mul Div Max Min Sum Equal Less LessOrEqual Greater GreaterOrEqual"
    for name in both.split():
        yield Case(name, [x, y], given=(0, 1))
        if name != "Sum":
            yield Case(name, [whole.astype(np.int64)] * 2, given=(0, 1), note="int64")
    yield Case("Add", [x, normal(c, 1, 1)], note="channels")
    yield Case("Add", [x.astype(np.float16)] * 2, given=(0, 1), note="float16")
    yield from (Case(name, [abs(x), y], given=(0, 1)) for name in ["Pow", "Mean"])
    yield Case("PRelu", [x, normal(c, 1, 1)])
    yield Case("Clip", [x, np.float32(0), np.float32(6)])
    yield Case("Mod", [whole, np.int32(7)])
    yield Case("Mod", [x, np.float32(0.3)], {"fmod": 1}, note="float")
    yield from (Case(f"Bitwise{name}", [whole] * 2, given=(0, 1)) for name in ["And", "Or", "Xor"])
    yield Case("BitwiseNot", [whole])
    yield Case("BitShift", [whole.astype(np.uint8), np.uint8(2)], {"direction": "RIGHT"})
    yield from (Case(name, [x > 0, y > 0], given=(0, 1)) for name in ["And", "Or", "Xor"])
    yield Case("Not", [x > 0])
    yield Case("Where", [x > 0, x, y], given=(0, 1, 2))
    for source, to in [(x, "INT64"), (x, "FLOAT16"), (x, "BOOL"), (whole.astype("B"), "FLOAT")]:
        yield Case("Cast", [source], {"to": getattr(TensorProto, to)}, note=to.lower())
    yield Case("CastLike", [whole, x])
    yield Case("BitCast", [x], {"to": TensorProto.INT32}, opset=26)


def reductions(c: int, s: int) -> Iterator[Case]:
    x, rows = normal(1, c, s, s), normal(c * s // 8, 8 * s)
    for name in [
        "L1",
        "L2",
        "LogSum",
        "LogSumExp",
        "Max",
        "Mean",
        "Min",
        "Prod",
        "Sum",
        "SumSquare",
    ]:
        for axis in 1, -1:
            yield Case(f"Reduce{name}", [abs(x) + 0.5, ints(axis)], note=f"axis {axis}")
    for name in ["ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax", "LpNormalization"]:
        yield from (Case(name, [x], {"axis": axis}, note=f"axis {axis}") for axis in (1, -1))
    yield Case("ArgMax", [x], {"axis": -1, "select_last_index": 1}, note="last")
    yield from (Case(f"Global{name}Pool", [x], opset=21) for name in ["Average", "Max", "Lp"])
    yield Case("CumSum", [rows, np.int64(1)])
    yield Case("CumProd", [np.tanh(rows), np.int64(1)], opset=26)
    yield Case("TopK", [rows, ints(10)], results=2)
    yield Case("TopK", [x.ravel(), ints(x.size // 8)], results=2, note="an eighth")
    yield Case("Unique", [below(1000, x.size)], results=4)
    yield Case("NonZero", [x > 1])
    yield Case("Compress", [rows, rows[:, 0] > 0], {"axis": 0}, given=(0, 1))
    yield Case("Compress", [x.ravel(), x.ravel() > 0], given=(0, 1), note="flat")
    yield Case("Det", [normal(c * s, 4, 4)])


def moves(c: int, s: int) -> Iterator[Case]:
    x, rows = normal(1, c, s, s), normal(c * s, s)
    yield from (Case(name, [x]) for name in ["Flatten", "Shape", "Size", "Squeeze"])
    yield Case("Reshape", [x, ints(c, -1)])
    yield Case("Unsqueeze", [x, ints(0)])
    for order in [0, 2, 3, 1], [0, 2, 1, 3]:
        yield Case("Transpose", [x], {"perm": order}, note=str(order))
    yield from (Case("Concat", [x, x], {"axis": a}, (0, 1), note=f"axis {a}") for a in (1, 3))
    yield Case("Split", [x], {"axis": 1, "num_outputs": 2}, results=2)
    yield Case("Slice", [x, ints(1, 1), ints(s, s), ints(2, 3), ints(1, 2)])
    yield Case("Expand", [x[:, :1], ints(1, c, s, s)])
    yield Case("Tile", [x[:, :, :, : s // 4], ints(1, 1, 1, 4)])
    for mode in "constant", "reflect", "edge", "wrap":
        yield Case("Pad", [x, ints(0, 0, 2, 2, 0, 0, 2, 2)], {"mode": mode}, note=mode)
    yield Case("CenterCropPad", [x, ints(1, c, s + 2, s - 2)])
    yield from (Case(name, [x], {"blocksize": 2}) for name in ["DepthToSpace", "SpaceToDepth"])
    yield Case("Trilu", [x])
    yield Case("ReverseSequence", [x[0], below(c, s) + 1], given=(0, 1))
    picks, places = below(c * s, c * s // 2), below(s, c * s, s)
    yield Case("Gather", [rows, picks], given=(0, 1))
    yield Case("Gather", [rows, below(s, s)], {"axis": 1}, (0, 1), note="columns")
    yield Case("GatherElements", [rows, places], {"axis": 1}, (0, 1))
    yield Case("GatherND", [rows, picks[:, None]], given=(0, 1))
    adding = {"reduction": "add"}
    yield Case("ScatterElements", [rows, places, rows], {"axis": 1} | adding, (0, 1, 2))
    yield Case("ScatterND", [rows, picks[:, None], rows[: len(picks)]], adding, (0, 1, 2))
    yield Case("Scatter", [rows, places, rows], {"axis": 1}, (0, 1, 2), opset=9)
    yield Case("TensorScatter", [x, x[:, :, :1], ints(3)], given=(0, 1, 2), opset=24)
    yield Case("OneHot", [places[:, 0], np.int64(s), floats(0, 1)])
    yield Case("EyeLike", [rows], opset=21)
    yield Case("Constant", [], {"value": numpy_helper.from_array(x)})
    one = numpy_helper.from_array(floats(1))
    yield Case("ConstantOfShape", [ints(c, s, s)], {"value": one})
    yield Case("Range", [np.int64(0), np.int64(x.size), np.int64(1)], given=(0, 1, 2))


def images(c: int, s: int) -> Iterator[Case]:
    x, window = normal(1, c, s, s), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    yield Case("Conv", [x, normal(c, c, 3, 3), normal(c)], {"pads": [1] * 4})
    yield Case("Conv", [x, normal(c, 1, 3, 3)], {"group": c}, note="depthwise")
    yield Case("Conv", [x.reshape(1, c, -1), normal(c, c, 5)], note="1-D")
    yield Case("Conv", [x.reshape(1, c // 4, 4, s, s), normal(c, c // 4, 3, 3, 3)], note="3-D")
    yield Case("ConvTranspose", [x, normal(c, c // 2, 2, 2)], {"strides": [2, 2]})
    yield Case(
        "DeformConv", [x[:, :8], normal(8, 8, 3, 3), normal(1, 18, s - 2, s - 2)], given=(0, 2)
    )
    yield from (Case(f"{kind}Pool", [x], window) for kind in ["Max", "Average", "Lp"])
    yield Case("MaxPool", [x], window, results=2, note="indices")
    half = x[:, :, ::2, ::2]
    corners = np.arange(x.size).reshape(x.shape)[:, :, ::2, ::2]
    yield Case("MaxUnpool", [half, corners], {"kernel_shape": [2, 2], "strides": [2, 2]}, (0, 1))
    for mode in "nearest", "linear", "cubic":
        yield Case("Resize", [half, None, floats(1, 1, 2, 2)], {"mode": mode}, note=mode)
    yield Case("Upsample", [half, floats(1, 1, 2, 2)], opset=9)
    for channels in 3, c:
        grid = np.tanh(normal(1, s, s, 2))
        yield Case("GridSample", [x[:, :channels], grid], given=(0, 1), note=f"{channels} channels")
    yield Case("AffineGrid", [normal(4, 2, 3), ints(4, c, s, s)])
    starts = abs(normal(s, 2)) * s / 6
    regions = np.concatenate([starts, starts + s / 4], 1)
    bins = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    yield Case("RoiAlign", [x, regions, below(1, s)], bins, (0, 1, 2), opset=21)
    numbered = np.pad(regions, [(0, 0), (1, 0)])
    yield Case("MaxRoiPool", [x, numbered], {"pooled_shape": [7, 7]}, (0, 1), opset=21)
    starts = abs(normal(1, c * s, 2)) * 200
    boxes, scores = np.concatenate([starts, starts + 60], 2), normal(1, c // 4, c * s)
    yield Case(
        "NonMaxSuppression", [boxes, scores, ints(100), floats(0.5), floats(1.5)], given=(0, 1)
    )
    yield Case("Col2Im", [normal(1, c // 4 * 9, (s - 2) ** 2), ints(s, s), ints(3, 3)])
    yield Case("BatchNormalization", [x, *abs(normal(4, c))])
    yield Case("InstanceNormalization", [x, *normal(2, c)])
    yield Case("GroupNormalization", [x, *normal(2, c)], {"num_groups": 4})
    yield Case("LRN", [x], {"size": 5})
    yield Case("MeanVarianceNormalization", [x])


def layers(c: int, s: int) -> Iterator[Case]:
    width = 8 * c
    x, w, heads = normal(s, width), normal(width, width) / c, normal(1, c // 8, s, 64)
    yield Case("MatMul", [x, w])
    yield Case("MatMul", [heads, heads.swapaxes(2, 3)], given=(0, 1), note="batched")
    yield Case("MatMul", [x.astype(float), w.astype(float)], note="float64")
    yield Case("Gemm", [x, w, w[0]], {"transB": 1})
    yield Case("Einsum", [heads, heads], {"equation": "bhqd,bhkd->bhqk"}, (0, 1))
    yield from (Case(f"{kind}Normalization", [x, w[0]]) for kind in ["Layer", "RMS"])
    yield Case("Attention", [heads] * 3, {"is_causal": 1}, (0, 1, 2))
    yield Case("RotaryEmbedding", [heads, *normal(2, s, 32), below(s, 1, s)], given=(0, 3))
    for name, gates in ("RNN", 1), ("GRU", 3), ("LSTM", 4):
        weights = normal(2, 1, gates * 2 * c, 2 * c) / c
        yield Case(name, [normal(s, 1, 2 * c), *weights], {"hidden_size": 2 * c})
    targets = below(width, s)
    yield Case("SoftmaxCrossEntropyLoss", [x, targets], given=(0, 1))
    yield Case("NegativeLogLikelihoodLoss", [x, targets], given=(0, 1))
    scale, zero, image = np.float32(0.02), np.uint8(128), below(256, 1, c, s, s, dtype="B")
    grid, centred = [scale, zero], [scale, np.int8(0)]
    rows, matrix = below(256, s, width, dtype="B"), below(60, width, width, dtype="b")
    taps = below(60, c, c, 3, 3, dtype="b")
    yield Case("QuantizeLinear", [normal(c, s, s), *grid])
    yield Case("DequantizeLinear", [image, *grid])
    yield Case("DynamicQuantizeLinear", [normal(c, s, s)], results=3)
    yield Case("MatMulInteger", [rows, matrix, zero])
    yield Case("QLinearMatMul", [rows, *grid, matrix, *centred, *grid])
    yield Case("ConvInteger", [image, taps.view("B"), zero])
    yield Case("QLinearConv", [image, *grid, taps, *centred, *grid])


def others(c: int, s: int) -> Iterator[Case]:
    x, words = normal(c, s, s), below(c * s, c * s).astype(str).astype(object)
    yield Case("DFT", [normal(c, 4 * s, 1)], {"onesided": 1})
    yield Case("STFT", [normal(1, 10 * c * s, 1), np.int64(160), normal(400)])
    yield from (
        Case(f"{name}Window", [np.int64(4 * s)]) for name in ["Blackman", "Hamming", "Hann"]
    )
    yield Case("MelWeightMatrix", [*ints(c, 4 * s, 16000), *floats(0, 7000)])
    for name in "Normal", "Uniform":
        yield Case(f"Random{name}", [], {"shape": x.shape}, opset=21)
        yield Case(f"Random{name}Like", [x], opset=21)
    yield Case("Bernoulli", [abs(np.tanh(x))], opset=21)
    yield Case("Multinomial", [x[0]], {"sample_size": 4}, opset=21)
    yield Case("StringConcat", [words, words], given=(0, 1))
    yield Case("StringSplit", [words], {"delimiter": "1"}, results=2)
    yield Case("StringNormalizer", [words], {"case_change_action": "UPPER", "locale": "C"})
    yield Case("RegexFullMatch", [words], {"pattern": "[0-4]+9"})
    counting = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "mode": "TF"}
    counting |= {"ngram_counts": [0], "ngram_indexes": range(s), "pool_int64s": range(s)}
    yield Case("TfIdfVectorizer", [below(2 * s, c, s)], counting)
    step = "b (float[n] a, float[n] e) => (float[n] y, float[n] z) { y = Add(a, e) z = Tanh(y) }"
    scanning = {"num_scan_inputs": 1, "body": parser.parse_graph(step)}
    yield Case("Scan", [x[0, 0], x[0]], scanning, (0, 1), 2)
    step = """b (int64 i, bool go, float[m, n] a) => (bool on, float[m, n] y) {
        on = Identity(go) y = Tanh(a) }"""
    yield Case("Loop", [np.int64(s), np.True_, x[:, 0]], {"body": parser.parse_graph(step)}, (0, 2))
    branch = parser.parse_graph("b () => (float[1] y) { y = Constant<value_floats = [1.0]>() }")
    yield Case("If", [np.True_], {"then_branch": branch, "else_branch": branch})


def containers(c: int, s: int) -> Iterator[Case]:
    inputs = [*normal(2, c, s, s), np.int64(1)]
    pair, joined = "p = SequenceConstruct(x0, x1)", "y0 = ConcatFromSequence<axis = 0>(q)"
    body = "b (float[c, h, w] e) => (float[c, h, w] t) { t = Tanh(e) }"
    for name, nodes in {
        "SequenceConstruct": f"{pair} y0 = ConcatFromSequence<axis = 0, new_axis = 1>(p)",
        "ConcatFromSequence": f"{pair} y0 = ConcatFromSequence<axis = 1>(p)",
        "SequenceAt": f"{pair} y0 = SequenceAt(p, x2)",
        "SequenceLength": f"{pair} y0 = SequenceLength(p)",
        "SequenceInsert": f"{pair} q = SequenceInsert(p, x0, x2) {joined}",
        "SequenceErase": f"{pair} q = SequenceErase(p, x2) {joined}",
        "SequenceEmpty": f"p = SequenceEmpty() q = SequenceInsert(p, x0) {joined}",
        "SequenceMap": f"{pair} q = SequenceMap<body = {body}>(p) {joined}",
        "SplitToSequence": f"q = SplitToSequence<axis = 1>(x0) {joined}",
        "Optional": "p = Optional(x0) y0 = OptionalGetElement(p)",
        "OptionalGetElement": "y0 = OptionalGetElement(x0)",
        "OptionalHasElement": "p = Optional(x0) y0 = OptionalHasElement(p)",
    }.items():
        yield Case(name, inputs, given=(0, 1), nodes=nodes)


def trees(prefix: str, count: int, features: int, targets: int) -> dict[str, Any]:
    """Whole trees of 32 leaves."""
    tree, at = np.divmod(np.arange(63 * count), 63)
    leaf = at >= 31
    return {
        "nodes_treeids": tree,
        "nodes_nodeids": at,
        "nodes_featureids": below(features, len(at)),
        "nodes_modes": np.where(leaf, "LEAF", "BRANCH_LEQ").tolist(),
        "nodes_values": normal(len(at)),
        "nodes_truenodeids": np.where(leaf, 0, 2 * at + 1),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * at + 2),
        f"{prefix}_treeids": tree[leaf],
        f"{prefix}_nodeids": at[leaf],
        f"{prefix}_ids": tree[leaf] % targets,
        f"{prefix}_weights": normal(32 * count),
    }


def newer_trees(count: int, features: int) -> dict[str, Any]:
    """The same, for TreeEnsemble, which numbers branches and leaves apart."""
    tree, at = np.divmod(np.arange(31 * count), 31)
    settings = {
        "n_targets": 1,
        "tree_roots": 31 * np.arange(count),
        "nodes_featureids": below(features, len(at)),
        "nodes_modes": numpy_helper.from_array(np.zeros(len(at), np.uint8)),
        "nodes_splits": numpy_helper.from_array(normal(len(at))),
        "leaf_targetids": np.zeros(32 * count, int),
        "leaf_weights": numpy_helper.from_array(normal(32 * count)),
    }
    for side, child in ("true", 2 * at + 1), ("false", 2 * at + 2):
        ids = np.where(child >= 31, 32 * tree + child - 31, 31 * tree + child)
        settings |= {f"nodes_{side}nodeids": ids, f"nodes_{side}leafs": (child >= 31).astype(int)}
    return settings


def tabular(c: int, s: int) -> Iterator[Case]:
    def case(operator: str, *inputs: Array, note: str = "", **attributes: Any) -> Case:
        results = 2 if operator.endswith("Classifier") else 1
        return Case(operator, [*inputs], attributes, (0,), results, note, domain="ai.onnx.ml")

    x, numbers, keys = normal(s * s // 8, c), below(2 * s, c * s), range(s)
    words, names = numbers.astype(str).astype(object), [str(key) for key in keys]
    yield case("Scaler", x, offset=normal(c), scale=normal(c))
    yield case("Binarizer", x, threshold=0.5)
    yield from (case("Normalizer", x, norm=norm, note=norm) for norm in ["L1", "L2"])
    holed = np.where(x > 1, np.nan, x)
    yield case("Imputer", holed, imputed_value_floats=normal(c), replaced_value_float=np.nan)
    yield case("ArrayFeatureExtractor", x, below(c, c // 2))
    yield replace(case("FeatureVectorizer", x, x, inputdimensions=[c, c]), given=(0, 1))
    yield case("CategoryMapper", words, cats_strings=names, cats_int64s=keys)
    yield case("CategoryMapper", numbers, cats_strings=names, cats_int64s=keys, note="to strings")
    yield case("LabelEncoder", words, keys_strings=names, values_int64s=keys, note="strings")
    yield case("LabelEncoder", numbers, keys_int64s=keys, values_floats=normal(s), note="int64")
    table: dict[str, Any] = {"keys_floats": normal(s), "values_int64s": keys}
    yield case("LabelEncoder", table["keys_floats"][numbers % s], note="float", **table)
    yield case("OneHotEncoder", numbers, cats_int64s=keys)
    yield case("ZipMap", x[:s], classlabels_int64s=range(c))
    yield case("ZipMap", x[:s], classlabels_strings=list(map(str, range(c))), note="strings")
    linear: dict[str, Any] = {"coefficients": normal(4 * c), "intercepts": normal(4)}
    yield case("LinearRegressor", x, targets=4, **linear)
    yield case("LinearClassifier", x, classlabels_ints=range(4), post_transform="SOFTMAX", **linear)
    svm: dict[str, Any] = {"kernel_type": "RBF", "kernel_params": [1 / c, 0.0, 3.0]}
    svm |= {"support_vectors": normal(3 * s * c)}
    yield case("SVMRegressor", x, n_supports=3 * s, coefficients=normal(3 * s), rho=[0.1], **svm)
    svm |= {"vectors_per_class": [s] * 3, "coefficients": normal(6 * s), "rho": normal(3)}
    yield case("SVMClassifier", x, classlabels_ints=range(3), **svm)
    yield case("TreeEnsembleRegressor", x, n_targets=1, **trees("target", s, c, 1))
    yield case("TreeEnsembleClassifier", x, classlabels_int64s=range(3), **trees("class", s, c, 3))
    yield case("TreeEnsemble", x, **newer_trees(s, c))


FAMILIES = [elementwise, reductions, moves, images, layers, others, containers, tabular]
# The channels and the side of an image.
SIZES = {"small": (8, 16), "large": (64, 128)}
