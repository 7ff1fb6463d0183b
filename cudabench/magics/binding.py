"""Which Python names a compiled cell binds."""

from collections import defaultdict
from typing import Any, NoReturn

from cudabench.api.kernel import Kernel, instantiate
from cudabench.api.program import Program
from cudabench.compiler import names
from cudabench.display.view import Block, Result, Text
from cudabench.errors import LaunchError


class Choice(Result):
    """Bound where a name is not one kernel: a template, an overload, or the same name in two namespaces."""

    __iter__ = None

    def __init__(self, program: Program, name: str, keys: list[str], templates: list[str]) -> None:
        self.program = program
        self._name, self._keys, self._templates = name, keys, templates
        self.__doc__ = self._advice()

    def of(self, *arguments: object) -> Kernel:
        """Instantiate the template with C++ text, whole numbers, bools or NumPy dtypes."""
        if len(self._templates) != 1:
            self()
        return instantiate(self.program, self._templates[0], arguments)

    def __call__(self, *args: object, **options: object) -> NoReturn:
        raise LaunchError(self._advice())

    def __getitem__(self, configuration: Any) -> NoReturn:
        self()

    def _advice(self) -> str:
        keys = [*self._keys, *(f"{template}<...>" for template in self._templates)]
        spellings = ", ".join(f'{self._name}.program["{key}"]' for key in keys)
        if len(self._templates) == 1:
            return (
                f"{self._name} is a template. Choose an instance with {self._name}.of(...), or: {spellings}"
            )
        return f"{self._name} names several kernels. Choose one: {spellings}"

    def _view(self) -> list[Block]:
        return [Text(self._advice())]


def bindings(program: Program) -> dict[str, Kernel | Choice]:
    keys, templates = defaultdict(list), defaultdict(list)
    for key, kernel in program.kernels.items():
        keys[names.last(kernel.name)].append(key)
    for template in program._template_names:
        templates[names.last(template)].append(template)
    return {
        name: program.kernels[keys[name][0]]
        if len(keys[name]) == 1 and set(templates[name]) <= {names.base(keys[name][0])}
        else Choice(program, name, keys[name], templates[name])
        for name in dict.fromkeys([*keys, *templates])
    }
