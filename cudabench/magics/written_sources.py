"""%%writefile cells of C++, which IPython would otherwise refuse or damage."""

import re

from cudabench.compiler import cells

_MAGIC = re.compile(
    r"""%%(?:writefile|file) +((?:-a +|--append +)?\S+\.(?:cu|cuh|c|cpp|h|hpp)["']?)[ \t]*\r?\n"""
)


def as_call(text: str) -> str | None:
    """Return the Python for a cell that writes a source file, or None for any other.

    Colab allows comments above the magic. IPython does not, and takes a launch's ">>>" for a prompt.
    """
    found = _MAGIC.match(text, len(cells.preamble(text)))
    if not found:
        return None
    return f"get_ipython().run_cell_magic('writefile', {found[1]!r}, {text[found.end() :]!r})\n"
