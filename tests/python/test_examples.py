"""The C examples that take any model."""

import subprocess
from pathlib import Path

import abi
import numpy as np
import pytest
from onnx import TensorProto, helper
from programs import bench_module, launch, write_identity, write_model
from reference import normal

pytestmark = pytest.mark.usefixtures("scratch_folder")

# One layer with one head, in which every token depends on all before it, and on its position.
DECODER = """decoder (
    int64[1, new] input_ids, int64[1, all] attention_mask, int64[1, new] position_ids,
    float[1, 1, old, 8] "past_key_values.0.key"
) => (float[1, new, v] logits, float[1, 1, all, 8] "present.0.key") {
    words = Gather(embedding, input_ids)
    places = Gather(embedding, position_ids)
    sum = Add(words, places)
    x = Unsqueeze(sum, one)
    "present.0.key" = Concat<axis = 2>("past_key_values.0.key", x)
    keys = Transpose<perm = [0, 1, 3, 2]>("present.0.key")
    scores = MatMul(x, keys)
    mask = Cast<to = 1>(attention_mask)
    masked = Mul(scores, mask)
    weights = Tanh(masked)
    mixed = MatMul(weights, "present.0.key")
    state = Squeeze(mixed, one)
    logits = MatMul(state, unembedding)
}"""


@pytest.fixture(scope="module")
def examples(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The folder of the built programs."""
    folder, library = tmp_path_factory.mktemp("examples"), abi.LIBRARY_PATH
    flags = [f"-I{abi.ROOT}/include", str(library), f"-Wl,-rpath,{library.parent}", "-lm"]
    for name in "run_model", "generate":
        source = f"{abi.ROOT}/examples/{name}.c"
        subprocess.run(["cc", source, "-o", str(folder / name), *flags], check=True)
    return folder


@pytest.mark.parametrize("element", [*range(1, 14), TensorProto.BFLOAT16])
def test_run_model_takes_every_type(examples: Path, element: int) -> None:
    dtype = helper.tensor_dtype_to_np_dtype(element)
    lines = launch(examples / "run_model", write_identity(dtype), 3).splitlines()
    given, result = (line.split(maxsplit=2)[2] for line in lines[:2])
    assert given == result
    assert given.startswith(f"{dtype.name.replace('object', 'string')}[1, 3] ")


@pytest.mark.parametrize("element", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_run_model_prints_half_floats(examples: Path, element: int) -> None:
    values = np.array([1.5, -96, 2**-20, -np.inf, np.nan], np.float32)
    text = f"g () => (y) {{ y = Cast<to = {element}>(c) }}"
    shown = launch(examples / "run_model", write_model(text, c=values))
    assert "[5] 1.5 -96 9.537e-07 -inf nan\n" in shown


def test_the_examples_name_mistakes(examples: Path) -> None:
    model = write_identity(np.dtype("f4"))
    assert "absent.onnx" in launch(examples / "run_model", "absent.onnx", status=1)
    assert 'found "big"' in launch(examples / "run_model", model, "big", status=1)
    assert "inputs of a decoder" in launch(examples / "generate", model, 1, 1, status=1)


def test_generate_gives_the_tokens_of_onnxruntime(
    examples: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("ODLA_LIBRARY", str(abi.LIBRARY_PATH))
    generation = bench_module("generation")
    vocabulary = max(generation.PROMPT) + 1
    tables = {"embedding": normal(vocabulary, 8), "unembedding": normal(8, vocabulary)}
    model = write_model(DECODER, one=np.array([1]), **tables)
    expected, _ = generation.with_onnxruntime(model, 1)
    assert len(set(expected)) > 10
    assert generation.with_odla(examples / "generate", model, 2)[0] == expected


def test_a_chat_that_takes_back_a_turn_answers_as_if_it_never_was(examples: Path) -> None:
    tables = {"embedding": normal(200, 8), "unembedding": normal(8, 200)}
    model = write_model(DECODER, one=np.array([1]), **tables)

    def answers(turns: str) -> list[str]:
        command = [str(word) for word in (examples / "generate", model, 6)]
        printed = subprocess.run(command, input=turns, text=True, capture_output=True, check=True)
        return [line[8:] for line in printed.stdout.splitlines() if line.startswith("tokens:")]

    first, regretted, second = answers("1 2 3\n4 5\n- 6 7 8\n")
    assert [first, second] == answers("1 2 3\n6 7 8\n") and second != regretted
    assert answers(f"1 2 3 {first} 6 7 8\n") == [second]
