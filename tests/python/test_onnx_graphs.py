"""Whole ONNX graphs: control flow, functions, sequences, old opsets and changing shapes."""

import numpy as np
import onnx
import pytest
from abi import OdlaError
from client import Client, assert_close
from models import assert_all_close, check, parse, run_model
from onnx import helper
from reference import ints, normal, uniform

LOOP = """
g (int64 trips, float[n] x, float step) => (float[m] grown, float[t] sums) {
    go = Constant<value = bool {1}>()
    grown, sums = Loop(trips, go, x) <body = b (int64 i, bool c, float[k] v) => (bool d, w, s) {
        w0 = Concat<axis = 0>(v, x)
        w = Add(w0, step)
        s = ReduceSum<keepdims = 0>(w)
        limit = Constant<value = float {200}>()
        d = Less(s, limit)
    }>
}"""

BRANCHES = """
g (bool a, bool b, float[n, 3] x) => (float[?, 3] y) {
    y = If(a) <
        then_branch = t () => (float[?, 3] r) {
            r = If(b) <
                then_branch = tt () => (float[?, 3] p) { p = Concat<axis = 0>(x, late) },
                else_branch = te () => (float[?, 3] q) { q = Neg(late) }>
        },
        else_branch = e () => (float[?, 3] s) { s = Identity(x) }>
    late = Exp(x)
}"""

SCAN = """
g (float[2] start, float[2, n] x) => (float[2] last, float[2, n] all) {
    last, all = Scan(start, x) <
        num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[2] s, float[2] e) => (float[2] t, float[2] o) {
            t = Sub(e, s)
            o = Mul(t, start)
        }>
}"""

