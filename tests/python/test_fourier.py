"""The discrete Fourier transform, against numpy."""

import numpy as np
import pytest
from client import assert_close
from models import assert_all_close, parse, run_model
from reference import normal


@pytest.mark.parametrize("length", [1, 7, 12, 400])
def test_fourier_transforms_of_any_length(length: int) -> None:
    model = parse("g (double[2, n, 2] x) => (double[2, n, 2] y) { y = DFT(x) }")
    x = normal(2, length, 2, dtype="d")
    spectrum = np.fft.fft(x[..., 0] + 1j * x[..., 1])
    (found,) = run_model(model.SerializeToString(), [x])
    assert_close(found, np.stack([spectrum.real, spectrum.imag], -1))


@pytest.mark.parametrize("length", [1, 7, 60, 64])
def test_transforms_of_several_signals(length: int) -> None:
    text = f"g (float[n, {length}, 2] x) => (float[n, {length}, 2] y) {{ y = DFT(x) }}"
    x = normal(11, length, 2)
    spectrum = np.fft.fft(x[..., 0] + 1j * x[..., 1].astype("d"))
    expected = np.stack([spectrum.real, spectrum.imag], -1).astype("f")
    assert_all_close(run_model(parse(text).SerializeToString(), [x]), [expected])
