"""One try after another at a source's device code, each corrected by the errors of the last."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cudabench.compiler.cpp.declarations import Declaration
from cudabench.compiler.cpp.outline import Include, Outline
from cudabench.compiler.cpp.preprocessor import WORD
from cudabench.compiler.host_code import compiler_log, headers, rewriting
from cudabench.compiler.host_code.compiler_log import Error
from cudabench.compiler.host_code.left_out import LeftOut
from cudabench.compiler.host_code.rewriting import Edit
from cudabench.compiler.host_code.selection import Fate, Lessons, Selection
from cudabench.compiler.includes import Sources
from cudabench.compiler.request import Request

# These take a second or more to compile, and most files include them for their host code.
_SLOW_STAND_INS = ("array", "complex", "functional", "tuple", "utility")
_KINDS = {"function": "function", "variable": "variable", "type": "type", "macro": "macro"}


def is_default_device(request: Request) -> bool:
    """Say whether the user has asked NVRTC to take every function without a mark for device code."""
    return not {"-default-device", "--device-as-default-execution-space"}.isdisjoint(request.options)


class Attempt:
    """The present choice of what to leave out, and the errors that led to it."""

    def __init__(self, request: Request, outline: Outline, templates: Sequence[str]) -> None:
        self.outline = outline
        self.causes: dict[Declaration, list[Error]] = defaultdict(list)
        self.refused: dict[str, Error] = {}  # the libraries' headers that did not compile
        self._request = request
        self._roots = " ".join(templates)
        self._lessons = Lessons()
        self._added_headers: set[str] = set()
        self.libraries = [
            each for each in outline.includes if each.header and each.header not in outline.files
        ]
        others = {each.header for each in self.libraries} - request.sources.texts.keys()
        self.missing = {header for header in others if not headers.exists(header, request.toolkit)}
        self._for_the_host = set(filter(headers.is_for_the_host, others))
        self.selection = self._select()

    def _select(self) -> Selection:
        return Selection(self.outline, self._roots, self._lessons, is_default_device(self._request))

    def is_left_out(self, include: Include) -> bool:
        return any(include.header in each for each in (self.missing, self._for_the_host, self.refused))

    def is_unknown(self, include: Include) -> bool:
        """Say whether a header is missing and could be the user's own."""
        return include.header in self.missing and include.header not in self._for_the_host

    @property
    def has_host_code(self) -> bool:
        """Whether the source has a function or a variable that NVRTC takes for the host's."""
        outline = self.outline
        fates = self.selection.fates
        for each in outline.file_of:
            if each.kind in ("function", "macro", "unknown") and fates.get(each) is not Fate.KEPT:
                return True
            if self._is_host_variable(each):
                return True
        return any(
            any(rewriting.launchers_in_macros(file, outline.macros)) for file in outline.files.values()
        )

    def _is_host_variable(self, each: Declaration) -> bool:
        if each.kind != "variable" or each.holds_data or each.is_marked or "constexpr" in each.keywords:
            return False
        return "const" not in each.keywords or "*" in self._head(each)

    def _head(self, declaration: Declaration) -> str:
        return self.outline.plain(declaration).partition("=")[0]

    def sources(self) -> tuple[Sources, str]:
        """Return the files without what is left out, and the text that they need in the prelude."""
        outline = self.outline
        abbreviations = rewriting.Abbreviations()
        edits = defaultdict(list)
        for each in self.selection.dropped():
            edits[outline.file_of[each]].append(Edit(each.start, each.end))
        for each, fate in self.selection.fates.items():
            name = outline.file_of[each]
            if fate is Fate.MARKED:
                edits[name] += rewriting.marked(outline.files[name], each, abbreviations)
            elif fate is Fate.DELETED:
                edits[name].append(rewriting.deleted(outline.files[name], each, abbreviations))
        sources = self._request.sources.copy()
        for number, include in enumerate(self.libraries):
            name, text = compiler_log.marker(number)
            if self.is_left_out(include):
                sources.toolkit_headers.discard(include.header)
            elif include.header not in _SLOW_STAND_INS or self.selection.needed & {"std", "cuda"}:
                text += f"#include <{include.header}>\n"
            sources.texts[name] = text
            edits[include.file].append(
                Edit(include.directive.start, include.directive.end, f"#include <{name}>")
            )
        for name, file in outline.files.items():
            edits[name] += [
                Edit(each.start, each.end) for each in rewriting.launchers_in_macros(file, outline.macros)
            ]
            sources.texts[name] = rewriting.apply(file, edits[name])
        added = "".join(f"#include <{header}>\n" for header in sorted(self._added_headers))
        own = {name: sources.texts[name] for name in sources.own}
        return replace(sources, own=own), added + abbreviations.definitions()

    def learn(self, errors: Sequence[Error]) -> bool:
        """Change the choice so as to avoid these errors. Return False if there is nothing left to try."""
        changed = self._refuse_header(errors) or self._supply_names(errors) or self._drop_broken(errors)
        self.selection = self._select()
        return changed

    def _refuse_header(self, errors: Sequence[Error]) -> bool:
        """Leave out the first library whose header has errors. Those after it may only be its echoes."""
        for error in errors:
            is_in_library = (
                error.file and error.file not in self.outline.files and not error.file.startswith("__nv")
            )
            if is_in_library and error.last_marker is not None and not error.is_in_users_template:
                include = self.libraries[error.last_marker]
                if not self.is_left_out(include):
                    self.refused[include.header] = error
                    return True
        return False

    def _supply_names(self, errors: Sequence[Error]) -> bool:
        """Bring in what declares the names that the compiler misses."""
        undefined = {name for error in errors if error.lacks_a_name for name in error.quoted_names}
        for error in errors:
            if error.lacks_a_name and error.file in self.outline.files:  # the name before a :: is not quoted
                offset = self.outline.offset(error.file, error.line, error.column)
                word = WORD.match(self.outline.files[error.file].plain, offset)
                undefined |= self.outline.macros.words.get(word[0], {word[0]}) if word else set()
        declared = {name for each in self.outline.file_of for name in each.names}
        names = (undefined & declared) - self.selection.needed
        added = headers.brought_along(undefined - declared) - self._added_headers if self.libraries else set()
        self._lessons.names |= names
        self._added_headers |= added
        return bool(names or added)

    def _drop_broken(self, errors: Sequence[Error]) -> bool:
        """Drop the declarations with errors that are not device code. Device code may not need them."""
        fates = self.selection.fates
        usable = (each for each, fate in fates.items() if fate is not Fate.DELETED and not each.holds_data)
        namesakes = Counter(name for each in usable for name in each.names)
        blamed: set[Declaration] = set()
        for error in errors:
            if error.file not in self.outline.files or "static assertion failed" in error.words:
                continue
            offset = self.outline.offset(error.file, error.line, error.column)
            culprit = self._culprit(self.outline.around(error.file, offset))
            if culprit is None or culprit not in fates:
                continue
            is_in_head = offset < self._value_start(culprit) or fates[culprit] is Fate.DELETED
            # Another of its name could take its place, and so change a kernel unseen.
            can_be_replaced = namesakes[culprit.name] > 1 and (
                culprit.is_specialisation or culprit.kind != "type"
            )
            if can_be_replaced and not is_in_head:
                continue
            if culprit not in blamed:
                is_host = culprit.kind == "function" and is_in_head and "JIT mode" in error.words
                may_be_deleted = is_host and culprit not in self._lessons.host
                (self._lessons.host if may_be_deleted else self._lessons.broken).add(culprit)
            self.causes[culprit].append(error)
            blamed.add(culprit)
        return bool(blamed)

    def _value_start(self, declaration: Declaration) -> int:
        """Return where a declaration's body or value starts."""
        if declaration.kind in ("variable", "alias"):
            return declaration.start + len(self._head(declaration))
        return declaration.body

    def _culprit(self, around: list[Declaration]) -> Declaration | None:
        """Return the innermost of these nested declarations that can go without changing a type's layout."""
        for each in reversed(around):
            # A __host__ __device__ function that no kernel calls is host code in all but name.
            is_for_both = each.kind == "function" and "__host__" in each.keywords
            if each in self.selection.required and not is_for_both:
                return None
            if not each.holds_data and not (each.kind == "function" and "virtual" in each.keywords):
                return each
        return None

    def is_orphan(self, file: str, line: int, column: int) -> bool:
        """Say whether a place is in the name of something outside any function, which host code may use."""
        if file not in self.outline.files:
            return False
        offset = self.outline.offset(file, line, column)
        return any(
            offset < each.body for each in self.outline.around(file, offset)[-1:] if each.kind != "macro"
        )

    def reached(self, log: str) -> list[Include]:
        """Return the left-out #include directives that the compiler came to, which skips those under #if."""
        includes = (self.libraries[number] for number in dict.fromkeys(compiler_log.markers(log + "\n")))
        return list(filter(self.is_left_out, includes))

    def left_out(self, log: str) -> list[LeftOut]:
        """List what is left out, but not the constants and aliases that are merely unused."""
        outline = self.outline
        found = [
            LeftOut(
                "missing header" if self.is_unknown(each) else "header",
                each.header,
                each.file,
                outline.line(each.file, each.directive.start),
            )
            for each in self.reached(log)
        ]
        deleted = [each for each, fate in self.selection.fates.items() if fate is Fate.DELETED]
        for each in [*self.selection.dropped(), *deleted]:
            if each in self.causes or each.kind not in ("alias", "variable") or self._is_host_variable(each):
                file = outline.file_of[each]
                line = outline.line(file, each.start)
                name = (
                    self.name_of(each) or " ".join(outline.plain(each)[:200].partition("(")[0].split())[:40]
                )
                found.append(LeftOut(_KINDS.get(each.kind, "code"), name.rstrip("; "), file, line))
        order = list(outline.files)
        return sorted(found, key=lambda each: (order.index(each.file), each.line))

    def name_of(self, declaration: Declaration) -> str:
        """Return a declaration's name, after those of the classes that it is a member of."""
        around = self.outline.around(self.outline.file_of[declaration], declaration.start)
        scope = declaration.scope if declaration.is_qualified else ""
        return declaration.name and scope + "::".join(each.name for each in around if each.name)
