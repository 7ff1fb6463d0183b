"""What the substitute runtime is told before a run, and what it reports afterwards."""

from dataclasses import dataclass, field

from cudabench.devices.config import LaunchConfig
from cudabench.emulator.observations import Checked, Profiled
from cudabench.errors import CudabenchError

_MAX_PROFILES = 20
_MAX_NOTES = 10


@dataclass(frozen=True)
class RunRequest:
    """The user's source files by name, the assembler's path, and how the kernels are to be observed."""

    sources: dict[str, str]
    ptxas: str
    check: bool = False
    counters: bool = False


@dataclass(frozen=True)
class ObservedLaunch:
    """One launch, with its check or its profile."""

    kernel: str
    config: LaunchConfig
    seen: Checked | Profiled


@dataclass
class RunReport:
    """The error that fails the cell, if any, notes on calls that failed, and the launches to show."""

    error: CudabenchError | None = None
    notes: list[str] = field(default_factory=list)
    launches: dict[object, ObservedLaunch] = field(default_factory=dict)

    def add_note(self, note: str) -> None:
        if len(self.notes) < _MAX_NOTES and note not in self.notes:
            self.notes.append(note)

    def add_launch(self, launch: ObservedLaunch) -> None:
        """Keep each kernel's first check with findings, or else its first check, and the first profiles."""
        if isinstance(launch.seen, Checked):
            kept = self.launches.setdefault(launch.kernel, launch).seen
            if launch.seen.findings and isinstance(kept, Checked) and not kept.findings:
                self.launches[launch.kernel] = launch
        elif len(self.launches) < _MAX_PROFILES:
            self.launches[launch.kernel, launch.config] = launch
