"""A result describes itself once, as blocks of plain text, and is rendered as HTML or for a terminal.

All escaping happens here, so no text from a user can become markup.
"""

import base64
import itertools
import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from cudabench.display.figure import Figure

# The colour of a piece of text, which is also its CSS class.
Tone = Literal["", "good", "bad", "warn", "dim"]


@dataclass(frozen=True)
class Text:
    """A paragraph, or the content of a table's cell."""

    text: str
    tone: Tone = ""
    mono: bool = False  # whether it is set as code


@dataclass(frozen=True)
class Title:
    """A heading: `status` in bold and in the tone's colour, and then `text`."""

    status: str
    tone: Tone
    text: str
    mark: bool = True  # whether it starts with ✓, ✗ or !. A title without a mark heads a part of the result


@dataclass(frozen=True)
class Table:
    """A table whose header may be empty. The first cell of each row is that row's heading."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | Text]]


@dataclass(frozen=True)
class Code:
    """Preformatted text, such as source or a compiler's message."""

    text: str
    tone: Tone = ""
    wrap: bool = False


@dataclass(frozen=True)
class Changes:
    """A diff, as lines that start with +, - or a space."""

    lines: Sequence[str]

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


@dataclass(frozen=True)
class Listing:
    """Lines of a source file, each with its figures, its number, its text and notes to go under it."""

    file: str
    header: Sequence[str]
    rows: Sequence[tuple[Sequence[str], int, str, Sequence[Text]]]


@dataclass(frozen=True)
class Picture:
    """A figure. It is drawn only for HTML, so that the text form needs no Matplotlib."""

    draw: Callable[[], "Figure"]
    alt: str


Block = Text | Title | Table | Code | Changes | Listing | Picture

_SOURCE_WIDTH = 200
_TERMINAL_WIDTH = 112
_UNBROKEN_CELL = 22  # shorter text is never wrapped
_SIGNS = {"good": "✓ ", "bad": "✗ ", "warn": "! "}
# Colours are mixed with the text's own, so that they suit light and dark themes alike.
_STYLE = (
    ".cudabench{line-height:1.45;overflow-x:auto;padding:2px 0}"
    ".cudabench.cudabench p{margin:.3em 0}"
    ".cudabench.cudabench p.part{margin-top:1em}"
    ".cudabench.cudabench table{margin:.4em 0;border-collapse:collapse;table-layout:auto;font-size:inherit}"
    ".cudabench.cudabench table tr,.cudabench.cudabench table tbody tr:hover{background:none!important}"
    ".cudabench.cudabench table :is(td,th){text-align:left;vertical-align:top;padding:.25em 1.4em .25em 0;"
    "max-width:44em;white-space:pre-line;border-bottom:1px solid #8883}"
    ".cudabench.cudabench table.listing :is(td,th){text-align:right;white-space:pre;"
    "padding:.05em 1em .05em 0;max-width:none;font-variant-numeric:tabular-nums}"
    ".cudabench.cudabench table.listing td{border:0}"
    ".cudabench.cudabench table.listing :is(td,th):last-child{text-align:left}"
    ".cudabench.cudabench table.listing code{white-space:pre}"
    ".cudabench.cudabench thead{border:0}"
    ".cudabench.cudabench tbody th{font-weight:400}"
    ".cudabench.cudabench tbody th span{white-space:nowrap}"
    ".cudabench.cudabench :is(code,pre){font-size:.95em;background:none!important;color:inherit}"
    ".cudabench.cudabench code{padding:0!important}"
    ".cudabench.cudabench pre{margin:.4em 0;padding:.3em .7em;border-left:3px solid #8886;white-space:pre;"
    "overflow:auto;max-height:32em;line-height:1.35}"
    ".cudabench.cudabench pre.wrap{white-space:pre-wrap}"
    ".cudabench.cudabench pre.warn{border-color:#d90;color:inherit}"
    ".cudabench.cudabench pre.bad{border-color:#e33;color:inherit}"
    ".cudabench.cudabench img{max-width:100%;height:auto;border-radius:4px}"
    ".cudabench.cudabench .good{color:color-mix(in srgb,#0a4 75%,currentColor)}"
    ".cudabench.cudabench .bad{color:color-mix(in srgb,#f33 80%,currentColor)}"
    ".cudabench.cudabench .warn{color:color-mix(in srgb,#d80 75%,currentColor)}"
    ".cudabench.cudabench .dim{opacity:.68}"
    # A running widget hides the static output before it. Without a kernel the widget is only an error
    # message, so then it is the one that is hidden.
    ".jp-OutputArea-child:has(.cudabench.still):has(+* .cudabench-live),"
    ".jp-OutputArea-child:has(.cudabench)+.jp-OutputArea-child>.jupyter-widgets:not(:has(*))"
    "{display:none!important}"
)


