"""What a source's macros may stand for. Every definition counts, whichever #if it lies under."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cudabench.compiler.cpp.preprocessor import WORD, Directive, File, bracket_ends, outside_brackets

DEVICE_WORDS = frozenset(["__global__", "__device__", "__constant__", "__shared__", "__managed__"])
TYPE_WORDS = frozenset(["struct", "class", "union", "enum", "typedef", "using", "namespace", "static_assert"])
# The words that `Macros.keywords` looks for.
_KEYWORDS = DEVICE_WORDS | TYPE_WORDS | {"__host__", "const", "constexpr", "consteval", "static", "virtual"}
_KEYWORDS |= {"__restrict__", "__restrict"}
# Words that tell nothing of a declaration's shape, and that the grammar knows in few places or in none.
_SPECIFIERS = DEVICE_WORDS | {"__host__", "__forceinline__", "__noinline__", "__inline__", "__forceinline"}
_SPECIFIERS |= {"__inline", "__grid_constant__", "__restrict__", "__restrict", "__cdecl", "__stdcall"}
_SPECIFIERS |= {"CUDART_CB", "CUDA_CB", "WINAPI", "CALLBACK", "APIENTRY"}
_SPECIFIERS |= {"static", "inline", "constexpr", "consteval", "virtual", "explicit", "friend"}
_ATTRIBUTES = {"__launch_bounds__", "__cluster_dims__", "__maxnreg__", "__block_size__", "__align__"}
_ATTRIBUTES |= {"__attribute__", "__attribute", "__declspec", "alignas", "_Pragma", "__builtin_align__"}
_DEFINITION = re.compile(r"\s*+(\w++)(\([^()]*+\))?")
_PARENTHESIS = re.compile(r"\s*+\(")
_MAX_NESTING = 8


@dataclass(frozen=True)
class Definition:
    """One #define. `start` is the offset of its body in its file."""

    name: str
    takes_arguments: bool
    body: str
    start: int


def definition(directive: Directive) -> Definition | None:
    """Read a directive, if it is a #define."""
    match = _DEFINITION.match(directive.rest) if directive.name == "define" else None
    if not match:
        return None
    body = directive.rest[match.end() :]
    return Definition(match[1], bool(match[2]), body, directive.end - len(body))


class Macros:
    """The macros of some files."""

    def __init__(self, files: Iterable[File]) -> None:
        self.definitions: dict[str, list[Definition]] = defaultdict(list)
        for file in files:
            for found in filter(None, map(definition, file.directives)):
                self.definitions[found.name].append(found)
        self.definitions = dict(self.definitions)
        bodies = {name: " ".join(each.body for each in found) for name, found in self.definitions.items()}
        self.words = {name: set(WORD.findall(body)) for name, body in bodies.items()}
        self._anywhere = _reaching(self.words)
        outer = {name: re.findall(r"\w+|[;{}]", outside_brackets(body)) for name, body in bodies.items()}
        self._outermost = _reaching(outer)
        self._unpaired = {name for name, body in bodies.items() if body.count("{") != body.count("}")}
        self._decorations: dict[str, bool] = {}

    def keywords(self, code: str, *, nested: bool = False) -> frozenset[str]:
        """Return the keywords such as __device__ that the code has, itself or through macros.

        Those inside a macro's brackets count only if `nested`.
        """
        words = set(WORD.findall(code))
        reached = self._anywhere if nested else self._outermost
        return frozenset(words.union(*(reached.get(word, ()) for word in words)) & _KEYWORDS)

    def is_statement(self, name: str) -> bool:
        """Say whether a macro brings its own semicolon or braces."""
        return not self._outermost.get(name, set()).isdisjoint(";{}")

    def leaves_brace_unpaired(self, code: str) -> bool:
        """Say whether some code has a macro that opens a namespace or the like, or closes one."""
        return not self._unpaired.isdisjoint(WORD.findall(code))

    def undecorated(self, code: str, depth: int = 0) -> str:
        """Blank the attributes and specifiers in some code, and the macros that stand for nothing else."""
        code = re.sub(r'\bextern\s*+""(?!\s*+\{)|\[\[[^][]*+\]\]', lambda match: " " * len(match[0]), code)
        ends = bracket_ends(code)
        pieces = []
        position = 0
        for word in WORD.finditer(code):
            name = word[0]
            if word.start() < position or not self._is_decoration(name, depth):
                continue
            end = word.end()
            is_call = name in _ATTRIBUTES or (
                name in self.words and self.definitions[name][0].takes_arguments
            )
            if is_call and (opening := _PARENTHESIS.match(code, end)):
                end = ends.get(opening.end() - 1, end)
            pieces += [code[position : word.start()], " " * (end - word.start())]
            position = end
        return "".join([*pieces, code[position:]])

    def _is_decoration(self, name: str, depth: int) -> bool:
        if name in _SPECIFIERS or name in _ATTRIBUTES:
            return True
        if name not in self.definitions or depth > _MAX_NESTING:
            return False
        if name not in self._decorations:
            self._decorations[name] = False  # it may mention itself
            bodies = (each.body for each in self.definitions[name])
            self._decorations[name] = not any(self.undecorated(body, depth + 1).strip() for body in bodies)
        return self._decorations[name]


def _reaching(tokens: Mapping[str, Iterable[str]]) -> dict[str, set[str]]:
    """Given each macro's tokens, return the keywords, semicolons and braces that it can expand to."""
    users = defaultdict(set)
    for name, own in tokens.items():
        for token in own:
            users[token].add(name)
    reached: dict[str, set[str]] = defaultdict(set)
    for target in (*_KEYWORDS, *";{}"):
        pending = list(users.get(target, ()))
        for name in pending:  # which grows meanwhile
            if target not in reached[name]:
                reached[name].add(target)
                pending += users.get(name, ())
    return dict(reached)
