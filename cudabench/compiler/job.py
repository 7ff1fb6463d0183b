"""What passes between this process and a compiler child."""

from dataclasses import dataclass

from cudabench.compiler.includes import Stamp


@dataclass(frozen=True)
class Installation:
    """The NVRTC in use."""

    file: str
    stamp: Stamp | None
    version: tuple[int, int]
    targets: list[int]


@dataclass(frozen=True)
class Job:
    """Everything that decides the result of a compile, apart from the compiler and the toolkit's files."""

    name: str
    texts: dict[str, str]
    own: tuple[str, ...]
    elsewhere: tuple[str, ...]
    toolkit: tuple[str, ...]
    options: tuple[str, ...]
    templates: tuple[str, ...]

    @property
    def debug(self) -> bool:
        return "-G" in self.options or "--device-debug" in self.options
