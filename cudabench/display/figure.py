"""Figures that need no pyplot, and so leave the user's backend and current figure alone."""

import io

from matplotlib import figure


class Figure(figure.Figure):
    """Shows in a notebook whether or not `%matplotlib inline` has run."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=100, layout="constrained")

    def _repr_png_(self) -> bytes:
        data = io.BytesIO()
        self.savefig(data, format="png", metadata={"Software": None})
        return data.getvalue()
