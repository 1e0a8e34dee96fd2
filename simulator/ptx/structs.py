"""A struct that is passed by value, and has addresses in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Struct:
    """`content`, with each of `fields` written over it at its byte offset.

    A field is an array, for its address; (TensorMap, array); a list; bytes; or a NumPy scalar.
    """

    content: bytes
    fields: Mapping[int, Any]
