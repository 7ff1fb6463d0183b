"""PTX as a stream of tokens, and its constant expressions."""

import operator
import re
import struct
from collections.abc import Callable

from cudabench.ptx.syntax import Number, PtxError

# The named groups are not tokens: white space, comments, and the debug sections, whose lines are counted.
_TOKEN = re.compile(
    r"(?P<skip>[ \t\r\f\v]+|//[^\n]*)|(?P<lines>\n|/\*.*?\*/|\.section\s[^{}]*\{[^{}]*\})"
    r"|[A-Za-z_$%](?:[\w$.]|::)*|\.[A-Za-z_](?:\w|::)*"
    r"|0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}|0[xX][0-9a-fA-F]+U?|0[bB][01]+U?"
    r"|\d+\.\d*(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+|\d+U?"
    r'|"(?:[^"\\\n]|\\.)*"|<<|>>|.',
    re.S | re.A,
)
# A precedence above every operator's, for a number that a `>` or the like may follow.
NO_OPERATORS = 9

_WORD = 2**64
# Each operator's precedence and function, which follow C's on 64-bit integers.
_BINARY_OPERATORS: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "|": (1, operator.or_),
    "^": (2, operator.xor),
    "&": (3, operator.and_),
    "<<": (4, lambda a, b: (a << min(b % _WORD, 64)) % _WORD),
    ">>": (4, lambda a, b: a >> min(b % _WORD, 64)),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
    "/": (6, lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)),
    "%": (6, lambda a, b: a % _WORD % (b % _WORD)),
}


class Tokens:
    """A cursor over the tokens of a text. `next` is the one about to be taken, or "" at the end."""

    def __init__(self, text: str) -> None:
        self._tokens: list[str] = []
        self._lines: list[int] = []
        line = 1
        for match in _TOKEN.finditer(text):
            if not match.lastgroup:
                self._tokens.append(match[0])
                self._lines.append(line)
            elif match.lastgroup == "lines":
                line += match[0].count("\n")
        self._tokens += ["", ""]  # so that `next` and `second` exist at the end
        self._lines += [line, line]
        self._position = 0
        self.next: str = self._tokens[0]

    @property
    def line(self) -> int:
        """The line of the next token."""
        return self._lines[self._position]

    @property
    def second(self) -> str:
        """The token after the next."""
        return self._tokens[self._position + 1]

    def error(self, wanted: str) -> PtxError:
        """Make the error for finding the next token where `wanted` should be."""
        found = repr(self.next[:40]) if self.next else "the end of the text"
        return PtxError(f"PTX line {self.line}: expected {wanted}, found {found}.")

    def take(self) -> str:
        token = self.next
        if not token:
            raise self.error("more")
        self._position += 1
        self.next = self._tokens[self._position]
        return token

    def accept(self, token: str) -> bool:
        """Take the next token if it is this one, and say whether it was."""
        if self.next != token:
            return False
        self.take()
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.error(repr(token))

    def at_name(self) -> bool:
        first = self.next[:1]
        return first.isascii() and (first.isalpha() or first in ("_", "$", "%")) and self.next != "WARP_SZ"

    def name(self) -> str:
        if not self.at_name():
            raise self.error("a name")
        return self.take()

    def rest_of_line(self, line: int) -> list[str]:
        """Take the tokens that are left on this line, for directives that no semicolon ends."""
        found = []
        while self.next and self.line == line:
            found.append(self.take())
        return found

    def integer(self, precedence: int = 0) -> int:
        """Read a constant expression whose value must be a whole number."""
        number = self.number(precedence)
        if number.float_bits:
            raise self.error("a whole number before this")
        return number.value

    def number(self, precedence: int = 0) -> Number:
        """Read a constant expression, as far as its operators bind more tightly than `precedence`."""
        left = self._unary()
        while (
            not left.float_bits
            and self.next in _BINARY_OPERATORS
            and _BINARY_OPERATORS[self.next][0] > precedence
        ):
            own_precedence, function = _BINARY_OPERATORS[self.take()]
            try:
                left = Number(function(left.value, self.integer(own_precedence)))
            except ZeroDivisionError:
                raise self.error("a divisor other than zero before this") from None
        return left

    def _unary(self) -> Number:
        if self.accept("("):
            inner = self.number()
            self.expect(")")
            return inner
        if self.next in ("-", "+", "~", "!"):
            sign = self.take()
            inner = self._unary()
            if inner.float_bits:
                sign_bit = 1 << (inner.float_bits - 1)
                return Number(inner.value ^ sign_bit, inner.float_bits) if sign == "-" else inner
            value = inner.value
            return Number({"-": -value, "+": value, "~": ~value, "!": int(not value)}[sign])
        if self.accept("WARP_SZ"):
            return Number(32)
        return self._literal()

    def _literal(self) -> Number:
        text = self.next.lower()
        try:
            if text[:2] in ("0f", "0d"):  # the bits of a float or a double, in hexadecimal
                found = Number(int(text[2:], 16), 4 * len(text[2:]))
            elif text[:1].isdigit() and text[:2] != "0x" and ("." in text or "e" in text):
                found = Number(int.from_bytes(struct.pack("<d", float(text)), "little"), 64)
            else:
                digits = text.removesuffix("u")
                found = Number(int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0))
        except ValueError:
            raise self.error("a number") from None
        self.take()
        return found
