"""The domain ai.onnx.ml, against ONNX Runtime."""

import ctypes
import json
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from abi import call, get
from client import Client
from models import assert_all_close, check, parse, run_model
from nodes import check_stored, node, refused
from onnx import helper, numpy_helper
from programs import odla
from reference import ints, normal, run_onnxruntime, uniform
from session import Array, Session

MODES = [f"BRANCH_{mode}" for mode in ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]]
LABELS = {"classlabels_strings": ["cat", "dog", "émeu"]}


def ml(name: str, *inputs: Array, **settings: Any) -> tuple[onnx.ModelProto, list[Array]]:
    results = 2 if name.endswith("Classifier") else 1
    return node(name, *inputs, domain="ai.onnx.ml", results=results, **settings)


def floats(*shape: int) -> list[float]:
    return [float(x) for x in normal(*shape).flat]


def awkward_rows(count: int) -> Array:
    """Features that often equal a threshold, or are not finite."""
    choices = np.array([-np.inf, -1, -0.0, 0.5, 1, 2, np.inf, np.nan], np.float32)
    return choices[uniform(0, 8, count, 5, dtype=int)]


def trees(prefix: str, targets: int, per_leaf: int = 1, count: int = 11) -> dict[str, Any]:
    """Trees of depth 3, with every kind of test."""
    tree, at = np.divmod(np.arange(15 * count), 15)
    leaf, draw = at >= 7, lambda limit: uniform(0, limit, len(at), dtype=int)
    lists = {
        "nodes_treeids": tree,
        "nodes_nodeids": at,
        "nodes_featureids": draw(5),
        "nodes_modes": np.where(leaf, "LEAF", np.array(MODES)[draw(6)]),
        "nodes_values": np.array([-np.inf, -1, 0, 0.5, 1, np.inf])[draw(6)],
        "nodes_truenodeids": np.where(leaf, 0, 2 * at + 1),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * at + 2),
        "nodes_missing_value_tracks_true": draw(2),
        f"{prefix}_treeids": tree[leaf].repeat(per_leaf),
        f"{prefix}_nodeids": at[leaf].repeat(per_leaf),
        f"{prefix}_ids": ((tree[leaf, None] + np.arange(per_leaf)) % targets).ravel(),
        f"{prefix}_weights": normal(8 * count * per_leaf),
    }
    return {name: values.tolist() for name, values in lists.items()}


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("targets", "per_leaf"), [(1, 1), (4, 1), (3, 3), (12, 2), (7, 7)])
def test_regression_trees(aggregate: str, targets: int, per_leaf: int) -> None:
    settings = trees("target", targets, per_leaf) | {"base_values": floats(targets)}
    settings |= {"n_targets": targets, "aggregate_function": aggregate}
    for rows in 1, 300:
        check(*ml("TreeEnsembleRegressor", awkward_rows(rows), **settings))


