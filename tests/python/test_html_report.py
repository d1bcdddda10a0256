"""The page of `odla inspect --html`, as far as it can be checked without a browser."""

import json
import re
import shutil
from pathlib import Path

import pytest
from programs import launch, odla, write_model


@pytest.fixture
def page(scratch_folder: None) -> str:
    model = write_model("g (float[4] x) => (float[4] y) { y = Neg(x) }")
    odla("inspect", model, "--runs", 1, "--html", "page.html")
    return Path("page.html").read_text()


def test_both_axes_of_each_chart_have_a_label(page: str) -> None:
    labels = {
        re.findall(r'<svg id="(\w+)"', figure)[0]: dict(re.findall(r'"axis (.)">([^<]+)', figure))
        for figure in re.findall(r"(?s)<figure>.*?</figure>", page)
    }
    assert labels == {
        "times": {"x": "Step", "y": "Median time"},
        "arena": {"x": "Step", "y": "Offset in the arena"},
    }


def style_at(page: str, width: int, selector: str) -> dict[str, str]:
    """What the rules that list `selector` declare, in a window of that width."""

    def applying(block: re.Match[str]) -> str:
        is_upper_bound = re.search("<|max-", block[1]) is not None
        return block[3] if (width <= int(block[2])) == is_upper_bound else ""

    sheet = re.sub(r"(?s)/\*.*?\*/", "", re.findall(r"(?s)<style>(.*)</style>", page)[0])
    sheet = re.sub(r"(?s)@media \((\D*)(\d+)px\) \{(.*?)\n\}", applying, sheet)
    rules = re.findall(r"\s*([^{}]+?) \{([^}]*)\}", sheet)
    own = ";".join(body for selectors, body in rules if selector in selectors.split(", "))
    return dict(re.findall(r"([\w-]+): ([^;]+);", own))


@pytest.mark.parametrize(("width", "is_beside"), [(400, False), (1000, False), (1001, True)])
def test_the_details_float_only_in_a_column_of_their_own(
    page: str, width: int, is_beside: bool
) -> None:
    assert style_at(page, width, "#inside")["grid-template-columns"].endswith("px") == is_beside
    assert ("position" in style_at(page, width, "#details")) == is_beside


NAMES = [
    "/bert/encoder/layer.{}/attention/self/query/MatMul",
    "/layer3/layer3.{}/downsample/downsample.0/Conv",
    "model.layers.{}.post_attention_layernorm",
    "/down_blocks.1/attentions.{}/transformer_blocks.0/to_q/MatMul",
    "StatefulPartitionedCall/block_{}_expand_relu/Relu6",
    "a_long_name_without_any_path_{}",
]


@pytest.mark.skipif(not shutil.which("node"), reason="the script needs Node.js")
@pytest.mark.parametrize("room", [22, 30, 80])
def test_a_shortened_name_keeps_its_numbers(page: str, room: int) -> None:
    [function] = re.findall(r"(?ms)^function shorten\(.*?^\}", page)
    names = [name.format(layer) for name in NAMES for layer in (1, 11)]
    forms = f"{json.dumps(names)}.map((name) => shorten(name, (text) => text.length <= {room}))"
    found = json.loads(launch(Path("node"), "-p", f"{function}; JSON.stringify({forms})"))
    for name, form in zip(names, found, strict=True):
        assert len(form) <= room and (form == name or len(name) > room)
        assert re.findall(r"\d+", form) == re.findall(r"\d+", name)
        assert re.fullmatch(".+".join(map(re.escape, form.split("…"))), name)
        assert not form.endswith("…")
