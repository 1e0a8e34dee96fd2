"""Every exception and warning that tcsim raises on purpose."""

import difflib
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

_NOT_USERS = "tcsim", "functools", "contextlib"  # the decorators' frames lie between tcsim's own
_held: ContextVar[list[Warning] | None] = ContextVar("held", default=None)


class Error(Exception):
    """The base class of all tcsim's errors."""


class IllegalInstruction(Error):
    """The text is not an instruction that the target has."""


class InvalidDescriptor(Error):
    """A descriptor field holds a value that the format does not allow."""


class InvalidOperand(Error):
    """An argument has the wrong type, shape or value."""


class UnknownTarget(Error):
    """The name is neither a known target nor a known card."""


class NotModelled(Error):
    """The request is legal, but tcsim has no trustworthy model of it."""


class FileError(Error):
    """A file cannot be read or written, or is not what it should be."""


class UnverifiedWarning(UserWarning):
    """The result rests on an assumption that no hardware has confirmed."""


class PrecisionWarning(UserWarning):
    """The hardware ignores bits that are set in the input."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns a "Did you mean" sentence with the nearest choice, or "" if none is near."""
    nearest = difflib.get_close_matches(word[:200], list(choices), n=1, cutoff=0.55)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def either(choices: Iterable[object]) -> str:
    """Returns the choices as a phrase, such as "a, b or c"."""
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, as in "1 error" or "2,048 errors"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


@lru_cache(maxsize=1024)
def _is_own(module: str) -> bool:
    return module.partition(".")[0] in _NOT_USERS


def user_frame() -> tuple[int, str, int]:
    """Returns the stack level, file and line of the nearest calling code outside tcsim."""
    frame, depth = sys._getframe(1), 1
    while _is_own(frame.f_globals.get("__name__", "")) and (caller := frame.f_back):
        frame, depth = caller, depth + 1
    return depth, frame.f_code.co_filename, frame.f_lineno


def warn(warning: Warning) -> None:
    """Issues a warning at the user's line, however deep in tcsim the cause was found."""
    held = _held.get()
    if held is None:
        warnings.warn(warning, stacklevel=user_frame()[0])
    else:
        held.append(warning)


@contextmanager
def held_warnings() -> Iterator[list[Warning]]:
    """Collects what `warn` would issue on this thread, so that a cached result can repeat it."""
    held: list[Warning] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)
