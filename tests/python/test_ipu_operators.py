"""The custom operators of models that were written for an IPU."""

import numpy as np
from client import Client
from reference import normal, uniform
from test_elementwise import gelu_by_tanh


def test_ipu_operators(odla: Client) -> None:
    x, segments = normal(2, 3, 4, 4), uniform(0, 3, 2, 4, dtype=np.uint32)
    odla.check(odla.CustomOp([x], "custom_IpuGelu", "", ["y"]), [gelu_by_tanh(x)])
    distances = abs(segments[:, None, :, None].astype(np.float32) - segments[:, None, None])
    mask = odla.CustomOp([segments, x], "custom_IpuAttentionMask", "", ["mask"])
    odla.check(mask, [-10_000 * np.tanh(distances)], np.float32)
