"""What passes between this process and a compiler child."""

from dataclasses import dataclass

from cudabench.compiler.includes import Stamp


@dataclass(frozen=True)
class Installation:
    """The NVRTC library that a compiler child has loaded."""

    file: str
    stamp: Stamp | None
    version: tuple[int, int]
    targets: list[int]  # the compute capabilities that it supports, such as 75


@dataclass(frozen=True)
class Job:
    """Everything that decides the result of a compile, apart from the compiler and the toolkit's files."""

    name: str
    texts: dict[str, str]  # the source and every header but the toolkit's, by name
    user_files: tuple[str, ...]  # the names of those that the user wrote
    toolkit_headers: tuple[str, ...]  # the names that they include and that the toolkit must supply
    toolkit_folders: tuple[str, ...]
    options: tuple[str, ...]
    templates: tuple[str, ...]  # the instances to build, such as "scan<float>"

    @property
    def debug(self) -> bool:
        return "-G" in self.options or "--device-debug" in self.options
