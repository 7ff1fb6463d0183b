"""The Python names that a program's kernels get in a notebook, where one name may stand for several."""

from collections import defaultdict
from typing import Any, NoReturn

from cudabench.api.kernel import Kernel, instantiate
from cudabench.api.program import Program
from cudabench.compiler import names
from cudabench.display.view import Block, Result, Text
from cudabench.errors import LaunchError


class Choice(Result):
    """A name that is not one kernel: a template, an overload, or the same name in two namespaces."""

    __iter__ = None

    def __init__(self, program: Program, name: str, keys: list[str], templates: list[str]) -> None:
        self.program = program
        self._name = name
        self._keys = keys
        self._templates = templates
        self.__doc__ = self._advice()

    def of(self, *arguments: object) -> Kernel:
        """Instantiate the template with C++ text, whole numbers, bools or NumPy dtypes."""
        if len(self._templates) != 1:
            raise LaunchError(self._advice())
        return instantiate(self.program, self._templates[0], arguments)

    def __call__(self, *args: object, **options: object) -> NoReturn:
        raise LaunchError(self._advice())

    def __getitem__(self, configuration: Any) -> NoReturn:
        raise LaunchError(self._advice())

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
    """Map each kernel's name, without its namespace, to what a notebook binds to that name."""
    keys = defaultdict(list)
    for key, kernel in program.kernels.items():
        keys[names.last(kernel.name)].append(key)
    templates = defaultdict(list)
    for template in program._template_names:
        templates[names.last(template)].append(template)
    bound: dict[str, Kernel | Choice] = {}
    for name in dict.fromkeys([*keys, *templates]):
        if len(keys[name]) == 1 and set(templates[name]) <= {names.base(keys[name][0])}:
            bound[name] = program.kernels[keys[name][0]]
        else:
            bound[name] = Choice(program, name, keys[name], templates[name])
    return bound