def grown(count: int, leaves: int) -> dict[str, Any]:
    """Trees that split one leaf after another, as LightGBM's do, and score three targets in turn."""
    size, splits = 2 * leaves - 1, np.arange(leaves - 1)
    tree, at = np.divmod(np.arange(size * count), size)
    children = np.zeros((count, size), int)
    for own in children:
        ends = [0]
        for split, share in zip(splits, uniform(0, 1, len(splits))):
            own[ends.pop(int(share**0.3 * split))] = 2 * split + 1
            ends += [2 * split + 1, 2 * split + 2]
    child, draw = children.ravel(), lambda limit: uniform(0, limit, len(at), dtype=int)
    leaf = child == 0
    lists = {
        "nodes_treeids": tree,
        "nodes_nodeids": at,
        "nodes_featureids": draw(5),
        "nodes_modes": np.where(leaf, "LEAF", np.array(MODES)[draw(4)]),
        "nodes_values": np.where(draw(4), draw(24) / 8 - 1, np.inf * (draw(2) - 0.5)),
        "nodes_truenodeids": child,
        "nodes_falsenodeids": child + ~leaf,
        "nodes_missing_value_tracks_true": draw(2),
        "target_treeids": tree[leaf],
        "target_nodeids": at[leaf],
        "target_ids": tree[leaf] % 3,
        "target_weights": normal(count * leaves),
    }
    return {name: values.tolist() for name, values in lists.items()}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("count", "leaves"), [(1, 9), (3, 200), (50, 1), (300, 2), (300, 23), (256, 64), (260, 65)]
)
def test_a_row_has_the_same_bits_in_any_batch(dtype: Any, count: int, leaves: int) -> None:
    settings, x = grown(count, leaves), awkward_rows(270).astype(dtype)
    model, _ = ml("TreeEnsembleRegressor", x, n_targets=3, **settings)
    check(model, [x])
    [whole] = run_model(model.SerializeToString(), [x])
    for rows in 1, 2, 65:
        model, inputs = ml("TreeEnsembleRegressor", x[:rows], n_targets=3, **settings)
        [part] = run_model(model.SerializeToString(), inputs)
        np.testing.assert_array_equal(part, whole[:rows])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", MODES)
def test_a_split_tells_neighbouring_floats_apart(dtype: Any, mode: str) -> None:
    bounds = np.array([0.1, 1e-45, 1e-60, 0, 1, np.finfo(np.float32).max, 1e300, np.inf])
    bounds = np.concatenate([bounds, -bounds])
    with np.errstate(over="ignore"):
        near = bounds.astype(dtype)
        x = np.concatenate([near, *(np.nextafter(near, dtype(to)) for to in (-np.inf, np.inf))])
    tree, at = np.divmod(np.arange(3 * len(bounds)), 3)
    lists = {"nodes_treeids": tree, "nodes_nodeids": at, "nodes_featureids": 0 * at}
    lists |= {"nodes_truenodeids": 0 * at + 1, "nodes_falsenodeids": 0 * at + 2}
    lists |= {"nodes_modes": np.where(at, "LEAF", mode), "target_nodeids": at[1::3]}
    lists |= {"target_treeids": tree[::3], "target_ids": tree[::3], "target_weights": at[1::3] / 1}
    settings: dict[str, Any] = {name: values.tolist() for name, values in lists.items()}
    settings["nodes_values_as_tensor"] = numpy_helper.from_array(bounds.repeat(3))
    model, inputs = ml("TreeEnsembleRegressor", x[:, None], n_targets=len(bounds), **settings)
    [got] = run_model(model.SerializeToString(), inputs)
    tests = [np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal]
    np.testing.assert_array_equal(got, tests[MODES.index(mode)](x[:, None], bounds))


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
def test_classification_trees(transform: str) -> None:
    settings = trees("class", 3) | LABELS | {"post_transform": transform}
    check(*ml("TreeEnsembleClassifier", awkward_rows(40).astype(np.float64), **settings))


def test_trees_that_score_one_of_two_classes() -> None:
    settings, x = trees("class", 1) | {"classlabels_int64s": [0, 1]}, awkward_rows(40)
    boosted = settings | {"post_transform": "LOGISTIC", "base_values": [0.3]}
    check(*ml("TreeEnsembleClassifier", x, **boosted))
    chances = settings | {"class_weights": uniform(0, 1 / 11, 88).tolist()}
    check(*ml("TreeEnsembleClassifier", x, **chances))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_forest_is_stored_and_exported(compiled: Client, tmp_path: Path, dtype: Any) -> None:
    x, settings = awkward_rows(50).astype(dtype), trees("class", 3, count=40)
    model, inputs = ml("TreeEnsembleClassifier", x, **settings, **LABELS)
    check_stored(compiled, tmp_path, model, inputs)


