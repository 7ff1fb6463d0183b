"""The PTX parser answers mangled text with a clear error. No public call can hand it any."""

import random
import re

import pytest
from support import cases, prepare

from cudabench.ptx.parser import parse
from cudabench.ptx.syntax import PtxError

PIECES = [
    *"{}[]();,:@!|<>+-=\"'\\.%$ \n\0é²",
    "0f",
    "0x",
    "1e",
    "9" * 5000,
    ".reg",
    ".loc",
    ".func",
    "/*",
    "1/0",
    "(" * 5000,
]


def mangle(text, rng):
    start = rng.randrange(len(text))
    end = start + rng.choice([0, 1, 1, 3, 40])
    other = rng.randrange(len(text))
    middle = rng.choice(["", rng.choice(PIECES), rng.choice(PIECES), text[other : other + 30]])
    return text[:start] if rng.random() < 0.1 else text[:start] + middle + text[end:]


@pytest.mark.parametrize("name", ["virtual_shapes", "inline_ptx", "printf_formats", "conv1d_constant"])
def test_mangled_text_parses_or_names_its_line(name):
    text, rng, refused = prepare("kernels", cases("kernels")[name])[0].kernel.ptx, random.Random(name), 0
    assert any(function.body for function in parse(text).functions.values())
    for _ in range(400):
        mangled = mangle(mangle(text, rng), rng) if rng.random() < 0.5 else mangle(text, rng)
        try:
            parse(mangled)
        except PtxError as error:
            match = re.fullmatch(r"PTX line (\d+): .{10,150}", str(error))
            assert match and 1 <= int(match[1]) <= mangled.count("\n") + 1
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("mov.u32 a, 1\nret;", "line 4: expected ',' or ';', found 'ret'"),
        (".reg .b33 a;", "line 3: expected a type, found '.b33'"),
        ("a:\na:", "line 4: expected only one label a"),
        ("add.u32 a, 1 / 0;", "a divisor other than zero"),
        ("{ ret;", "found the end of the text"),
    ],
)
def test_errors_say_what_was_expected(body, message):
    with pytest.raises(PtxError, match=re.escape(message)):
        parse(f".version 8.0\n.entry k() {{\n{body}\n}}")
