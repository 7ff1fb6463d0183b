"""Source as it comes from web pages, PDFs and Windows."""

import pytest

import cudabench
from cudabench import CompileError

CLEAN = """\
#include "stdio.h"
#define HALF \\
    0.5f
// A comment.
__global__ void k(float* x, int n) {
    if (n - 1 > 0) x[0] = x[1] * HALF;
    printf("it's %c\\n", 'a');
}
"""
OTHER_SCRIPTS = CLEAN.replace("A comment.", "Größe “naïve” 向量加法 привет 🙂 it's ×")

TEXTS = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "odd spaces": CLEAN.replace("    ", "\u00a0\u2003\u3000\u202f"),
    "zero width": CLEAN.replace("float", "flo\u200bat\u00ad\u2060"),
    "smart quotes": CLEAN.replace('"stdio.h"', "“stdio.h”").replace(
        "\"it's %c\\n\", 'a'", "“it's %c\\n”, ‘a’"
    ),
    "full width": CLEAN.replace("(n", "（n").replace("HALF;", "HALF；"),
    "pdf": CLEAN.replace("fl", "ﬂ").replace("*", "∗").replace("-", "−"),
    "dash": CLEAN.replace("-", "–"),
    "space after backslash": CLEAN.replace("\\\n", "\\ \u00a0\n"),
    "comments": OTHER_SCRIPTS,
    "colour codes": CLEAN.replace("void", "\x1b[1;32mvoid\x1b[0m"),
    "dos end": CLEAN + "\x1a",
}
FILES = {
    **{
        name: OTHER_SCRIPTS.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
    },
    "latin-1": CLEAN.replace("A comment.", "Größe").replace("    if", "\xa0\xa0\xa0\xa0if").encode("latin-1"),
    "shift-jis": CLEAN.replace("A comment.", "計算機能").encode("shift-jis"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_compiles_as_clean_text_does(name):
    assert TEXTS[name] != CLEAN
    assert cudabench.compile(TEXTS[name]).ptx == cudabench.compile(CLEAN).ptx


@pytest.mark.parametrize("name", FILES)
def test_files_and_headers_in_any_encoding(name, tmp_path):
    (tmp_path / "kernel.cu").write_bytes(FILES[name])
    assert cudabench.compile(tmp_path / "kernel.cu").ptx == cudabench.compile(CLEAN).ptx
    assert "k" in cudabench.compile('#include "kernel.cu"', name="main.cu", include_dirs=[tmp_path])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["é", "µs", "°C", "© 2020"])
def test_a_short_file_keeps_its_one_foreign_character(word, encoding, tmp_path):
    escaped = "".join(f"\\{byte:03o}" for byte in word.encode())
    (tmp_path / "kernel.cu").write_bytes(f'__global__ void k() {{ printf("{word}"); }}'.encode(encoding))
    assert (
        cudabench.compile(tmp_path / "kernel.cu").ptx
        == cudabench.compile(f'__global__ void k() {{ printf("{escaped}"); }}').ptx
    )


def test_strings_keep_their_characters():
    source = 'static_assert(sizeof("“a”\u00a0") == 10 && sizeof(R"(—")") == 5 && 1\'000\u00a0== 1\'000);'
    assert cudabench.compile(source).diagnostics == ()


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("n = n × 2;", r"U\+00D7 MULTIPLICATION SIGN.*Did you mean \*"),
        ("n = –n;", r"U\+2013 EN DASH"),
        ("n = n²;", r"U\+00B2"),
        ("int с = n;", r"U\+0441 CYRILLIC"),
        ("n = 1;\0", r"U\+0000"),
    ],
)
def test_a_character_that_cannot_be_mended_is_named(code, named):
    with pytest.raises(CompileError, match=f"line 3: .*{named}") as caught:
        cudabench.compile(f"// × is fine here\n__global__ void k(int n) {{\n    {code}\n}}")
    assert [each.line for each in caught.value.diagnostics if each.severity == "error"] == [3]
