"""TF-IDF of numbers and of strings, against ONNX Runtime."""

import numpy as np
import pytest
from client import Client
from reference import ints, onnx_result, uniform


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("text", [False, True])
def test_tf_idf(odla: Client, mode: str, text: bool) -> None:
    tokens, pool = uniform(0, 3, 2, 30, dtype=np.int64), ints(0, 2, 0, 1, 2, 2, 1, 0, 1)
    starts, columns, weights = ints(0, 2, 6), ints(0, 1, 2, 3, 4), uniform(1, 2, 5)
    expected = onnx_result(
        "TfIdfVectorizer",
        tokens,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        mode=mode,
        pool_int64s=pool,
        ngram_counts=starts,
        ngram_indexes=columns,
        weights=weights,
    )
    if text:
        tokens, pool = (x.astype(str).astype(object) for x in (tokens, pool))
    tables = (pool, starts, columns, weights)
    odla.check(odla.TFIDFVectorize(tokens, 1, 3, 2, f"TFIDF_{mode}", *tables, [2, 5]), expected)
