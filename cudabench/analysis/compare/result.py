"""What `launch.compare` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cudabench.analysis.compare import view
from cudabench.analysis.compare.path_result import PathResult, checks, mismatches
from cudabench.display.view import Block, Result

if TYPE_CHECKING:
    from cudabench.display.figure import Figure


@dataclass(repr=False)
class Comparison(Result):
    """The paths side by side. True if something was really compared and nothing failed."""

    results: dict[str, PathResult]
    _kernel: str
    _required: bool  # whether every path was asked for by name, and so must run

    @property
    def ok(self) -> bool:
        statuses = {each.status for each in self.results.values()}
        missing = self._required and "not run" in statuses
        return "passed" in statuses and not ("failed" in statuses or missing or mismatches(self.results))

    def __bool__(self) -> bool:
        return self.ok

    def plot(self) -> "Figure":
        """Draw where the outputs differ, with Matplotlib."""
        from cudabench.analysis.compare.plot import draw

        return draw(mismatches(self.results) or checks(self.results))

    def to_dict(self) -> dict[str, Any]:
        """The comparison as JSON-ready data, without the output arrays."""
        results = {path: each.to_dict() for path, each in self.results.items()}
        return {"kernel": self._kernel, "ok": self.ok, "results": results}

    def _view(self) -> list[Block]:
        return view.blocks(self._kernel, self.results, self.ok, self.plot)
