"""Block-quantised weights, and small decoders in the forms that exporters write."""

from typing import Any

import numpy as np
import onnx
from models import parse
from onnx import TensorProto, helper
from reference import ints, normal, uniform
from session import Array

VOCABULARY, HEADS, GROUPS, SIZE = 40, 4, 2, 16
WIDTH = HEADS * SIZE
CACHES = {"present.key": "past.key", "present.value": "past.value"}
_PORTS = f"""decoder (
    int64[batch, new] ids, int64[batch, all] mask,
    float[batch, {GROUPS}, old, {SIZE}] "past.key", float[batch, {GROUPS}, old, {SIZE}] "past.value"
) => (
    float[batch, new, {VOCABULARY}] logits,
    float[batch, {GROUPS}, all, {SIZE}] "present.key",
    float[batch, {GROUPS}, all, {SIZE}] "present.value"
)"""


def codes(*shape: int) -> Array:
    return uniform(0, 256, *shape, dtype=np.uint8)


def block_weights(rows: int, depth: int, bits: int = 4, block: int = 32) -> list[Array]:
    """The codes, scales and zero points that MatMulNBits takes."""
    blocks = -(-depth // block)
    scales = uniform(0.5, 1.5, rows, blocks) / np.float32(2**bits * depth**0.5 / 4)
    return [codes(rows, blocks, block * bits // 8), scales, codes(rows, -(-blocks * bits // 8))]


def rotary_tables(positions: int, width: int = SIZE) -> list[Array]:
    angles = np.outer(np.arange(positions), 100.0 ** -np.linspace(0, 1, width // 2))
    return [np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)]


def nibbles(name: str, values: Array, signed: bool = False) -> TensorProto:
    """A tensor of 4-bit integers."""
    low, high = (values.reshape(-1, 2).astype(np.uint8) & 15).T
    element = TensorProto.INT4 if signed else TensorProto.UINT4
    return helper.make_tensor(name, element, values.shape, (low | high << 4).tobytes(), raw=True)


def fused_decoder(positions: int = 700, window: int = -1, slides: int = 0) -> onnx.ModelProto:
    """As ONNX Runtime GenAI's builder writes it, with one table for both ends."""
    packed = (HEADS + 2 * GROUPS) * SIZE
    weights: dict[str, Any] = {"one": ints(1), "second": ints(1)[0], "rows": ints(VOCABULARY, -1)}
    weights |= zip(["table", "steps"], block_weights(VOCABULARY, WIDTH), strict=False)
    weights |= zip(["w", "scales", "zeros"], block_weights(packed, WIDTH), strict=True)
    weights |= zip(["cos", "sin"], rotary_tables(positions), strict=True)
    body = f"""{{
        flat = Reshape(table, rows)
        x = com.microsoft.GatherBlockQuantized<bits = 4, block_size = 32>(flat, ids, steps)
        large = Exp(x)
        qkv = com.microsoft.MatMulNBits<K = {WIDTH}, N = {packed}, block_size = 32>(
            large, w, scales, zeros)
        counts = ReduceSum<keepdims = 0>(mask, one)
        lasts = Sub(counts, one)
        last = Cast<to = 6>(lasts)
        shape = Shape(mask)
        columns = Gather(shape, second)
        total = Cast<to = 6>(columns)
        mixed, "present.key", "present.value" = com.microsoft.GroupQueryAttention<
            num_heads = {HEADS}, kv_num_heads = {GROUPS}, do_rotary = 1,
            local_window_size = {window}, sliding_window_cache = {slides}
        >(qkv, "", "", "past.key", "past.value", last, total, cos, sin)
        logits = com.microsoft.MatMulNBits<K = {WIDTH}, N = {VOCABULARY}, block_size = 32>(
            mixed, table, steps)
    }}"""
    return parse(_PORTS + body, **weights)


def exported_decoder(window: int = 1 << 30, spelled_out: bool = False) -> onnx.ModelProto:
    """As PyTorch exports it: it joins the caches, repeats the heads and builds a mask."""
    weights = {"table": normal(VOCABULARY, WIDTH), "last": normal(WIDTH, VOCABULARY) / 8}
    weights |= {"zero": ints(0)[0], "unit": ints(1)[0], "window": ints(window)[0]}
    weights |= {"two": ints(2), "of_keys": ints(0, 1, 2), "of_queries": ints(0, 1, 3)}
    weights |= {"of_mask": ints(1, 2), "split": ints(0, 0, -1, SIZE), "merged": ints(0, 0, WIDTH)}
    weights |= {"twice": ints(1, 1, HEADS // GROUPS, 1, 1), "heads": ints(0, HEADS, -1, SIZE)}
    for name, number in {"open": 0, "shut": -np.inf, "scale": 0.25}.items():
        weights[name] = np.array([number], np.float32)
    body = "x = Gather(table, ids)"
    for name, heads in [("q", HEADS), ("key", GROUPS), ("value", GROUPS)]:
        weights[f"w_{name}"] = normal(WIDTH, heads * SIZE) / 8
        body += f"""
            flat_{name} = MatMul(x, w_{name})
            split_{name} = Reshape(flat_{name}, split)
            {name} = Transpose<perm = [0, 2, 1, 3]>(split_{name})"""
    for name in "key", "value":
        body += f"""
            "present.{name}" = Concat<axis = -2>("past.{name}", {name})
            deep_{name} = Unsqueeze("present.{name}", two)
            wide_{name} = Expand(deep_{name}, twice)
            all_{name} = Reshape(wide_{name}, heads)"""
    attention = """
        bias = Where(allowed, open, shut)
        turned = Transpose<perm = [0, 1, 3, 2]>(all_key)
        products = MatMul(q, turned)
        scaled = Mul(products, scale)
        scores = Add(scaled, bias)
        shares = Softmax(scores)
        mixed = MatMul(shares, all_value)"""
    body += f"""
        olds = Shape<start = 2, end = 3>("past.key")
        news = Shape<start = 1>(ids)
        old = Squeeze(olds)
        new = Squeeze(news)
        all = Add(old, new)
        keys = Range(zero, all, unit)
        queries = Range(old, all, unit)
        columns = Unsqueeze(keys, of_keys)
        rows = Unsqueeze(queries, of_queries)
        causal = LessOrEqual(columns, rows)
        oldest = Sub(rows, window)
        recent = Greater(columns, oldest)
        near = And(causal, recent)
        flags = Cast<to = 9>(mask)
        real = Unsqueeze(flags, of_mask)
        allowed = And(near, real)
        {attention if spelled_out else "mixed = Attention(q, all_key, all_value, allowed)"}
        by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
        joined = Reshape(by_token, merged)
        logits = MatMul(joined, last)"""
    return parse(f"{_PORTS} {{ {body} }}", 23, **weights)
