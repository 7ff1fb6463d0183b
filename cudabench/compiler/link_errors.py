"""The linker's errors, with the user's line and the way out."""

import re
from collections.abc import Mapping, Sequence

from cudabench.compiler import diagnostics, names, text
from cudabench.errors import CompileError, Diagnostic
from cudabench.ptx import statements
from cudabench.ptx.link import LinkError

# libcu++ calls such a function where the target lacks an instruction.
_LACKING = re.compile(r"__cuda_(?:ptx_)?(\w+)_is_not_supported_(?:before|in)_SM_(\d+[af]?)\w*")


def spell(symbol: str) -> str:
    """Return a symbol's name as in the source, without its parameters."""
    scopes = names.scopes(re.sub(r"^_ZNK", "_ZN", symbol))  # K marks a const member function
    last = scopes[-1]
    # These members have a code in the place of a name.
    if symbol.startswith("_ZN") and (
        code := re.search(rf"{len(last)}{re.escape(last)}([CD]\d|[a-z]\w)[EI]", symbol)
    ):
        scopes.append({"C": last, "D": f"~{last}"}.get(code[1][0], "operator"))
    return "::".join(scopes)


def explain(error: LinkError, subject: str, files: Mapping[str, str], linked: Sequence[str]) -> CompileError:
    """Word an error for `subject`. `linked` has the PTX of the programs that it is linked with."""
    name = spell(error.symbol)
    message = str(error)
    if lacking := _LACKING.fullmatch(error.symbol):
        message = f"{lacking[1]} needs sm_{lacking[2]} or later."
    elif error.kind == "undefined":
        message = f"{name} is declared but not defined. {_way_out(name, files, linked)}"
    places = [place for place in error.places if place[0] in files]
    file, line = places[0] if places else _first_mention(name, error.units[0], files)
    diagnostic = Diagnostic("error", file, line, message, diagnostics.quote(files, file, line))
    return CompileError(f"{subject} did not link.\n\n{diagnostic}", f"error: {error}", [diagnostic])


def _way_out(name: str, files: Mapping[str, str], linked: Sequence[str]) -> str:
    namesakes = [
        symbol
        for ptx in linked
        for symbol in statements.split(ptx).symbols
        if symbol.defined and symbol.linkage and spell(symbol.name) == name
    ]
    if namesakes:
        return (
            'A linked program defines it with other parameters, or only one of the two has extern "C". '
            "Make the declaration agree with the definition."
        )
    how = (
        "If another cell defines it, give that cell -p NAME and this one --link NAME "
        "(in cudabench.compile: link=[program])."
    )
    if not linked:
        return how
    return (
        f"No linked program has it. {how} What is static, inline or a template cannot be linked: "
        "remove static or inline, or share it in a %%cuda_header cell."
    )


def _first_mention(name: str, file: str, files: Mapping[str, str]) -> tuple[str | None, int | None]:
    code = text.code_only(files.get(file, ""))
    mention = re.search(rf"\b{re.escape(names.last(name))}\b", code)
    return (file, code.count("\n", 0, mention.start()) + 1) if mention else (None, None)