FUNCTIONS = """
g (float[n] x) => (float[n] y, float[n] z) {
    y = local.twice<slope = 0.5>(x)
    z = local.twice(y)
}
<domain: "local", opset_import: ["": 21, "local": 1]>
twice <slope: float = 0.25> (a) => (c) {
    b = local.leak<slope: float = @slope>(a)
    c = local.leak<slope: float = @slope>(b)
}
<domain: "local", opset_import: ["": 21]>
leak <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""

SEQUENCES = """
g (float[n, 2] x, int64 at, int64 trips) => (float[1, 2] picked, float[?, ?, 2] all, int64 count) {
    rows = SplitToSequence(x)
    picked = SequenceAt(rows, at)
    fewer = SequenceErase(rows, at)
    go = Constant<value = bool {1}>()
    more = Loop(trips, go, fewer) <
        body = b (int64 i, bool c, seq(float[1, 2]) s) => (bool d, seq(float[1, 2]) t) {
            d = Identity(c)
            last = SequenceAt(s, i)
            new = Add(last, picked)
            t = SequenceInsert(s, new)
        }>
    mapped = SequenceMap(more) <body = m (float[1, 2] e) => (float[1, 2] f) { f = Abs(e) }>
    all = ConcatFromSequence<axis = 0, new_axis = 1>(mapped)
    count = SequenceLength(mapped)
}"""


def test_a_loop_may_grow_its_values_and_stop_early() -> None:
    runs = [(3, 2, 1.0), (100, 4, 2.0), (1, 1, 0.0)]
    check(parse(LOOP), *([np.array(t), normal(n), np.array(s, "f")] for t, n, s in runs))


def test_branches_see_outer_values_that_are_listed_after_them() -> None:
    runs = [(True, True, 2), (True, False, 5), (False, True, 1)]
    check(parse(BRANCHES), *([np.array(a), np.array(b), normal(n, 3)] for a, b, n in runs))


def test_scan_along_other_axes_and_backwards() -> None:
    check(parse(SCAN), [normal(2), normal(2, 4)], [normal(2), normal(2, 1)])


def test_functions_nest_and_pass_attributes_on() -> None:
    found = run_model(parse(FUNCTIONS).SerializeToString(), [ints(-64, 3, dtype="f")])
    assert_all_close(found, [ints(-16, 3, dtype="f"), ints(-1, 3, dtype="f")])


def test_sequences_whose_lengths_depend_on_the_run() -> None:
    runs = [(3, 1, 2), (5, -1, 0), (2, 0, 4)]
    inputs = ([normal(n, 2), np.array(at), np.array(trips)] for n, at, trips in runs)
    check(parse(SEQUENCES), *inputs)


def test_ranks_that_depend_on_data() -> None:
    text = """g (float[a, b, 3] x, int64[k] axes) => (int64[?] shape, float total) {
        y = Squeeze(x, axes)
        z = MatMul(y, w)
        shape = Shape(z)
        total = ReduceSum<keepdims = 0>(z)
    }"""
    runs = [normal(1, 2, 3), ints(0)], [normal(1, 1, 3), ints(0, 1)], [normal(4, 1, 3), ints(1)]
    check(parse(text, w=normal(3, 5)), *runs)


def test_an_input_with_no_declared_shape() -> None:
    model = parse("g (float[] x) => (float[] y) { y = Softmax(x) }")
    check(model, [normal(4)], [normal(2, 3, 4)])


def test_sizes_with_one_name_may_differ() -> None:
    model = parse("g (float[n, n] a, float[n, n] b) => (float[n, n] y) { y = MatMul(a, b) }")
    a, b = normal(2, 3), normal(3, 5)
    assert_close(run_model(model.SerializeToString(), [a, b])[0], a @ b)


def test_one_image_model_at_several_sizes() -> None:
    text = """g (float[n, 4, h, w] x) => (float[n, ?, ?, ?] y, int64[n, 4, ?, ?] at) {
        small, at = MaxPool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 1]>(x)
        shape = Shape(x)
        large = Resize<mode = "linear">(small, , , shape)
        a, b = Split<axis = 1, num_outputs = 2>(large)
        norm = GroupNormalization<num_groups = 2>(large, scale, scale)
        joined = Concat<axis = 1>(b, norm, a)
        up = ConvTranspose<strides = [2, 2], auto_pad = "SAME_UPPER">(joined, filters)
        y = SpaceToDepth<blocksize = 2>(up)
    }"""
    model = parse(text, scale=normal(4), filters=normal(8, 2, 3, 3))
    check(model, [normal(1, 4, 6, 8)], [normal(2, 4, 9, 5)])


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)"),
        (7, 'Upsample<scales = [1.0, 1.0, 2.0, 3.0], mode = "linear">(x)'),
        (7, "Clip<min = -0.5>(x)"),
        (7, "Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 2.0>(x)"),
        (9, "Slice<starts = [1, -3], ends = [100, -1], axes = [1, 3]>(x)"),
        (9, "Dropout<ratio = 0.3>(x)"),
        (10, "Resize(x, shrink)"),
        (10, "Resize(x, mixed)"),
        (11, "Softmax(x)"),
        (11, "Hardmax<axis = 2>(x)"),
        (11, "Squeeze(x)"),
        (11, "Unsqueeze<axes = [-1, 0]>(x)"),
        (11, "ReduceSum<axes = [1], keepdims = 0>(x)"),
        (18, "GroupNormalization<num_groups = 2>(x, pair, pair)"),
        (18, "LpPool<kernel_shape = [3, 3], strides = [2, 2], p = 3>(x)"),
    ],
)
def test_forms_of_older_opsets(opset: int, node: str) -> None:
    scales = {
        "shrink": ints(10, 10, 6, 7, dtype="f") / 10,
        "mixed": ints(10, 10, 6, 17, dtype="f") / 10,
    }
    text = f"g (float[1, 4, 5, 6] x) => (float[] y) {{ y = {node} }}"
    check(parse(text, opset, pair=normal(2), **scales), [normal(1, 4, 5, 6)])


def test_a_float16_model() -> None:
    text = "g (float16[n, 8] x) => (float16[n, 4] y) { h = Gemm(x, w) y = Softmax(h) }"
    check(parse(text, w=normal(8, 4, dtype="e")), [normal(3, 8, dtype="e")])


def test_random_operators_follow_their_distributions() -> None:
    text = """g (float[n] p, float[1, 3] logits) => (float[n] b, float[n] d, int32[1, 4000] m) {
        b = Bernoulli<seed = 1.0>(p)
        d = Dropout<seed = 2>(p, ratio, training)
        m = Multinomial<sample_size = 4000, seed = 3.0>(logits)
    }"""
    model = parse(text, ratio=np.array(0.75, "f"), training=np.array(True))
    p, shares = uniform(0.2, 0.4, 4000), ints(1, 2, 7, dtype="f") / 10
    b, d, m = run_model(model.SerializeToString(), [p, np.log(shares)[None]])
    assert_close(d[d != 0], 4 * p[d != 0])
    found = [b.mean(), (d != 0).mean(), *np.bincount(m[0]) / 4000]
    np.testing.assert_allclose(found, [0.3, 0.25, *shares], atol=0.04)


def test_a_long_chain_in_reverse_order() -> None:
    count = 10_000
    model = parse(f"g (int64[2] v0) => (int64[2] v{count}) {{}}", one=ints(1, 2))
    for at in reversed(range(count)):
        model.graph.node.append(helper.make_node("Add", [f"v{at}", "one"], [f"v{at + 1}"]))
    (found,) = run_model(model.SerializeToString(), [ints(0, 1)])
    assert_close(found, ints(count, 2 * count + 1))


def test_a_branch_that_fails_only_when_it_is_taken(compiled: Client) -> None:
    model: onnx.ModelProto = parse(
        """g (bool c, float[3] x) => (float[3] y) {
        y = If(c) <then_branch = t () => (float[3] p) { p = Add(x, pair) },
                   else_branch = e () => (float[3] q) { q = Neg(x) }>
    }""",
        pair=normal(2),
    )
    compiled.load(model.SerializeToString())
    x = normal(3)
    with pytest.raises(OdlaError, match="do not broadcast"):
        compiled.infer([np.array(True), x])
    assert_close(compiled.infer([np.array(False), x])[0], -x)