class Result:
    """The base of everything that has a rich display. A subclass describes itself in `_view`."""

    def _view(self) -> list[Block]:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return to_html(self._view())

    def __repr__(self) -> str:
        return to_text(self._view())


@dataclass(frozen=True, repr=False)
class Static(Result):
    """A static output, which a saved notebook keeps. `role` is a class for the style sheet."""

    blocks: list[Block]
    role: str

    def _view(self) -> list[Block]:
        return self.blocks

    def _repr_html_(self) -> str:
        return to_html(self.blocks, self.role)


def blocks_of(result: Result) -> list[Block]:
    """Return the blocks that a result displays, to show them as part of something else."""
    return result._view()


def to_html(blocks: Sequence[Block], role: str = "") -> str:
    """Render blocks as HTML that carries its own style sheet. `role` is one more class for it."""
    body = "".join(map(_html, blocks))
    return f'<div class="cudabench {role} tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>{body}</div>'


def _html(block: Block) -> str:
    match block:
        case Title(status, tone, text, mark):
            start = "<p>" if mark else '<p class="part">'
            sign = _SIGNS.get(tone, "") if mark else ""
            return f'{start}<b class="{tone}">{sign}{escape(status)}</b> {escape(text)}</p>'
        case Code(text, tone, wrap):
            classes = f"{tone} wrap" if wrap else tone
            return f'<pre class="{classes}">{escape(text)}</pre>'
        case Changes(lines):
            tones = {"+": "good", "-": "bad"}
            spans = (f'<span class="{tones.get(line[:1], "dim")}">{escape(line)}</span>\n' for line in lines)
            return f"<pre>{''.join(spans)}</pre>"
        case Picture(draw, alt):
            data = base64.b64encode(draw()._repr_png_()).decode()
            return f'<p><img alt="{escape(alt)}" src="data:image/png;base64,{data}"></p>'
        case Table():
            return _html_table(block)
        case Listing():
            return _html_listing(block)
        case Text():
            return f"<p>{_html_text(block)}</p>"


def _html_table(table: Table) -> str:
    headings = "".join(_html_cell("th", cell) for cell in table.header)
    head = f"<thead><tr>{headings}</tr></thead>" if headings else ""
    body = ""
    for heading, *cells in table.rows:
        data = "".join(_html_cell("td", cell) for cell in cells)
        body += f"<tr>{_html_cell('th', heading)}{data}</tr>"
    return f"<table>{head}<tbody>{body}</tbody></table>"


def _html_cell(tag: str, content: str | Text) -> str:
    """Style a cell inline, because an untrusted notebook removes the style sheet."""
    style = "text-align:left"
    if len(_plain_text(content)) < _UNBROKEN_CELL:
        style += ";white-space:nowrap"
    lines = _html_text(content).replace("\n", "<br>")
    return f'<{tag} style="{style}">{lines}</{tag}>'


def _html_listing(listing: Listing) -> str:
    head = "".join(f"<th>{escape(cell)}</th>" for cell in (*listing.header, ""))
    head += _html_cell("th", listing.file)
    body = ""
    for cells, line, source, notes in listing.rows:
        figures = "".join(f"<td>{escape(cell)}</td>" for cell in cells) + f'<td class="dim">{line}</td>'
        under = "".join(f"<br><code>{_indent(source)}</code>↳ {_html_text(note)}" for note in notes)
        shown = escape(source.expandtabs(4)[:_SOURCE_WIDTH])
        body += f"<tr>{figures}<td style='text-align:left'><code>{shown}</code>{under}</td></tr>"
    return f'<table class="listing"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def _plain_text(cell: str | Text) -> str:
    return cell if isinstance(cell, str) else cell.text


