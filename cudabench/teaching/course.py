"""The notebooks that come with the package."""

import contextlib
from pathlib import Path

from cudabench.errors import CudabenchError

TOUR = "01_tour.ipynb"


def copy_to(folder: Path) -> tuple[int, int]:
    """Copy the notebooks. Return how many were copied, and how many were there already and left alone."""
    package = Path(__file__).parent.parent
    home = package / "notebooks"
    if not home.is_dir():  # in a clone, they lie beside the package
        home = package.parent / "notebooks"
    notebooks = sorted(home.glob("*.ipynb"))
    copied = 0
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for each in notebooks:
            with contextlib.suppress(FileExistsError), open(folder / each.name, "xb") as file:
                file.write(each.read_bytes())
                copied += 1
    except OSError as error:
        raise CudabenchError(
            f"The notebooks cannot be put in {folder}: {error.strerror}. Name another folder."
        ) from None
    return copied, len(notebooks) - copied
