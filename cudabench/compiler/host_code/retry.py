"""Compiling a source again without its host code."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from cudabench.compiler import diagnostics, macros
from cudabench.compiler.cpp.outline import Outline
from cudabench.compiler.host_code import compiler_log, explanation, headers, instances
from cudabench.compiler.host_code.attempt import Attempt, is_default_device
from cudabench.compiler.request import Request
from cudabench.errors import CompileError, Diagnostic

Answers = list[dict[str, Any]]
# It compiles a request with these template instances and this further prelude.
Compile = Callable[[Request, Sequence[str], str], Answers]

_MOST_ATTEMPTS = 24


def is_sure_to_fail(request: Request) -> bool:
    """Say whether main() or a launcher lies outside every #if, so that NVRTC will refuse the source."""
    if is_default_device(request):
        return False
    outline = Outline({"": request.sources.texts[request.sources.name]})
    for each in outline:
        plain = outline.plain(each)
        # Any word besides its type and its name could be another file's macro for __device__.
        if (each.name == "main" or "<<<" in plain) and re.match(r"(?:void|int)\s++\w++\s*+\(", plain):
            before = [
                directive.name for directive in outline.files[""].directives if directive.start < each.start
            ]
            return sum(name.startswith("if") for name in before) == before.count("endif")
    return False


def has_only_host_code(request: Request) -> bool:
    """Say whether a source has host code and no device code, nor a missing header that could have some."""
    attempt = Attempt(request, _outline(request), ())
    return (
        attempt.has_host_code
        and not attempt.selection.required
        and not any(map(attempt.is_unknown, attempt.libraries))
    )


def _outline(request: Request) -> Outline:
    texts = {name: request.sources.texts[name] for name in request.sources.own}
    return Outline(texts, macros.for_compiler(request.defines)[1])


def without_host_code(
    request: Request, templates: Sequence[str], run: Compile, subject: str
) -> Answers | None:
    """Compile the device code of a source that fails as it stands. Raise CompileError if that fails too.

    Return None if there is no host code, or nothing else. The first answer gains "left_out". With no
    `templates`, the instances that the host code launches are built.
    """
    outline = _outline(request)
    attempt = Attempt(request, outline, templates)
    if not attempt.selection.required:
        return None
    if not attempt.has_host_code and not any(map(attempt.is_left_out, attempt.libraries)):
        return None
    if not templates and (launched := instances.launched(outline)):
        outcome = _until_settled(Attempt(request, outline, launched), request, launched, run, subject)
        # An instance that fails may be for another GPU. It shows its error when it is asked for.
        if not isinstance(outcome, CompileError):
            return outcome
    outcome = _until_settled(attempt, request, templates, run, subject)
    if isinstance(outcome, CompileError):
        raise outcome
    return outcome


def _until_settled(
    attempt: Attempt, request: Request, templates: Sequence[str], run: Compile, subject: str
) -> Answers | CompileError:
    """Compile until that works, or no more can be left out. Only the compiler's limits raise an error."""
    own = request.sources.own
    errors = []
    for remaining in reversed(range(_MOST_ATTEMPTS)):
        sources, prelude = attempt.sources()
        answers = run(replace(request, sources=sources), templates, prelude)
        failed = next((answer for answer in answers if not answer["ok"]), None)
        if not failed:
            break
        errors = compiler_log.errors(failed["log"], own, failed.get("ptx", ""))
        if not remaining or not attempt.learn(errors):
            break
    marked_log = (failed or answers[0])["log"]
    log = compiler_log.cleaned(marked_log, attempt.is_orphan)
    found = _needed_headers(attempt, marked_log, own, has_failed=bool(failed))
    if failed:
        found += explanation.explain(attempt, errors, marked_log, own)
    if failed or found:
        return diagnostics.failure(request.sources.name, log, own, "", subject=subject, found=found)
    # A cached answer is out of date once one of the missing headers is installed.
    places = (os.path.join(folder, header) for header in attempt.missing for folder in request.toolkit)
    answers[0]["stamps"] |= dict.fromkeys(places)
    answers[0] |= {"log": log, "left_out": attempt.left_out(marked_log)}
    return answers


def _needed_headers(attempt: Attempt, log: str, own: dict[str, str], has_failed: bool) -> list[Diagnostic]:
    """Return an error for each missing header that is likely to be for device code."""
    outline = attempt.outline
    has_kernel = any("__global__" in each.keywords for each in outline.file_of)
    found = []
    for include in filter(attempt.is_unknown, attempt.reached(log)):
        around = outline.around(include.file, include.directive.start)
        is_inside_device_code = bool(around) and around[-1] in attempt.selection.fates
        is_only_candidate = (include.quoted or has_failed) and not attempt.has_host_code
        may_matter = include.quoted and (
            not has_kernel or headers.may_configure(include, outline, attempt.selection)
        )
        if is_inside_device_code or is_only_candidate or may_matter:
            found.append(include)
    return [explanation.not_found(attempt, include, own) for include in found]
