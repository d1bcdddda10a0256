"""Suppression, and the last layers of detectors."""

import ctypes
from typing import Any

import numpy as np
import pytest
from abi import OdlaError, Value
from client import Client
from reference import ints, normal, onnx_result, uniform
from session import Array


def survivors(boxes: Array, scores: Array, most: int, overlap: float, least: float) -> Array:
    """Rows of (image, class, box), by ONNX Runtime."""
    limits = [ints(most), np.array([overlap], np.float32), np.array([least], np.float32)]
    operands = [boxes.astype(np.float32), scores.astype(np.float32), *limits]
    return onnx_result("NonMaxSuppression", *operands)


@pytest.mark.parametrize("least", [0.2, 2])
def test_suppression(odla: Client, least: float) -> None:
    boxes, scores = uniform(0, 1, 2, 40, 4), uniform(0, 1, 2, 3, 40)
    result = odla.NMS(boxes, scores, 9, 0.1, least, ("INT32", [54, 3]))
    odla.check(result, survivors(boxes, scores, 9, 0.1, least), np.int32)


def test_suppression_keeps_to_its_bound(compiled: Client) -> None:
    result = compiled.NMS(
        uniform(0, 1, 1, 9, 4), uniform(0, 1, 1, 2, 9), 3, 1, 0, ("INT64", [3, 3])
    )
    with pytest.raises(OdlaError, match="INVALID_PARAM"):
        compiled.run(result)


def decode(priors: Array, offsets: Array, coding: int) -> Any:
    sides = priors[:, 2:] - priors[:, :2]
    if coding != 2:
        return priors + offsets * (np.tile(sides, 2) if coding == 3 else 1)
    centres, halves = (
        priors[:, :2] + sides * (0.5 + offsets[:, :2]),
        sides * np.exp(offsets[:, 2:]) / 2,
    )
    return np.concatenate([centres - halves, centres + halves], 1)


@pytest.mark.parametrize("coding", [1, 2, 3])
@pytest.mark.parametrize("shared", [0, 1])
@pytest.mark.parametrize("room", [4, 20])
def test_detection_output(odla: Client, coding: int, shared: int, room: int) -> None:
    corners, variances = uniform(0, 0.5, 30, 2), uniform(0.01, 0.03, 30, 4)
    priors = np.concatenate([corners, corners + 0.4], 1)
    offsets, scores = normal(2, 30, 1 if shared else 3, 4), uniform(0, 1, 2, 30, 3)
    rows, counts = [], []
    for image in range(2):
        found = []
        for label in [1, 2]:
            boxes = decode(priors, offsets[image, :, 0 if shared else label] * variances, coding)
            own = scores[image, :, label]
            best = np.argsort(-own)[:8]
            kept = best[survivors(boxes[None, best], own[None, None, best], 8, 0.4, 0.6)[:, 2]]
            found += [[image, label, own[at], *boxes[at]] for at in kept]
        rows += sorted(sorted(found, key=lambda row: -row[2])[:room], key=lambda row: row[1])
        counts.append(min(len(found), room))
    rows += [[-1, 0, 0, 0, 0, 0, 0]] * (2 * room - len(rows))

    inputs = [offsets.reshape(2, -1), scores.reshape(2, -1), np.stack([priors, variances])]
    attributes = (0, 0.6, room, 3, shared, coding, 0.4, 8, 1.0)
    results = odla.CustomOp(inputs, "DetectionOutput", "", ["detections"], *attributes)
    odla.check(results, [np.array(counts), np.array([[rows]])], np.float32)


@pytest.mark.parametrize(("eta", "count"), [(1.0, 2), (0.8, 1)])
def test_eta_lowers_the_overlap_that_is_allowed(compiled: Client, eta: float, count: int) -> None:
    priors = np.array([[[0, 0, 1, 1], [0, 0, 1, 0.6]], np.ones((2, 4))], np.float32)
    inputs = [np.zeros((1, 8), np.float32), np.array([[0.9, 0.8]], np.float32), priors]
    compiled.CustomOp(inputs, "DetectionOutput", "", ["rows"], -1, 0.0, -1, 1, 1, 1, 0.7, -1, eta)
    results = [Value(), Value()]
    for name, result in zip(["detection-output-size", "rows"], results, strict=True):
        compiled.FindValueById(name, ctypes.byref(result))
    counts, rows = compiled.run(results)
    assert counts.tolist() == [count]
    assert rows[0, 0, :, 0].tolist() == [0] * count + [-1] * (2 - count)


def test_yolo_post_process(odla: Client) -> None:
    anchors = [116, 90, 156, 198, 373, 326, 30, 61, 62, 45, 59, 119, 10, 13, 16, 30, 33, 23]
    heads = [normal(1, 3 * 7, side, side) - 1.2 for side in (13, 26, 52)]
    decoded = []
    for head, sizes in zip(heads, np.reshape(anchors, (3, 3, 2)), strict=True):
        side = head.shape[-1]
        fields = head.reshape(3, 7, side, side).transpose(2, 3, 0, 1).astype(float)
        odds, cells = 1 / (1 + np.exp(-fields)), np.stack(np.meshgrid(*[range(side)] * 2), -1)
        # An image of 832 by 624 is halved, and lies 52 pixels below the top of the square.
        centres = ((odds[..., :2] + cells[:, :, None]) / side * 416 - [0, 52]) * 2
        halves = np.exp(fields[..., 2:4]) * sizes
        corners = [(centres - halves)[..., ::-1], (centres + halves)[..., ::-1]]
        decoded.append(
            np.concatenate([*corners, odds[..., 4:5] * odds[..., 5:]], -1).reshape(-1, 6)
        )
    table = np.concatenate(decoded)
    kept = survivors(table[None, :, :4], table[:, 4:].T[None], 63, 0.45, 0.3)
    expected, counts = np.zeros((2, 63, 5), np.float32), np.zeros(2, np.uint32)
    for _, label, box in kept:
        expected[label, counts[label]] = table[box, [0, 1, 2, 3, 4 + label]]
        counts[label] += 1

    assert counts.all()
    odla.check(
        odla.PostProcess(np.uint32(832), np.uint32(624), *heads, "boxes"), [expected, counts]
    )
