"""odla_Fill: identity matrices and random numbers."""

from typing import Any

import numpy as np
import pytest
from client import Client
from session import element_type


@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
def test_fill_with_identities(odla: Client, dtype: Any) -> None:
    result = odla.Fill((element_type(dtype), [2, 3, 4]), "EyeLike", 0, 0, 0)
    odla.check(result, np.stack([np.eye(3, 4)] * 2), dtype)


@pytest.mark.parametrize(
    ("method", "mean", "deviation"), [("RandomNormal", 2, 5), ("RandomUniform", 3.5, 3 / 12**0.5)]
)
def test_random_numbers(compiled: Client, method: str, mean: float, deviation: float) -> None:
    def two_runs(seed: float) -> Any:
        numbers = compiled.Fill(("FLOAT32", [10_000]), method, 2, 5, seed)
        compiled.SetValueAsOutput(numbers)
        runs = [compiled.execute([numbers], bind=False)[0] for _ in range(2)]
        compiled.close()
        return np.array(runs)

    runs = two_runs(7)
    assert np.allclose([runs.mean(), runs.std()], [mean, deviation], atol=deviation / 30)
    assert abs(np.corrcoef(runs)[0, 1]) < 0.05
    assert np.array_equal(runs, two_runs(7))
    assert not np.array_equal(runs, two_runs(8))
