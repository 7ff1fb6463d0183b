"""The errors that remain without the host code, traced back to anything that was left out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cudabench.compiler import diagnostics
from cudabench.compiler.cpp.declarations import Declaration
from cudabench.compiler.cpp.outline import Include
from cudabench.compiler.cpp.preprocessor import WORD
from cudabench.compiler.host_code.attempt import Attempt
from cudabench.compiler.host_code.compiler_log import Error, cleaned
from cudabench.compiler.host_code.selection import Fate
from cudabench.errors import Diagnostic

_ECHO = re.compile(r'considered a host variable|does not apply here|incomplete type "void"')
_MOST_ADVICE = 2


def explain(attempt: Attempt, errors: Sequence[Error], log: str, own: Mapping[str, str]) -> list[Diagnostic]:
    """Return the diagnostics for the last attempt, whose errors and log these are."""
    traced = _without_echoes(attempt, list(dict.fromkeys(_traced(attempt, errors, set()))))
    found = [_about_host_function(attempt, each) or each.diagnostic for each in traced]
    unexplained = [
        index for index, each in enumerate(traced) if found[index] is each.diagnostic and each.file
    ]
    lacking = [index for index in unexplained if traced[index].lacks_a_name]
    # A header of the user's own can explain any error, since it may have had operators or overloads.
    suspects = [each for each in attempt.reached(log) if lacking or attempt.is_unknown(each)]
    if unexplained and suspects:
        index = (lacking or unexplained)[0]
        message = "\n    ".join([found[index].message, *_about_headers(attempt, suspects, own)])
        found[index] = replace(found[index], message=message)
    warnings = [
        each for each in diagnostics.parse(cleaned(log, attempt.is_orphan), own) if each.severity == "warning"
    ]
    return list(dict.fromkeys([*found, *warnings]))


def _traced(attempt: Attempt, errors: Sequence[Error], seen: set[Declaration]) -> Iterator[Error]:
    """Put before each error those for which something that it needs was dropped, or else in its place."""
    fates = attempt.selection.fates
    gone = [each for each in attempt.causes if each not in fates and not _is_host_function(each)]
    for error in errors:
        quoted = set(error.quoted_names)
        mentioned = quoted | _words_on_line(attempt, error)
        for each in gone:
            could_declare_anything = error.lacks_a_name and not each.names and each.kind != "alias"
            if each not in seen and (could_declare_anything or mentioned.intersection(each.names)):
                seen.add(each)
                yield from _traced(attempt, attempt.causes[each], seen)
        if not (error.lacks_a_name and any(quoted.intersection(each.names) for each in gone)):
            yield error


def _without_echoes(attempt: Attempt, errors: Sequence[Error]) -> list[Error]:
    """Drop what NVRTC says when a parameter's unknown type makes it take a kernel for a host variable."""
    outline = attempt.outline

    def declaration(error: Error) -> tuple[Declaration, ...]:
        if error.file not in outline.files:
            return ()
        return tuple(outline.around(error.file, outline.offset(error.file, error.line, error.column)))

    confused = {declaration(each) for each in errors if "is undefined" in each.words}
    confused = {around for around in confused if around and around[-1].is_marked}
    return [each for each in errors if not (_ECHO.search(each.words) and declaration(each) in confused)]


def _words_on_line(attempt: Attempt, error: Error) -> set[str]:
    outline = attempt.outline
    if error.file not in outline.files:
        return set()
    start = outline.offset(error.file, error.line, 0)
    return set(
        WORD.findall(outline.files[error.file].plain, start, outline.offset(error.file, error.line + 1, 0))
    )


def _is_host_function(each: Declaration) -> bool:
    return each.kind == "function" and not each.is_marked and "constexpr" not in each.keywords


def _about_host_function(attempt: Attempt, error: Error) -> Diagnostic | None:
    """Reword an error that comes from a call of a host function."""
    is_deleted = "it is a deleted function" in error.words
    if not (is_deleted or error.lacks_a_name) or not error.quoted_names:
        return None
    outline = attempt.outline
    fates = attempt.selection.fates
    declared_at = re.search(r"declared at line (\d+)", error.words)
    for each, file in outline.file_of.items():
        if not _is_host_function(each) or fates.get(each) is not (Fate.DELETED if is_deleted else None):
            continue
        line = outline.line(file, each.start)
        is_it = line == int(declared_at[1]) if declared_at else True
        is_named = each.name == error.quoted_names[-1] or (each.name.startswith("operator") and declared_at)
        if is_it and is_named and not re.search(r"=\s*delete\s*;$", outline.plain(each)):
            place = f"line {line}" if file == error.file else f"{file}, line {line}"
            message = (
                f"{attempt.name_of(each)} ({place}) is a host function, which device code cannot call. "
                "Add __device__ to it, or __host__ __device__ if the host calls it too."
            )
            return replace(error.diagnostic, message=message)
    return None


def _about_headers(attempt: Attempt, includes: Sequence[Include], own: Mapping[str, str]) -> list[str]:
    """Name the headers that were left out, since one of them may declare what the compiler misses."""
    notes: list[str] = []
    for_the_host = []
    further = []
    for include in {each.header: each for each in includes}.values():
        refusal = attempt.refused.get(include.header)
        has_host_code = "JIT mode" in refusal.words if refusal else not attempt.is_unknown(include)
        if has_host_code:
            for_the_host.append(include.header)
        elif len(notes) == _MOST_ADVICE:
            further.append(include.header)
        elif refusal:
            cause = refusal.diagnostic
            notes.append(f"It may need {include.header}, which does not compile here: {cause.message}")
        else:
            cause = not_found(attempt, include, own)
            notes.append(f"It may need the #include of {cause.file}, line {cause.line}: {cause.message}")
    if further:
        notes.append(f"It may also need: {', '.join(further)}.")
    if for_the_host:
        notes.append(f"Device code cannot use these headers, which were left out: {', '.join(for_the_host)}.")
    return notes


def not_found(attempt: Attempt, include: Include, own: Mapping[str, str]) -> Diagnostic:
    """Return the error that the compiler gives for a missing header."""
    line = attempt.outline.line(include.file, include.directive.start)
    log = f'{include.file}({line}): catastrophic error: cannot open source file "{include.header}"'
    return diagnostics.parse(log, own)[0]
