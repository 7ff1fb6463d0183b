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
    source = request.sources.texts[request.sources.name]
    if not re.search(r"\bint main\b|<<<", source) or is_default_device(request):
        return False
    outline = Outline({"": source})
    nesting = [each for each in outline.files[""].directives if each.name.startswith(("if", "endif"))]
    launchers = (each for each in outline if each.name == "main" or "<<<" in outline.plain(each))
    # Any word besides its type and its name could be another file's macro for __device__.
    first = next(
        (each for each in launchers if re.match(r"(?:void|int)\s+\w+\s*\(", outline.plain(each))), None
    )
    return bool(
        first and not sum(1 if each.name != "endif" else -1 for each in nesting if each.start < first.start)
    )


def has_only_host_code(request: Request) -> bool:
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
        try:
            return _until_settled(Attempt(request, outline, launched), request, launched, run, subject)
        except _DeviceCodeError:
            pass  # an instance may be for another GPU, and shows its error when it is asked for
    try:
        return _until_settled(attempt, request, templates, run, subject)
    except _DeviceCodeError as failure:
        raise failure.error from None


class _DeviceCodeError(Exception):
    """Carries the compiler's verdict past the errors of its limits, after which nothing is tried again."""

    def __init__(self, error: CompileError) -> None:
        self.error = error


def _until_settled(
    attempt: Attempt, request: Request, templates: Sequence[str], run: Compile, subject: str
) -> Answers:
    own = request.sources.own
    for remaining in reversed(range(_MOST_ATTEMPTS)):
        sources, prelude = attempt.sources()
        answers = run(replace(request, sources=sources), templates, prelude)
        failed = next((answer for answer in answers if not answer["ok"]), None)
        if not failed:
            break
        errors = compiler_log.errors(failed["log"], own, failed.get("ptx", ""))
        if not remaining or not attempt.learn(errors):
            found = explanation.explain(attempt, errors, failed["log"], own)
            raise _failure(
                request, failed["log"], [*_needed(attempt, failed["log"], own, True), *found], subject
            )
    log = answers[0]["log"]
    if needed := _needed(attempt, log, own, False):
        raise _failure(request, log, needed, subject)
    answers[0]["log"] = compiler_log.without_markers(log)
    answers[0]["left_out"] = attempt.left_out(log)
    # A cached answer is out of date once one of the missing headers is installed.
    places = (os.path.join(folder, header) for header in attempt.missing for folder in request.toolkit)
    answers[0]["stamps"] |= dict.fromkeys(places)
    return answers


def _needed(attempt: Attempt, log: str, own: dict[str, str], has_failed: bool) -> list[Diagnostic]:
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


def _failure(request: Request, log: str, found: Sequence[Diagnostic], subject: str) -> _DeviceCodeError:
    sources = request.sources
    log = compiler_log.without_markers(log)
    return _DeviceCodeError(
        diagnostics.failure(sources.name, log, sources.own, "", subject=subject, found=found)
    )
