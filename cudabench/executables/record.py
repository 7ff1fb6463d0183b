"""What the substitute runtime library saw of a program."""

from dataclasses import dataclass, field

from cudabench.devices.config import LaunchConfig
from cudabench.emulator.observations import Checked, Profiled
from cudabench.errors import CudabenchError

_KEPT = 20


@dataclass(frozen=True)
class Observed:
    kernel: str
    config: LaunchConfig
    seen: Checked | Profiled


@dataclass
class Record:
    error: CudabenchError | None = None
    notes: list[str] = field(default_factory=list)
    observed: dict[object, Observed] = field(default_factory=dict)

    def add(self, launch: Observed) -> None:
        """A kernel's first check with findings, or else its first; and profiles of its first grids."""
        if isinstance(launch.seen, Checked):
            old = self.observed.setdefault(launch.kernel, launch).seen
            if launch.seen.findings and isinstance(old, Checked) and not old.findings:
                self.observed[launch.kernel] = launch
        elif len(self.observed) < _KEPT:
            self.observed[launch.kernel, launch.config] = launch
