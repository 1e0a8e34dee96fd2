"""Where an operation stands: in the program that tcsim runs, and in that program's source."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

_MAX_FILE_BYTES, _MAX_TEXT = 16 << 20, 200


@dataclass(frozen=True)
class SourceLine:
    """A line of the source that a kernel was compiled from.

    Attributes
    ----------
    file
        The path of the source file.
    line
        The number of the line, from 1.
    in_library
        Whether the file belongs to a library, such as CUDA's headers, CUTLASS or Triton itself.
    """

    file: str
    line: int
    in_library: bool = False

    def __str__(self) -> str:
        return f"{self._name}:{self.line}"

    @cached_property
    def _name(self) -> str:
        return printable(PureWindowsPath(self.file).name)

    @cached_property
    def text(self) -> str:
        """The line's text, escaped and cut to 200 characters, or "" if the file cannot be read."""
        found = "".join(read_source(self.file)[self.line - 1 : self.line]).strip()
        cut = found if len(found) <= _MAX_TEXT else f"{found[:_MAX_TEXT]}..."
        return printable(cut.replace("\t", " "))

    def as_json(self) -> dict[str, Any]:
        """Returns the fields and `text` as a dict."""
        return {name: getattr(self, name) for name in ("file", "line", "in_library", "text")}


@dataclass(frozen=True)
class Site:
    """An operation, and the place in the user's program that asked for it.

    Attributes
    ----------
    operation
        The instruction or the call, such as "st.shared.b32" or "write()".
    file
        The file that has it: the PTX, or under `Machine` the Python program.
    line
        Its line in that file.
    own_line
        The line of `chain` at which findings are reported, or None without line information.
    chain
        The source line of an instruction with a `.loc`, and then the calls that led there,
        out to the kernel.
    """

    operation: str
    file: str
    line: int
    own_line: SourceLine | None = None
    chain: tuple[SourceLine, ...] = field(default=(), compare=False)

    @property
    def source(self) -> str:
        """The user's own line, such as "gemm.cu:41", or else the empty string."""
        return str(self.own_line or "")

    def __str__(self) -> str:
        place = f"{self.operation} at {self.file}:{self.line}"
        return f"{place} ({self.source})" if self.own_line else place

    def quotation(self) -> list[str]:
        """Returns the lines that show the source's text, and the user's calls that lead to it."""
        own, calls = self.own_line, [str(x) for x in reversed(self.chain) if not x.in_library]
        lines = [f"  {own} | {own.text}"] if own and own.text else []
        if set(calls) - {self.source}:
            lines.append(f"    by way of {' > '.join(calls)}")
        return lines

    def as_json(self) -> dict[str, Any]:
        """Returns the fields as plain lists and dicts, with the text of each source line."""
        return {
            "operation": self.operation,
            "file": self.file,
            "line": self.line,
            "own_line": self.own_line and self.own_line.as_json(),
            "chain": [x.as_json() for x in self.chain],
        }


def read_source(path: str) -> list[str]:
    """Returns the lines of a source file, or none if it is no regular file that can be read."""
    if not os.path.isfile(path):  # noqa: PTH113, since Path's method raises for a long name
        return []
    try:
        with Path(path).open("rb") as file:
            content = file.read(_MAX_FILE_BYTES)
    except OSError:
        return []
    # Compilers end a line only at a line feed, where `splitlines` knows many other ends.
    return content.decode("utf-8-sig", errors="replace").split("\n")


def printable(text: str) -> str:
    """Returns the text with escapes for all that a terminal would obey and not show."""
    if text.isprintable():
        return text
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)
