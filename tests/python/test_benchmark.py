"""The parts of the benchmark that judge results and compare times."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pytest
from programs import bench_module

pytestmark = pytest.mark.usefixtures("scratch_folder")


@pytest.mark.parametrize("wrong", [[1, 2.1], [1, np.nan], [[1, 2]]])
def test_the_benchmark_refuses_a_wrong_result(wrong: list[Any]) -> None:
    contest, right = bench_module("contest"), np.array([1.0, 2.0])
    np.savez(f"{contest.REFERENCE}.npz", right, right)
    np.savez(f"{contest.OURS}.npz", right, right + 1e-6)
    assert 0 < contest.check(Path("model.onnx"), Path()) < 1e-6
    np.savez(f"{contest.OURS}.npz", right, np.array(wrong))
    with pytest.raises(contest.Failure, match="expected"):
        contest.check(Path("model.onnx"), Path())


def test_the_benchmark_pairs_laps_with_the_faster_peer() -> None:
    contest, presentation = bench_module("contest"), bench_module("presentation")
    laps = [1, 4, 2], [3, 12, 6], [2, 8, 20]
    figures = {engine: contest.Figures(0, own) for engine, own in zip(contest.ENGINES, laps)}
    outcomes = [contest.Outcome("a<b", 1, figures, 0)]
    assert "| a<b | 1 | 2000 | 6000 | 8000 | 2.00x |" in presentation.speed_table(outcomes)
    assert {"a<b", "2.00x"} < set(ElementTree.fromstring(presentation.chart(outcomes)).itertext())