def test_the_newer_ensemble_tests_for_members() -> None:
    tensors = {
        "nodes_modes": np.uint8([6, 0, 6]),
        "nodes_splits": np.array([0, 0.5, 0]),
        "membership_values": np.array([-1, 2, np.nan, 0.5, np.nan]),
        "leaf_weights": np.array([1.5, 20, 300, 1e-9]),
    }
    settings: dict[str, Any] = {name: numpy_helper.from_array(own) for name, own in tensors.items()}
    settings |= {"nodes_featureids": [0, 1, 2], "tree_roots": [0], "leaf_targetids": [0, 1, 0, 1]}
    settings |= {"nodes_truenodeids": [1, 0, 2], "nodes_trueleafs": [0, 1, 1], "n_targets": 2}
    settings |= {"nodes_falsenodeids": [2, 1, 3], "nodes_falseleafs": [0, 1, 1], "ml_opset": 5}
    check(*ml("TreeEnsemble", awkward_rows(99).astype(np.float64), **settings))


def test_bad_trees_are_refused() -> None:
    for name, value, message in [
        ("nodes_truenodeids", 0, "tree 0 has a cycle"),
        ("nodes_falsenodeids", 99, "tree 0 has no node 99"),
        ("nodes_featureids", 5, "reads feature 5 of 5"),
        ("class_ids", 3, "scores target 3 of 3"),
    ]:
        settings = trees("class", 3) | LABELS
        settings[name][1] = value
        bad = ml("TreeEnsembleClassifier", normal(2, 5), **settings)
        refused(f'node "y0".*{message}', *bad)


def test_rows_that_turn_out_too_short_for_the_trees_are_refused() -> None:
    model, inputs = ml("TreeEnsembleRegressor", normal(2, 4), n_targets=1, **trees("target", 1))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "features"
    refused('node "y0".*reads feature 4 of 4', model, inputs)


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC"])
def test_linear_models(transform: str) -> None:
    settings = {"coefficients": floats(3, 5), "intercepts": floats(3), "post_transform": transform}
    check(*ml("LinearClassifier", normal(9, 5), **settings, **LABELS))
    check(*ml("LinearRegressor", normal(9, 5), targets=3, **settings))
    bad = ml("LinearClassifier", normal(9, 5), classlabels_ints=[1, 2], **settings)
    refused("a label for each of 3 scores, found 2", *bad)


def test_probit() -> None:
    settings = {"coefficients": [1.0], "intercepts": [0.0], "post_transform": "PROBIT"}
    check(*ml("LinearRegressor", uniform(0.01, 0.45, 9, 1), **settings))


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(kernel: str) -> None:
    x = normal(30, 4)
    shared = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0]}
    shared |= {"support_vectors": floats(7, 4)}
    single = shared | {"coefficients": floats(7), "rho": [0.1]}
    for one_class in 0, 1:
        check(*ml("SVMRegressor", x, n_supports=7, one_class=one_class, **single))
    two = single | {"vectors_per_class": [3, 4], "classlabels_ints": [4, 9]}
    three = shared | LABELS | {"vectors_per_class": [2, 3, 2]}
    three |= {"coefficients": floats(2, 7), "rho": floats(3)}
    for settings in two, three, three | {"prob_a": floats(3), "prob_b": floats(3)}:
        check(*ml("SVMClassifier", x, **settings))


def test_features() -> None:
    x, holed = abs(normal(4, 5)), awkward_rows(9)
    x[1] = 0
    check(*ml("Scaler", x, offset=floats(5), scale=floats(5)))
    check(*ml("Binarizer", x, threshold=0.5))
    check(*ml("ArrayFeatureExtractor", x, ints(4, 0, 4)))
    check(*ml("FeatureVectorizer", x, x, given=(0, 1), inputdimensions=[3, 7]))
    for norm in "MAX", "L1", "L2":
        check(*ml("Normalizer", x, norm=norm))
    for replaced in np.nan, 0.5:
        settings = {"imputed_value_floats": floats(5), "replaced_value_float": replaced}
        check(*ml("Imputer", holed, **settings))


