"""The manual and the headers: samples compile, links lead somewhere, functions have comments."""

import json
import re
import subprocess
from pathlib import Path

import abi
import pytest
from programs import launch

PAGES = [
    *abi.ROOT.glob("*.md"),
    *abi.ROOT.glob("docs/*.md"),
    *abi.ROOT.glob("examples/**/*.md"),
]
HEADERS = sorted((abi.ROOT / "include/ODLA").glob("*.h"))

# What a fragment may use without declaring it.
PRELUDE = "".join(f"#include <ODLA/{header.name}>\n" for header in HEADERS)
PRELUDE += "".join(
    f"#include <{name}.h>\n" for name in ["math", "stdbool", "stdio", "stdlib", "string"]
)
PRELUDE += "".join(
    f"extern odla_{name} {name};\n" for name in ("computation", "context", "device", "executable")
)
CPP_PRELUDE = """#include <ODLA/odla.hpp>
extern odla::Computation computation;
extern odla::Executable executable;
extern odla::Context context;
"""
COMPILERS = {"c": (["cc", "-std=gnu99"], PRELUDE), "cpp": (["c++", "-std=c++11"], CPP_PRELUDE)}
FLAGS = ["-Wall", "-Wextra", "-Werror", f"-I{abi.ROOT}/include"]


def samples(*languages: str) -> list[object]:
    """Each block of code in one of the languages, named by its page and line."""
    found: list[object] = []
    for page in sorted(PAGES):
        text = page.read_text()
        for block in re.finditer(r"(?ms)^ *```(\w+)\n(.*?)^ *```", text):
            if block[1] in languages:
                line = text.count("\n", 0, block.start()) + 1
                found.append(pytest.param(block[1], block[2], id=f"{page.name}:{line}"))
    return found


def complaints(language: str, source: str, *flags: str) -> str:
    """What the compiler says against `source`."""
    path = Path(f"sample.{language}")
    path.write_text(source)
    command = [*COMPILERS[language][0], *FLAGS, str(path), *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr


@pytest.mark.parametrize(("language", "code"), samples(*COMPILERS))
@pytest.mark.usefixtures("scratch_folder")
def test_a_sample_compiles(language: str, code: str) -> None:
    if "int main(" in code:
        link = str(abi.LIBRARY_PATH), f"-Wl,-rpath,{abi.LIBRARY_PATH.parent}", "-pthread", "-lm"
        assert complaints(language, code, *link) == ""
        if "examples/digits/digits.onnx" in code:
            Path("examples").symlink_to(abi.ROOT / "examples")
            launch(Path("a.out").absolute())
        return
    # A fragment is either statements or definitions.
    prelude = COMPILERS[language][1]
    flags = "-fsyntax-only", "-Wno-unused", "-Wno-unused-parameter"
    as_body = complaints(language, f"{prelude}int sample(void) {{\n{code}return 0;\n}}\n", *flags)
    assert not as_body or not complaints(language, prelude + code, *flags), as_body


@pytest.mark.parametrize(("language", "code"), samples("json", "sh"))
def test_a_sample_parses(language: str, code: str) -> None:
    if language == "json":
        assert json.loads(code)
    else:
        subprocess.run(["bash", "-n"], input=code, text=True, check=True)


@pytest.mark.parametrize(("language", "code"), samples("python"))
def test_a_sample_in_python_runs_or_compiles(language, code, monkeypatch):
    program = compile(code, language, "exec")
    if "examples/digits/digits.onnx" in code:
        monkeypatch.chdir(abi.ROOT)
        exec(program, {})  # noqa: S102


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere() -> None:
    broken = []
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
        for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_each_c_function_has_a_comment() -> None:
    text = "".join(header.read_text() for header in HEADERS)
    text = re.sub(r"(?m)^(#|__attribute__).*\n", "", text)
    found = re.findall(r"(?m)^(.*)\n(?=(?!typedef)\w[\w *]*?(\w+)\()", text)
    # The pattern must have seen them all. TVM's own headers declare those that begin with TVM.
    symbols = launch(Path("nm"), "--dynamic", "--defined-only", abi.LIBRARY_PATH).split()[2::3]
    exported = {name for name in symbols if not name.startswith("TVM")}
    assert "odla_Relu" in exported
    assert exported <= {name for _, name in found}
    assert [name for above, name in found if not above.startswith("//")] == []


def test_each_public_cpp_function_has_a_comment() -> None:
    text = "".join(header.read_text() for header in abi.ROOT.glob("include/**/*.hpp"))
    text = re.sub(r"(?ms)^namespace detail \{.*?^\}  // namespace detail", "", text)
    text = re.sub(r"(?ms)^ private:.*?^\};", "", text)
    # A blank line or `public:` comes before each function, and none is inside one.
    functions = [part for part in re.split(r"\n\n| public:\n", text) if re.search(r"\w\(", part)]
    assert any("run_async()" in function for function in functions)
    assert [function for function in functions if not function.lstrip().startswith("//")] == []
