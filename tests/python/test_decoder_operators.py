"""The operators of published decoders, against ONNX Runtime, which defines most of them."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from client import Client
from decoders import block_weights, codes, nibbles, rotary_tables
from models import assert_all_close, check, parse, run_model
from nodes import agrees, node, refused
from onnx import numpy_helper
from reference import ints, normal, run_onnxruntime, uniform
from session import Array

pytestmark = pytest.mark.usefixtures("tested_device")


@pytest.mark.parametrize(("bits", "block"), list(product([2, 4, 8], [16, 32, 128, 256])))
def test_products_with_blocks(bits: int, block: int) -> None:
    for rows, columns, depth in [(1, 70, 256), (9, 33, 2 * block + 24)]:
        weights, scales, zeros = block_weights(columns, depth, bits, block)
        sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        x = normal(1, rows, depth)
        agrees("MatMulNBits", x, weights, scales, **sizes)
        agrees("MatMulNBits", x, weights, scales, zeros, None, normal(columns), **sizes)


def test_zero_points_of_floats_and_weights_that_are_arguments() -> None:
    (weights, scales, zeros), x = block_weights(20, 96), normal(3, 96)
    sizes = {"K": 96, "N": 20, "block_size": 32}
    agrees("MatMulNBits", x, weights, scales, uniform(0, 15, 20, 3), **sizes)
    agrees("MatMulNBits", x, weights, scales, zeros, given=(0, 1, 2, 3), **sizes)


@pytest.mark.parametrize(("bits", "rows"), list(product([2, 4, 8], [1, 13])))
def test_rounded_rows_are_as_close_as_bytes_allow(bits: int, rows: int) -> None:
    sizes = {"K": 320, "N": 50, "bits": bits, "block_size": 64}
    operands = [normal(rows, 320), *block_weights(50, 320, bits, 64)]
    exact, inputs = node("MatMulNBits", *operands, **sizes)
    rounded, _ = node("MatMulNBits", *operands, accuracy_level=4, **sizes)
    (expected,) = run_onnxruntime(exact.SerializeToString(), inputs)
    (found,) = run_model(rounded.SerializeToString(), inputs)
    assert np.linalg.norm(found - expected) < 8e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("signed", [False, True])
def test_blocked_dequantisation_before_a_product_stays_packed(
    compiled: Client, tmp_path: Path, signed: bool
) -> None:
    text = """g (float[m, 256] x) => (y) {
        w = DequantizeLinear<axis = 0, block_size = 32>(codes, scales, zeros)
        y = MatMul(x, w)
    }"""
    model, x = parse(text, scales=uniform(0.01, 0.02, 8, 512)), normal(5, 256)
    numbers = [codes(rows, 512).astype(int) % 16 - 8 * signed for rows in (256, 8)]
    model.graph.initializer.extend(map(nibbles, ["codes", "zeros"], numbers, [signed] * 2))
    scales = numpy_helper.to_array(model.graph.initializer[0])
    weights = (numbers[0] - numbers[1].repeat(32, 0)) * scales.repeat(32, 0)
    compiled.load(model.SerializeToString())
    executable = compiled.session.compile()
    executable.store(tmp_path / "stored")
    executable.close()
    # The file has the portable form and the packed one.
    assert (tmp_path / "stored").stat().st_size < 1.5 * weights.size
    compiled.load_executable(tmp_path / "stored")
    assert_all_close(compiled.infer([x]), [(x @ weights).astype(np.float32)])


@pytest.mark.parametrize("kind", [0, 1])
def test_products_with_a_codebook(kind: int) -> None:
    for rows, columns, depth in [(1, 40, 128), (6, 7, 40), (2, 5, 21)]:
        weights, scales = codes(-(-columns * depth // 2)), normal(-(-columns * depth // 32))
        sizes = {"K": depth, "N": columns, "block_size": 32, "quant_type": kind}
        agrees("MatMulBnb4", normal(rows, depth), weights, scales, **sizes)


def test_quantised_tables() -> None:
    indices, name = ints(3, 0, -1, 3).reshape(2, 2), "GatherBlockQuantized"
    for bits in 4, 8:
        table, scales, zeros = block_weights(9, 64, bits)
        operands = table.reshape(9, -1), indices, scales
        agrees(name, *operands, given=(1,), bits=bits, block_size=32)
        agrees(name, *operands, zeros, given=(1,), bits=bits, block_size=32)
    for signed, axis in product([False, True], [0, 1]):
        shape = (2, 32) if axis == 0 else (32, 2)
        table, zeros = (nibbles("", codes(*own), signed) for own in [(32, 32), shape])
        settings = {"block_size": 16, "quantize_axis": axis}
        agrees(name, table, indices, normal(*shape), zeros, given=(1,), **settings)


def attention(
    batch: int = 1, old: int = 5, new: int = 1, room: int = 0, packed: bool = False, **settings: Any
) -> tuple[onnx.ModelProto, list[Array]]:
    """Six heads in two groups. With `room`, the past is a buffer that the present shares."""
    q, k, v = (normal(batch, new, heads * 16) for heads in (6, 2, 2))
    projections = [np.concatenate([q, k, v], -1), None, None] if packed else [q, k, v]
    past = normal(2, batch, 2, max(old, room), 16)
    past[:, :, :, old:] = 0
    lengths = np.full(batch, old + new - 1, np.int32), np.array(old + new, np.int32)
    tables = (
        rotary_tables(settings.pop("positions", 400)) if "do_rotary" in settings else [None] * 2
    )
    extras = [None, settings.pop("bias", None), settings.pop("sinks", None)]
    operands = *projections, *past, *lengths, *tables, *extras
    settings |= {"num_heads": 6, "kv_num_heads": 2, "results": 3, "given": tuple(range(7))}
    return node("GroupQueryAttention", *operands, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"packed": True, "do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.1},
        {"local_window_size": 4, "softcap": 1.5},
        {"smooth_softmax": 1},
        {"sinks": np.linspace(-1, 2, 6, dtype=np.float32)},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_group_query_attention(settings: dict[str, Any]) -> None:
    for batch, old, new in [(1, 0, 1), (2, 0, 37), (3, 5, 1), (1, 300, 1), (1, 70, 45), (1, 9, 2)]:
        check(*attention(batch, old, new, **settings))


def test_attention_with_a_bias_or_a_shared_buffer() -> None:
    check(*attention(1, 5, 3, bias=normal(1, 6, 3, 8)))
    check(*attention(2, 5, 1, room=12, do_rotary=1))
    model, inputs = attention(2, 5, 1, room=12, do_rotary=1)
    inputs[5][0] = 3
    inputs[3][0, :, 3:] = inputs[4][0, :, 3:] = 0
    check(model, inputs)


@pytest.mark.parametrize("tokens", [1, 19])
def test_mixtures_of_experts(tokens: int) -> None:
    x, scores, last = normal(tokens, 32), normal(tokens, 4), normal(4, 32, 64) / 8
    for activation in "relu", "gelu", "silu":
        operands = x, scores, normal(4, 64, 32) / 6, normal(4, 64), last, normal(4, 32)
        agrees("MoE", *operands, given=(0, 1), k=2, activation_type=activation)
    gated = {"activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
    gated |= {"given": (0, 1), "k": 2}
    agrees("MoE", x, scores, normal(4, 128, 32) / 6, None, last, None, **gated)
    for bits in 4, 8:
        first = codes(4, 128, 32 * bits // 8), uniform(0.5, 1, 4, 128) / 2**bits, normal(4, 128)
        second = codes(4, 32, 64 * bits // 8), uniform(0.5, 1, 4, 32) / 2**bits, None
        agrees("QMoE", x, scores, *first, *second, expert_weight_bits=bits, **gated)


def test_bad_operands_are_named() -> None:
    (weights, scales, _), x = block_weights(8, 64), normal(1, 64)
    for block, message in [(12, "block size must be a multiple of 8, found 12"), (16, "scales")]:
        bad = node("MatMulNBits", x, weights, scales, K=64, N=8, block_size=block)
        refused(message, *bad)
    table = weights.reshape(8, -1), ints(8), scales
    refused("index 8", *node("GatherBlockQuantized", *table, given=(1,), block_size=32))
    refused("rotary tables.*index 5", *attention(do_rotary=1, positions=5))
    model, inputs = attention()
    inputs[5][0] = 9
    refused("cache|index 9 is out of range", model, inputs)
