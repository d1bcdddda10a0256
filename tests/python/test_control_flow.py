"""Branches and loops."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from abi import OdlaError, Value
from client import Client
from reference import ints, normal


def choose(
    odla: Client, condition: Any, then: Callable[[], Value], other: Callable[[], Value]
) -> Any:
    odla.BeginIf(condition)
    for branch, build in [(True, then), (False, other)]:
        odla.EnterBranchBody(branch)
        odla.SetValueAsOutput(build())
    return odla.EndIf()[0]


@pytest.mark.parametrize("outer", [False, True])
@pytest.mark.parametrize("inner", [False, True])
def test_nested_branches(odla: Client, outer: bool, inner: bool) -> None:
    data = normal(3, 40)
    x, first, second = odla.Relu(data), *(odla.argument(np.array(c)) for c in (outer, inner))
    result = choose(
        odla,
        first,
        lambda: choose(odla, second, lambda: odla.Exp(x), lambda: x),
        lambda: odla.Neg(x),
    )
    data = data.clip(0)
    odla.check(result, (np.exp(data) if inner else data) if outer else -data)


def test_only_the_chosen_branch_runs(compiled: Client) -> None:
    condition, x = compiled.argument(np.array(False)), compiled.argument(ints(6))
    result = choose(compiled, condition, lambda: compiled.Div(x, ints(0)), lambda: x)
    compiled.SetValueAsOutput(result)
    assert compiled.execute([result])[0] == 6
    compiled.rebind(condition, np.array(True))
    with pytest.raises(OdlaError, match="by zero"):
        compiled.execute([result])


def test_branches_may_differ_in_shape(odla: Client) -> None:
    result = choose(
        odla, np.array(False), lambda: odla.constant(ints(1)), lambda: odla.constant(ints(2, 3))
    )
    odla.check(result, ints(2, 3), bind=False)


@pytest.mark.parametrize("trips", [0, 1, 4])
def test_every_output_mode(odla: Client, trips: int) -> None:
    data = normal(2, 3)
    first = odla.Abs(data)
    odla.BeginLoop(odla.constant(ints(trips)))
    modes = ["LAST_VALUE", "FWD_BEFORE", "FWD_AFTER", "REV_BEFORE", "REV_AFTER"]
    nexts = [odla.Add(odla.CreateLoopVariable(first), first) for _ in modes]
    results = odla.EndLoop(None, nexts, [f"LOOP_{mode}" for mode in modes])
    states = np.stack([abs(data) * (1 + trip) for trip in range(trips + 1)])
    before, after = states[:-1], states[1:]
    odla.check(results, [*[states[-1]] * 5, before, after, before[::-1], after[::-1]])


@pytest.mark.parametrize(("most", "done"), [(None, 7), (20, 7), (3, 3)])
def test_a_condition_ends_a_loop(odla: Client, most: int | None, done: int) -> None:
    one = odla.argument(np.array(1))
    odla.BeginLoop(None if most is None else odla.constant(np.array(most)))
    doubled = odla.Mul(odla.CreateLoopVariable(one), odla.constant(np.array(2)))
    going = odla.Less(doubled, odla.constant(np.array(100)))
    results = odla.EndLoop(going, [doubled], ["LOOP_FWD_AFTER"])
    odla.check(results, [np.array(2**done), 2 ** np.arange(1, done + 1)], bind=most is not None)


def test_a_branch_in_a_loop_in_a_loop(odla: Client) -> None:
    start, trips = odla.argument(np.array(0)), odla.argument(np.array(5))
    one, two = odla.constant(np.array(1)), odla.constant(np.array(2))
    odla.BeginLoop(trips)
    row, total = odla.CreateLoopVariable(start), odla.CreateLoopVariable(start)
    odla.BeginLoop(row)
    column, partial = odla.CreateLoopVariable(start), odla.CreateLoopVariable(total)
    term = choose(odla, odla.Mod(column, two, 0), lambda: odla.Mul(row, column), lambda: one)
    _, total = odla.EndLoop(None, [odla.Add(column, one), odla.Add(partial, term)])
    _, total = odla.EndLoop(None, [odla.Add(row, one), total])
    odla.check(total, np.array(sum(r * c if c % 2 else 1 for r in range(5) for c in range(r))))


def test_a_value_cannot_leave_its_loop(compiled: Client) -> None:
    compiled.BeginLoop(np.array(2))
    inside = compiled.Neg(compiled.CreateLoopVariable(normal(3)))
    compiled.EndLoop(None, [inside])
    with pytest.raises(OdlaError, match="INVALID_PARAM.*outside the loop"):
        compiled.run(inside)


def test_branches_nest_up_to_a_limit(compiled: Client) -> None:
    def nest(depth: int) -> Any:
        return (
            choose(compiled, go, lambda: nest(depth - 1), lambda: x) if depth else compiled.Neg(x)
        )

    go, x = compiled.argument(np.array(True)), compiled.argument(ints(6))
    compiled.check(nest(128), ints(-6))
    go, x = compiled.argument(np.array(True)), compiled.argument(ints(6))
    with pytest.raises(OdlaError, match="nest above the limit of 128"):
        nest(129)
