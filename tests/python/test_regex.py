"""RegexFullMatch against ONNX Runtime, which matches with RE2."""

import itertools
import random
from contextlib import closing

import numpy as np
import pytest
from abi import ROOT, OdlaError
from client import Client, assert_close
from models import parse
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException
from reference import run_onnxruntime

LETTERS = "abAkK\u212asſéÉ<>-&~ :,1٣[]{}\n\v_"
PAIRS = ["".join(pair) for pair in itertools.product("abÉ<-\n]{ 1", repeat=2)]
TEXTS = np.array(["", *LETTERS, *PAIRS, "<a>", "a.b", "a{,2}", "a{01}", "a{1, 2}"], object)
MATCHED = r"""
    \<a\> (?i)é (?i)k (?i)[^s] (?i)\W (?i)[[:^lower:]] \d \D \w \W \s \S [\s\d] [^\S] [[:space:]]
    a\b.? É\b.? a\B.? \b{start}a [a&&b] [a~~b] [+--a] [a[b] [[a]] []-a] [--a] [\d-a] [\<] [^\s\S]
    \Qa.b\E \Q[ a\Q\E* a+\Q\E? \141 \12 [\101-\132] \x61\x{c9} a{,2} a{01} { a{1,1000} (a{2}){0,500}
    (?s). (?m)a$\n (?m)\n^a a(?i)b|é (?P<n>a)(?<m>b) (?U)a+? (|a)*
"""
NOT_RE2 = r"""
    (?x)a (?u)a (?R)a \u0061 \U00000061 \1 \8 \Z \é a** a{2}{2} a*+ a{1001} (a{2}){501} a{2,1} a)(b
    [[:foo:]] [b-a] [a [a-\d] [\b] (?=a) \x6 \x{110000} \
"""
SINGLES = "aabkéÉ<-&~ :,1[[]]^$.|(()){}*+?"
PIECES = r"""
    \< \b \B \d \S \w \W \Q \E \1 \141 \x{e9} \A \z \n \v \- \] \\ && --
    (?i: (?s: (?m: (?-i: (?P<n> [^ [:alpha:] [:^upper:] {2} {1,} {,2} {01} {0}
"""


def model(pattern: str) -> bytes:
    parsed = parse('g (string[n] x) => (bool[n] y) { y = RegexFullMatch<pattern = "">(x) }')
    parsed.graph.node[0].attribute[0].s = pattern.encode()
    return bytes(parsed.SerializeToString())


def is_re2(pattern: str) -> bool:
    try:
        run_onnxruntime(model(pattern), [TEXTS[:1]])
    except (Fail, RuntimeException):
        return False
    return True


def check(client: Client, pattern: str) -> None:
    source = model(pattern)
    [found], [expected] = client.run_model(source, [TEXTS]), run_onnxruntime(source, [TEXTS])
    assert [*TEXTS[found]] == [*TEXTS[expected]], pattern


@pytest.mark.parametrize("pattern", [*MATCHED.split(), "", "a{1, 2}"])
def test_a_pattern_matches_as_in_re2(compiled: Client, pattern: str) -> None:
    check(compiled, pattern)


@pytest.mark.parametrize("pattern", NOT_RE2.split())
def test_what_re2_refuses_is_refused(compiled: Client, pattern: str) -> None:
    assert not is_re2(pattern)
    with pytest.raises(OdlaError, match=r"ODLA_INVALID_PARAM.*pattern"):
        compiled.load(model(pattern))


@pytest.mark.parametrize("pattern", [r"\pL", r"[\P{Greek}]", r"\C"])
def test_unicode_classes_and_single_bytes_are_unsupported(compiled: Client, pattern: str) -> None:
    with pytest.raises(OdlaError, match=r"ODLA_UNSUPPORTED_OP.*not supported in a pattern"):
        compiled.load(model(pattern))


def test_random_patterns(compiled: Client) -> None:
    generator, matched = random.Random(1), 0
    for _ in range(400):
        body = "".join(generator.choices([*SINGLES, *PIECES.split()], k=generator.randint(1, 5)))
        pattern = generator.choice(["%s", "(?i)%s", "[%s]", "(?i)[%s]*"]) % body
        if is_re2(pattern):
            check(compiled, pattern)
            matched += 1
        else:
            with pytest.raises(OdlaError, match="pattern"):
                compiled.load(model(pattern))
    assert matched > 150


def test_a_stored_executable_keeps_what_re2_lacks_and_corrects_the_rest() -> None:
    r"""The file is of version 1, and has the patterns `(?x) \w b`, `\<a\>` and `(?i)é`."""
    with closing(Client()) as launcher:
        launcher.load_executable(ROOT / "tests/fixtures/version1-regex.odla")
        found = launcher.infer([np.array(["ab", "<a>", "É", "éb"], object)])
    assert_close(np.array(found), np.eye(3, 4, dtype=bool))
