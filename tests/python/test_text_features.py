"""The operators of scikit-learn's text pipelines, against ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from client import Client
from models import check
from nodes import check_stored, node, refused
from reference import uniform
from session import Array

RULES: list[dict[str, Any]] = [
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
    return node("Tokenizer", x, **usual | settings)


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
        check(*node("MurmurHash3", x, positive=positive, seed=-3))


def counter(tokens: Array, **pool: Any) -> tuple[onnx.ModelProto, list[Array]]:
    grams = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1, "mode": "TFIDF"}
    places = {"ngram_counts": [0, 2], "ngram_indexes": [0, 1, 2], "weights": [0.5, 2.0, 3.0]}
    return node("TfIdfVectorizer", tokens, domain="", **grams, **places, **pool)


STORED = {
    "matches": lambda: tokenizer(texts(9), mark=1, **RULES[2]),
    "characters": lambda: tokenizer(texts(9), **RULES[5]),
    "separators": lambda: tokenizer(texts(9), **RULES[8]),
    "hashes": lambda: node("MurmurHash3", texts(9), positive=0, seed=5),
    "numbers": lambda: counter(uniform(0, 3, 2, 30, dtype=np.int32), pool_int64s=[0, 2, 1, 2]),
    "words": lambda: counter(np.array([list("abcacbcc")], object), pool_strings=list("acbc")),
}


@pytest.mark.parametrize("name", STORED)
def test_they_are_stored_and_exported(compiled: Client, tmp_path: Path, name: str) -> None:
    model, inputs = STORED[name]()
    check_stored(compiled, tmp_path, model, inputs)