def test_encoders(compiled: Client, tmp_path: Path) -> None:
    words, numbers = np.array([["b", "z"], ["é", "a"]], object), ints(7, 3, 0, 7)
    table = {"cats_strings": ["é", "a", "b"], "cats_int64s": [7, 1, 3]}
    cases = [
        ml("CategoryMapper", words, **table),
        ml("CategoryMapper", numbers, default_string="none", **table),
        ml("LabelEncoder", words, keys_strings=["z", "a"], values_floats=[1.5, 2.5]),
        ml("LabelEncoder", numbers, keys_int64s=[7, 3], values_int64s=[1, 2], default_int64=9),
        ml("OneHotEncoder", words, cats_strings=table["cats_strings"]),
        ml("OneHotEncoder", numbers, cats_int64s=[7, 3]),
    ]
    for model, inputs in cases:
        check(model, inputs)
        compiled.load(model.SerializeToString())
        compiled.store(tmp_path / "exported")
        both = (tmp_path / "exported").read_bytes(), model.SerializeToString()
        assert_all_close(*(run_onnxruntime(own, inputs) for own in both))
    refused("unknown category", *ml("OneHotEncoder", numbers, cats_int64s=[7], zeros=0))


@pytest.mark.parametrize("keys", [[-3, 4, 0], [2**63 - 1, 2**63 - 3], [-(2**63), 5, 2**63 - 1]])
def test_integers_are_found_whether_close_or_far_apart(keys: list[int]) -> None:
    x = np.tile(ints(*keys, -(2**63), -4, 1, 5, 2**63 - 2), 3000)
    check(*ml("LabelEncoder", x, keys_int64s=keys, values_int64s=range(len(keys))))
    check(*ml("OneHotEncoder", x.reshape(100, -1), cats_int64s=keys))


def test_floats_are_found_by_value() -> None:
    keys, x = [0.0, np.nan, 1.5, 1.5], np.float32([-0.0, -np.nan, 1.5, 2])
    model, inputs = ml("LabelEncoder", x, keys_floats=keys, values_int64s=[5, 6, 7, 8])
    assert run_model(model.SerializeToString(), inputs)[0].tolist() == [5, 6, 7, -1]


def metadata(session: Session) -> dict[str, str]:
    entries, key, value = {}, ctypes.c_char_p(), ctypes.c_char_p()
    for index in range(get("odlax_GetNumOfMetadata", ctypes.c_uint32(), session.handle).value):
        call("odlax_GetMetadataByIdx", session.handle, index, *map(ctypes.byref, (key, value)))
        entries[(key.value or b"").decode()] = (value.value or b"").decode()
    return entries


def test_a_zip_map_gives_scores_and_its_labels_join_the_metadata(
    compiled: Client, tmp_path: Path
) -> None:
    model = parse("""g (float[n, 2] x) => (seq(map(string, float)) chances) {
        y = Softmax(x)
        chances = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(y)
    }""")
    helper.set_model_props(model, {"alphabet": "aé\n<b>"})
    expected = {"alphabet": "aé\n<b>", "chances.labels": '["no","yes"]'}
    compiled.load(model.SerializeToString())
    assert_all_close(compiled.infer([np.zeros((1, 2), np.float32)]), [np.float32([[0.5, 0.5]])])
    assert metadata(compiled.session) == expected
    compiled.store(tmp_path / "exported.onnx")
    assert {
        p.key: p.value for p in onnx.load(tmp_path / "exported.onnx").metadata_props
    } == expected
    odla("compile", tmp_path / "exported.onnx", "-o", tmp_path / "stored")
    with closing(Session.load_executable(tmp_path / "stored")) as stored:
        assert metadata(stored) == expected
    assert json.loads(odla("inspect", tmp_path / "stored", "--json"))["metadata"] == expected
    assert '"aé\\n<b>"' in odla("inspect", tmp_path / "stored")