def _indent(source: str) -> str:
    """Return the white space that a line of source starts with."""
    return source[: len(source) - len(source.lstrip())].expandtabs(4)


def _html_text(cell: str | Text) -> str:
    if isinstance(cell, str):
        return escape(cell)
    tag = "code" if cell.mono else "span"
    return f'<{tag} class="{cell.tone}">{escape(cell.text)}</{tag}>'


def to_text(blocks: Sequence[Block]) -> str:
    """Render blocks for a terminal, leaving out pictures."""
    parts: list[str] = []
    for block in blocks:
        if isinstance(block, Title):
            if parts and not block.mark:
                parts.append("")
            parts.append(f"{block.status} {block.text}".strip())
        elif isinstance(block, Table):
            parts.append(_text_table([block.header, *block.rows] if block.header else block.rows))
        elif isinstance(block, Listing):
            parts.append(_text_listing(block))
        elif not isinstance(block, Picture):
            parts.append(block.text.rstrip("\n"))
    return "\n".join(parts)


def _text_table(rows: Sequence[Sequence[str | Text]]) -> str:
    texts = [[_plain_text(cell) for cell in row] for row in rows]
    limit = _column_limit([max(map(len, column)) for column in zip(*texts, strict=True)])
    cells = [[_wrap(text, limit) for text in row] for row in texts]
    widths = [max(len(line) for cell in column for line in cell) for column in zip(*cells, strict=True)]
    return "\n".join(
        ("  " + "  ".join(map(str.ljust, line, widths))).rstrip()
        for row in cells
        for line in itertools.zip_longest(*row, fillvalue="")
    )


def _column_limit(longest: list[int]) -> int:
    """Return the greatest width, from 24 to 100, at which to wrap columns so that a table fits a terminal."""
    for limit in range(100, 24, -1):
        if sum(min(limit, width) + 2 for width in longest) <= _TERMINAL_WIDTH:
            return limit
    return 24


def _text_listing(listing: Listing) -> str:
    rows = [[*listing.header, "", listing.file]]
    for cells, line, source, notes in listing.rows:
        rows.append([*cells, f"{line} |", source.expandtabs(4)[:_SOURCE_WIDTH]])
        blanks = [""] * len(cells)
        rows += [[*blanks, "|", f"{_indent(source)}^ {note.text}"] for note in notes]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    return "\n".join(f"  {'  '.join(map(str.rjust, row, widths))} {row[-1]}".rstrip() for row in rows)


def _wrap(text: str, width: int) -> list[str]:
    lines = [
        textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
        for line in text.split("\n")
    ]
    return [line for wrapped in lines for line in wrapped] or [""]


def count(number: int, noun: str, plural: str = "") -> str:
    """Format a number with its noun, such as "1 thread" or "1,024 threads"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(number: int) -> str:
    """Format a number of bytes, such as "1.5 KiB"."""
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if number >= 2**power:
            return f"{number / 2**power:.1f}".removesuffix(".0") + f" {unit}"
    return f"{number} B"


def json_number(value: float | None) -> Any:
    """Return a number as JSON can hold it: an infinity or NaN becomes text."""
    return value if value is None or math.isfinite(value) else str(value)


def rounded(number: float) -> str:
    """Format a number to three significant figures, or from 100 up as a whole number."""
    return f"{number:,.0f}" if abs(number) >= 99.95 else f"{number:.3g}"


def duration(microseconds: float) -> str:
    """Format a time in a suitable unit, such as "1.25 ms"."""
    scale, unit = 1.0, "µs"
    if microseconds >= 1e6:
        scale, unit = 1e6, "s"
    elif microseconds >= 1e3:
        scale, unit = 1e3, "ms"
    return f"{rounded(round(microseconds, 2) / scale)} {unit}"
