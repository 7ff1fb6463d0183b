"""What the front end tells of the cell that is running."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class RunningCell:
    """One run of a cell. `id` is None where the front end sends none."""

    id: str | None = None
    text: str = ""
    deleted: tuple[str, ...] = ()  # the ids of the cells that have been deleted since the last run
    message: str | None = None  # the id of the front end's request

    def is_edit_of(self, earlier: "RunningCell") -> bool:
        return self.id is not None and self.id == earlier.id and self.text != earlier.text


def running_cell(shell: Any, info: Any) -> RunningCell:
    """Describe the cell from IPython's `pre_run_cell` event and, under Jupyter, the request behind it."""
    request = getattr(shell, "parent_header", None) or {}
    metadata = request.get("metadata") or {}
    return RunningCell(
        id=getattr(info, "cell_id", None) or metadata.get("cellId"),  # IPython 7 does not pass it on
        text=info.raw_cell,
        deleted=tuple(metadata.get("deletedCells") or ()),
        message=request.get("msg_id"),
    )
