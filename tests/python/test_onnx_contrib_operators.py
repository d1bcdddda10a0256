"""The operators of the domain com.microsoft, against ONNX Runtime, which defines them."""

from typing import Any

import numpy as np
import odla
import pytest
from models import check, parse
from onnx import helper
from reference import ints, normal, uniform
from session import Array


def fused(name: str, *inputs: Array | None, results: int = 1, **settings: Any) -> None:
    """Checks one node, whose first input is the model's and has any batch size."""
    names = ["" if array is None else f"x{at}" for at, array in enumerate(inputs)]
    outputs = settings.pop("outputs", [f"y{at}" for at in range(results)])
    (x, *rest) = [array for array in inputs if array is not None]
    model = parse("g () => () {}", 21, **dict(zip(filter(None, names[1:]), rest, strict=True)))
    element_type = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = model.graph
    graph.input.append(helper.make_tensor_value_info("x0", element_type, [None, *x.shape[1:]]))
    graph.output.extend(map(helper.make_empty_tensor_value_info, filter(None, outputs)))
    graph.node.append(helper.make_node(name, names, outputs, domain="com.microsoft", **settings))
    check(model, [x])


def codes(*shape: int, below: int = 256, dtype: Any = np.uint8) -> Array:
    return uniform(0, below, *shape, dtype=dtype)


def test_activations() -> None:
    for name in ["Gelu", "FastGelu", "QuickGelu"]:
        fused(name, normal(2, 9))
    for name in ["BiasGelu", "FastGelu"]:
        fused(name, normal(2, 3, 8), normal(8))
    fused("FusedMatMul", normal(2, 4, 3), normal(5, 4), transA=1, transB=1, alpha=0.5)


def test_normalisations() -> None:
    x, skip, vectors = normal(2, 3, 8), normal(2, 3, 8), normal(3, 8)
    for name, count in [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)]:
        fused(name, x, skip, vectors[0], epsilon=1e-5)
        fused(name, x, skip, *vectors[:count], epsilon=1e-5, outputs=["y", "", "", "sum"])
    tokens, segments = codes(2, 3, below=9, dtype="i"), codes(2, 3, below=2, dtype="i")
    tables, mask = [normal(9, 8), normal(5, 8), normal(2, 8)], np.array([[1, 1, 1], [1, 0, 0]], "i")
    fused(
        "EmbedLayerNormalization",
        tokens,
        segments,
        *tables,
        *vectors[:2],
        mask,
        results=2,
    )


MASKS = {
    "none": None,
    "ends": ints(3, 2, dtype="i"),
    "ends and starts": ints(3, 2, 1, 0, dtype="i"),
    "ends and offsets": ints(3, 2, 0, 3, 6, 0, 3, 6, dtype="i"),
    "keys": np.array([[1, 1, 0], [1, 0, 1]], "i"),
    "pairs": np.array([np.tri(3), np.eye(3)], "i"),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_masks(mask: str) -> None:
    operands = normal(2, 3, 8), normal(8, 28) / 3, normal(28), MASKS[mask]
    fused("Attention", *operands, num_heads=2, qkv_hidden_sizes=[8, 8, 12])


def test_attention_with_a_cache() -> None:
    x, past, bias = normal(2, 3, 8), normal(2, 2, 2, 5, 4), normal(24)
    causal = {"num_heads": 2, "unidirectional": 1}
    fused("Attention", x, normal(8, 24) / 3, bias, None, past, results=2, **causal)
    operands = x, normal(2, 3, 8), normal(2, 3, 8), bias
    fused("MultiHeadAttention", *operands, MASKS["keys"], normal(1, 2, 3, 3), num_heads=2)
    fused("MultiHeadAttention", *operands, None, None, *past, results=3, **causal)


@pytest.mark.parametrize(("queries", "cached"), [(1, 0), (3, 0), (2, 4)])
def test_causal_attention_with_more_keys_than_queries(queries: int, cached: int) -> None:
    operands = normal(2, queries, 8), *normal(2, 2, 5, 8)
    past = [None, None, None, *normal(2, 2, 2, cached, 4)] if cached else []
    settings: dict[str, Any] = {"num_heads": 2, "unidirectional": 1}
    fused("MultiHeadAttention", *operands, *past, results=3, **settings)


def test_rotary_tables_must_fit_the_rotated_part() -> None:
    x, positions = normal(2, 3, 16), codes(2, 3, below=6, dtype="l")
    settings: dict[str, Any] = {"num_heads": 2, "rotary_embedding_dim": 4}
    fused("RotaryEmbedding", x, positions, *normal(2, 6, 2), **settings)
    with pytest.raises(odla.Error, match="the pairs to rotate"):
        fused("RotaryEmbedding", x, positions, *normal(2, 6, 4), **settings)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved: int) -> None:
    for x, positions in [
        (normal(2, 3, 8), ints(2)),
        (normal(2, 2, 3, 4), codes(2, 3, below=6, dtype="l")),
    ]:
        fused("RotaryEmbedding", x, positions, *normal(2, 6, 2), interleaved=interleaved)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_of_a_few_bits(bits: int) -> None:
    operands = normal(2, 40), codes(5, 3, 2 * bits), uniform(0.01, 0.1, 5, 3)
    settings: dict[str, Any] = {"K": 40, "N": 5, "bits": bits, "block_size": 16}
    fused("MatMulNBits", *operands, **settings)
    zeros = codes(5, (3 * bits + 7) // 8)
    fused("MatMulNBits", *operands, zeros, None, normal(5), **settings)
    with pytest.raises(odla.Unsupported, match="weight_prepacked"):
        fused("MatMulNBits", *operands, weight_prepacked=1, **settings)


def test_quantised_operators() -> None:
    weights, scales, zeros = codes(8, 5), uniform(0.01, 0.02, 5), codes(5)
    fused("DynamicQuantizeMatMul", normal(3, 8), weights, scales, zeros, normal(5))
    first, second = [(np.array(s, "f"), np.array(z, "B")) for s, z in [(0.0213, 120), (0.0371, 99)]]
    fused("MatMulIntegerToFloat", codes(3, 8), weights, first[0], scales, first[1], zeros)
    for shape in (5,), (5, 1):
        fused("MatMulIntegerToFloat", codes(5, 8), weights, scales.reshape(shape), scales)
    for name in ["QLinearAdd", "QLinearMul"]:
        fused(name, codes(3, 8), *first, codes(8), *second, *second)
    fused("QLinearSigmoid", codes(3, 8), *first, *second)
    fused("QLinearGlobalAveragePool", codes(2, 3, 4, 5), *first, *second, channels_last=1)
