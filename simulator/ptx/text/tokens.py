"""PTX as a stream of tokens, and the constant expressions among them."""

import operator
import re
import struct
from collections.abc import Callable, Iterator

from tcsim.isa.errors import FileError
from tcsim.ptx.text.tree import Float

MAX_NESTING = 64

_TOKEN = re.compile(
    r"""
      (?P<blank>    \s+ | //[^\n]* | /\*.*?\*/ | \#[ ]*(?:line\b|\d)[^\n]* )
    | (?P<debug>    \.section\s[^{};]*\{[^{}]*\} )
    | (?P<place>    \.(?:loc|file)[ \t][^\n]* )
    | (?P<word>     [A-Za-z_$%][\w$]*(?:(?:\.|::)[\w$]+)* )
    | (?P<number>   0[fF][0-9a-fA-F]{8}\b | 0[dD][0-9a-fA-F]{16}\b | 0[xX][0-9a-fA-F]+U?
                  | 0[bB][01]+U? | \d+(?:\.\d*)?(?:[eE][-+]?\d+)?U? )
    | (?P<dotted>   \.\w+(?:::\w+)* )
    | (?P<string>   "[^"\n]*" )
    | (?P<sign>     << | >> | /(?!\*) | [-+*%&|^~!@,;:=<>(){}\[\]] )
    | (?P<stray>    . )
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_MAX_DIGITS = 400


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "|": (1, operator.or_),
    "^": (2, operator.xor),
    "&": (3, operator.and_),
    "<<": (4, lambda left, right: left << min(right % (1 << 32), 64)),
    ">>": (4, lambda left, right: left >> min(right % (1 << 32), 64)),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
    "/": (6, _quotient),
    "%": (6, lambda left, right: left % (1 << 64) % (right % (1 << 64))),
}
_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": lambda value: int(not value),
}


def as_signed(value: int) -> int:
    """Wrapped to 64 bits."""
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


class Tokens:
    """`kind`, `text` and `line` are those of the next token."""

    def __init__(self, text: str, name: str) -> None:
        self.name, self.kind, self.text, self.line = name, "", "", 1
        self._rest = self._scan(text)
        self._ahead = next(self._rest)
        self.take()

    def _scan(self, text: str) -> Iterator[tuple[str, str, int]]:
        line = last = 1
        for match in _TOKEN.finditer(text):
            kind, token = match.lastgroup or "", match[0]
            if kind in ("blank", "debug"):
                line += token.count("\n")
                continue
            if kind == "stray":
                what = {"/": "a comment", '"': "a string"}.get(token)
                cause = f"{what} is never closed" if what else f"{token!r} is no part of PTX"
                if not token.isprintable() or token == "\N{REPLACEMENT CHARACTER}":
                    cause += "; it must be text in UTF-8, not UTF-16 or a binary"
                raise self.error(cause, line)
            last = line
            yield "sign" if token == "%" else kind, token, line
        while True:
            yield "end", "", last

    def error(self, what: str, line: int = 0) -> FileError:
        return FileError(f"{self.name}, line {line or self.line}: {what}.")

    def unexpected(self, wanted: str) -> FileError:
        found = "the file ends" if self.kind == "end" else f"there is {self.text[:40]!r}"
        return self.error(f"{wanted} should come here, but {found}")

    def peek(self) -> str:
        """The text of the token after the next."""
        return self._ahead[1]

    def take(self) -> str:
        text = self.text
        (self.kind, self.text, self.line), self._ahead = self._ahead, next(self._rest)
        return text

    def accept(self, text: str) -> bool:
        return self.text == text and bool(self.take())

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(repr(text))

    def word(self, wanted: str = "a name") -> str:
        if self.kind != "word":
            raise self.unexpected(wanted)
        return self.take()

    def integer(self, highest: int = 1 << 63, least_binding: int = 0) -> int:
        line, value = self.line, self.expression(0, least_binding)
        if not isinstance(value, int) or not 0 <= value <= highest:
            raise self.error(f"an integer from 0 to {highest:,} should come here", line)
        return value

    def plain_integer(self, highest: int) -> int:
        """With no operator, for where a sign may follow."""
        return self.integer(highest, max(binding for binding, _ in _BINARY.values()))

    def expression(self, depth: int = 0, least_binding: int = 0) -> int | Float:
        left = self._primary(depth)
        while self.text in _BINARY and _BINARY[self.text][0] > least_binding:
            binding, apply = _BINARY[sign := self.take()]
            right = self.expression(depth + 1, binding)
            if isinstance(left, Float) or isinstance(right, Float):
                raise self.error("tcsim takes only integers in a constant expression")
            if sign in "/%" and not right:
                raise self.error("a constant is divided by zero")
            left = as_signed(apply(left, right))
        return left

    def _primary(self, depth: int) -> int | Float:
        if depth > MAX_NESTING:
            raise self.error(f"an expression is nested over {MAX_NESTING} deep")
        if self.accept("("):
            value = self.expression(depth + 1)
            self.expect(")")
            return value
        if self.text in _UNARY:
            sign, value = self.take(), self._primary(depth + 1)
            if isinstance(value, int):
                return as_signed(_UNARY[sign](value))
            if sign not in "+-":
                raise self.error(f"{sign} is for integers")
            return Float(value.bits ^ (sign == "-") << 8 * value.size - 1, value.size)
        if self.accept("WARP_SZ"):
            return 32
        if self.kind != "number":
            raise self.unexpected("an operand")
        return self._number()

    def _number(self) -> int | Float:
        line, text = self.line, self.take().lower().removesuffix("u")
        if text[:2] in ("0f", "0d"):
            return Float(int(text[2:], 16), 4 if text[1] == "f" else 8)
        if text[:2] != "0x" and ("." in text or "e" in text):
            return Float(int.from_bytes(struct.pack("<d", float(text)), "little"), 8)
        base = {"0x": 16, "0b": 2}.get(text[:2], 8 if text[0] == "0" else 10)
        if len(text) > _MAX_DIGITS or (base == 8 and text.strip("01234567")):
            raise self.error(f"{text[:40]} is no number", line)
        if (value := int(text, base)) >> 64:
            raise self.error(f"{text[:40]} needs more than 64 bits", line)
        return as_signed(value)
