"""The instances of kernel templates that a file's own launchers ask for, as in `scan<float><<<...>>>`."""

import re
from collections.abc import Iterator

from cudabench.compiler.cpp import syntax
from cudabench.compiler.cpp.constants import Constants
from cudabench.compiler.cpp.declarations import Declaration
from cudabench.compiler.cpp.outline import Outline
from cudabench.compiler.cpp.preprocessor import WORD

_MOST_INSTANCES = 16
_MAX_LENGTH = 200
_BUILT_IN = re.compile(
    r"true|false|sizeof|const|(un)?signed|bool|(__)?half2?|(__)?nv_bfloat162?|size_t|u?int\d+_t"
    r"|u?(char|short|int|long|float|double)[1-4]?"
)


def launched(outline: Outline) -> list[str]:
    """List the first instances that are launched with all their arguments given, and constant."""
    kernels = [each for each in outline if each.is_kernel and each.template_parameters]
    templates = {each.name: each for each in kernels}
    declared = {name for each in outline if each.kind != "function" for name in each.names}
    declared |= outline.macros.definitions.keys()
    found = []
    for function in outline.file_of:
        if templates and function.kind == "function" and not function.is_marked:
            for name, arguments in _launches(outline, function):
                template = templates.get(name)
                needs, takes = (template and template.template_parameters) or (1, 0)
                words = WORD.findall(" ".join(arguments))
                is_constant = all(word in declared or _BUILT_IN.fullmatch(word) for word in words)
                if template and needs <= len(arguments) <= takes and is_constant:
                    found.append(f"{template.scope}{name}<{', '.join(arguments)}>")
    return list(dict.fromkeys(found))[:_MOST_INSTANCES]


def _launches(outline: Outline, function: Declaration) -> Iterator[tuple[str, list[str]]]:
    """Yield each launched template's name and arguments, with the function's own names replaced by values."""
    code = outline.files[outline.file_of[function]].code[function.start : function.end]
    if "<<<" not in code:
        return
    # What has no constant value becomes a name that nothing declares.
    template_parameters = WORD.findall(code[: function.specifiers - function.start])
    values = {word: "_unknown" for word in template_parameters if not _BUILT_IN.fullmatch(word)}

    def substituted(text: str) -> str:
        text = WORD.sub(lambda word: values.get(word[0], word[0]), text)
        number = Constants({}).evaluate(text, "") if not text.isalnum() else None
        if number is not None:
            return str(number)
        return text if len(text) < _MAX_LENGTH else "_unknown"

    for node in syntax.walk(syntax.parse(outline.macros.undecorated(code))):
        if node.type in ("declaration", "parameter_declaration"):
            for each in syntax.declarators(node):
                value = substituted(syntax.spelling(each.value) or "_unknown")
                values[each.name] = value if value.isalnum() else f"({value})"
        elif node.type == "alias_declaration":
            name = syntax.spelling(node.child_by_field_name("name"))
            values[name] = substituted(syntax.spelling(node.child_by_field_name("type")))
        elif node.type == "kernel_call_syntax" and (callee := node.prev_named_sibling):
            lists = (each for each in syntax.walk(callee) if each.type == "template_argument_list")
            if arguments := next(lists, None):
                spelled = [substituted(syntax.spelling(each)) for each in arguments.named_children]
                yield syntax.declarator(callee).name, spelled
