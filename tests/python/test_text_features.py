"""The tokeniser and the hash of scikit-learn's text pipelines, against ONNX Runtime."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from client import Client
from models import assert_all_close, check
from nodes import node, refused
from reference import run_onnxruntime, uniform
from session import Array

RULES = [
    {"tokenexp": "[a-zA-Z0-9_]+"},
    {"tokenexp": r"\b\w\w+\b|é"},
    {"tokenexp": "a|ab|abb+?", "mincharnum": 2},
    {"tokenexp": "^a|[bé]{1,3}", "mincharnum": 3},
    {"tokenexp": "b*"},
    {"tokenexp": "."},
    {"separators": [""]},
    {"separators": [" ", "[.]", r"\?", ","]},
    {"separators": ["a|ab", "^b|é$"], "mincharnum": 2},
]


def texts(*shape: int) -> Array:
    letters = np.array(list("aabbbé界 ,.\n"))
    lengths = uniform(0, 20, int(np.prod(shape)), dtype=int)
    drawn = ["".join(letters[uniform(0, len(letters), length, dtype=int)]) for length in lengths]
    return np.array(drawn, object).reshape(shape)


def tokenizer(x: Array, **settings: Any) -> tuple[onnx.ModelProto, list[Array]]:
    usual = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    return node("Tokenizer", x, domain="com.microsoft", **usual | settings)


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("mark", [0, 1])
def test_tokens(rule: dict[str, Any], mark: int) -> None:
    for x in texts(200), texts(3, 4), np.array(["", ""], object):
        check(*tokenizer(x, mark=mark, **rule))


def test_a_tokenizer_without_a_sound_rule_is_refused() -> None:
    for settings, message in [
        ({}, "expected separators or a tokenexp"),
        ({"tokenexp": "a("}, "not valid for RE2"),
        ({"tokenexp": "a", "mincharnum": 0}, "mincharnum"),
        ({"tokenexp": ".", "mincharnum": 2}, "mincharnum"),
    ]:
        refused(f'node "y0".*{message}', *tokenizer(texts(2), **settings))


@pytest.mark.parametrize("positive", [0, 1])
def test_hashes(positive: int) -> None:
    numbers = uniform(0, 1e9, 3, 7)
    for x in texts(5, 9), *(numbers.astype(code) for code in "iIlLfd"):
        check(*node("MurmurHash3", x, domain="com.microsoft", positive=positive, seed=-3))


@pytest.mark.parametrize("rule", [RULES[2], RULES[5], RULES[8], None], ids=str)
def test_they_are_stored_and_exported(compiled: Client, tmp_path: Path, rule: Any) -> None:
    hashing = node("MurmurHash3", texts(9), domain="com.microsoft", positive=0, seed=5)
    model, inputs = tokenizer(texts(9), mark=1, **rule) if rule else hashing
    expected = run_onnxruntime(model.SerializeToString(), inputs)
    compiled.load(model.SerializeToString())
    compiled.store(tmp_path / "exported")
    assert_all_close(run_onnxruntime((tmp_path / "exported").read_bytes(), inputs), expected)
    with closing(compiled.session.compile()) as executable:
        executable.store(tmp_path / "stored")
    compiled.load_executable(tmp_path / "stored")
    assert_all_close(compiled.infer(inputs), expected)
