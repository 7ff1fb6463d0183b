"""From a request to a compiled module."""

import base64
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cudabench.compiler import cache, diagnostics, macros, names, pool, standins, text
from cudabench.compiler.ctype import CType
from cudabench.compiler.includes import stamp
from cudabench.compiler.job import Job
from cudabench.compiler.request import Request
from cudabench.compiler.targets import Target
from cudabench.errors import CompileError, Diagnostic
from cudabench.ptx import outline


@dataclass(frozen=True)
class Resources:
    """What a kernel needs: registers, local bytes and spilled bytes per thread, static shared per block."""

    registers: int
    shared_bytes: int
    local_bytes: int
    spill_bytes: int


@dataclass(frozen=True)
class Function:
    """A kernel of a module."""

    name: str
    symbol: str
    parameters: tuple[tuple[str, CType], ...]
    entry: outline.Entry
    resources: Resources


@dataclass(frozen=True)
class Variable:
    """A __device__ or __constant__ variable in the user's code."""

    symbol: str
    type: CType
    storage: outline.Variable
    used: bool


@dataclass(frozen=True, eq=False)
class Module:
    """The result of one compile."""

    target: Target
    ptx: str
    cubin: bytes
    log: str
    diagnostics: tuple[Diagnostic, ...]
    functions: dict[str, Function]  # by symbol
    lowered: dict[str, str]  # the symbols of the templates that were asked for
    variables: dict[str, Variable]  # by qualified name
    sources: dict[str, str]  # the user's own files
    prints: bool
    cached: bool


def build(request: Request, templates: Sequence[str], *, subject: str | None = None) -> Module:
    """Compile the request's source with these template instances, or fetch the result from the cache.

    `subject` is what an error says was being compiled, such as "scan<float> in kernel.cu". By default it
    is the source's name.
    """
    return with_types(request, templates, subject=subject)[0]


def with_types(
    request: Request, templates: Sequence[str], *, subject: str | None = None
) -> tuple[Module, dict[str, Any]]:
    """The module, and its signatures as plain data."""
    (code, types), cached = _answers(request, templates, ["code", "signatures"], subject)
    made = code["ptx"], base64.b64decode(code["cubin"]), code["log"], code["lowered"]
    return module_of(request.target, *made, types, request.sources.own, cached), types


def module_of(
    target: Target,
    ptx: str,
    cubin: bytes,
    log: str,
    lowered: dict[str, str],
    types: dict[str, Any],
    sources: dict[str, str],
    cached: bool,
) -> Module:
    return Module(
        target=target,
        ptx=ptx,
        cubin=cubin,
        log=log,
        diagnostics=tuple(diagnostics.parse(log, sources, ptx)),
        functions=_functions(ptx, log, types["kernels"]),
        lowered=lowered,
        variables=_variables(ptx, types["variables"]),
        sources=sources,
        prints="vprintf" in ptx,
        cached=cached,
    )


def build_ltoir(request: Request, templates: Sequence[str]) -> bytes:
    (answer,), _ = _answers(request, templates, ["ltoir"])
    return base64.b64decode(answer["ltoir"])


def _answers(
    request: Request, templates: Sequence[str], methods: list[str], subject: str | None = None
) -> tuple[list[Any], bool]:
    subject = subject or request.sources.name
    while True:
        job = _job(request, templates)
        key = cache.key(methods, vars(job), vars(request.installation))
        stored = cache.load(key) if request.cache else None
        if stored and all(stamp(file) == tuple(old) for file, old in stored[0]["stamps"].items()):
            return stored, True
        answers = pool.run(methods, job, request.nvrtc, subject)
        failed = next((answer for answer in answers if not answer["ok"]), None)
        if not failed:
            if request.cache:
                cache.store(key, answers)
            return answers, False
        header = diagnostics.missing_header(failed["log"])
        if not (header and request.sources.add_computed(header)):
            raise diagnostics.failure(
                job.name, failed["log"], request.sources.own, failed.get("ptx", ""), subject=subject
            )


def _job(request: Request, templates: Sequence[str]) -> Job:
    # A copy, so that one template's prelude does not reach another's compile.
    sources = request.sources.copy()
    switches, definitions = macros.for_compiler(request.defines)
    code = text.code_only("\n".join([*sources.own.values(), definitions, *templates]))
    pre_includes = list(request.pre_includes)
    if prelude := standins.prelude(code) + definitions:
        sources.add_prelude(prelude)
        pre_includes.insert(0, standins.PRELUDE)
    options = [
        f"-arch={request.target.named('sm')}",
        *switches,
        *(f"--pre-include={each}" for each in pre_includes),
        *request.options,
    ]
    if not any(re.match(r"--?std=", option) for option in options):
        options.append("-std=c++17")
    if "__int128" in code and not any("device-int128" in option for option in options):
        options.append("--device-int128")
    own, elsewhere = tuple(sources.own), tuple(sorted(sources.elsewhere))
    return Job(sources.name, sources.texts, own, elsewhere, request.toolkit, tuple(options), tuple(templates))


def _functions(ptx: str, log: str, signatures: dict[str, Any]) -> dict[str, Function]:
    found = {}
    for symbol, entry in outline.entries(ptx).items():
        signature = signatures.get(names.stable(symbol))
        if not signature or len(signature["parameters"]) != len(entry.offsets):
            raise CompileError(
                f"The signature of {symbol} cannot be read, because a debug build of this source has "
                "another one. Do not let a kernel's name or parameters depend on debug or RDC macros.",
                log,
            )
        labels = Counter(name for name, _ in signature["parameters"])
        # Unnamed parameters, and the members of a pack, are told apart by position.
        parameters = tuple(
            (name if name and labels[name] == 1 else f"{name or 'arg'}{index}", CType.from_dict(kind))
            for index, (name, kind) in enumerate(signature["parameters"])
        )
        name = signature["name"].replace(",", ", ")
        found[symbol] = Function(name, symbol, parameters, entry, resources_in(log, symbol))
    return found


def resources_in(log: str, symbol: str) -> Resources:
    """From the assembler's report."""
    report = log.partition(f"Compiling entry function '{symbol}'")[2].partition("Compiling entry function")[0]

    def number(pattern: str) -> int:
        match = re.search(pattern, report)
        return int(match[1]) if match else 0

    return Resources(
        registers=number(r"Used (\d+) registers"),
        shared_bytes=number(r"(\d+) bytes smem"),
        local_bytes=max(number(r"(\d+) bytes stack frame"), number(r"(\d+) bytes cumulative stack size")),
        spill_bytes=number(r"(\d+) bytes spill stores"),
    )


def _variables(ptx: str, types: dict[str, Any]) -> dict[str, Variable]:
    found = {}
    for symbol, storage in outline.variables(ptx).items() if types else ():
        if kind := types.get(names.stable(symbol)):
            name = "::".join(names.scopes(symbol))
            used = len(re.findall(rf"(?<![\w$]){re.escape(symbol)}(?![\w$])", ptx)) > 1
            # The instances of a variable template share a name.
            found[symbol if name in found else name] = Variable(symbol, CType.from_dict(kind), storage, used)
    return found
