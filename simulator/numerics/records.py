"""Typed records and enums that Python, mypy and compiled code all understand.

A record is declared like a dataclass:

    class Barrier(Record):
        threads: int = 0
        open: bool = False
        votes: NDArray[np.int32] = empty()

Its fields lie in 64-bit words, and compiled code gets only their address. So passing a record
costs one register, where a tuple of arrays would be copied and reference-counted at every call.
"""

import array
import inspect
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from enum import EnumType, IntEnum
from typing import (
    Annotated,
    Any,
    ClassVar,
    Generic,
    Self,
    TypeVar,
    dataclass_transform,
    get_args,
    get_origin,
)

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic, typeof_impl
from numba.np.numpy_support import as_dtype
from numpy.typing import NDArray

from tcsim.numerics.raw import untouched
from tcsim.numerics.record_types import RecordsType, RecordType

Kind = TypeVar("Kind", bound="Record")

Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]

_EMPTY = object()


class _CodeType(EnumType):
    """The metaclass of `Code`, by which Numba tells these enums from others."""


class Code(IntEnum, metaclass=_CodeType):
    """An enum whose members are plain integers in compiled code, so they can index and add."""


# Compiled code sees the enum as a namespace of constants.
typeof_impl.register(_CodeType)(lambda code, context: types.Module(code))
typeof_impl.register(Code)(lambda member, context: types.int64)


def empty() -> Any:
    """Returns the default that leaves a field of an array or of records empty."""
    return _EMPTY


class _Field:
    """One field of a record class: where its words start, and what they hold."""

    def __init__(self, name: str, annotation: Any, word: int, default: Any) -> None:
        self.name, self.word, self.default = name, word, default
        self.type = numba_type(annotation)
        self.notes = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
        is_record = isinstance(self.type, RecordType)
        self.record_class: type[Record] | None = annotation if is_record else None
        self.is_number = self.type in (types.int64, types.boolean)
        is_plain = annotation is not bool and not isinstance(annotation, _CodeType)
        self._convert: Callable[[int], int] = int if is_plain else annotation
        self._dtype = as_dtype(self.type.dtype) if isinstance(self.type, types.Array) else None
        # An array takes its address and its shape, and `Records` their address and their number.
        self.words = 1 + getattr(self.type, "ndim", 0)

    def __get__(self, record: "Record", owner: type) -> Any:
        if self.is_number:
            return self._convert(record._words[self.word])
        return record._referents[self.name]

    def __set__(self, record: "Record", value: Any) -> None:
        if self.is_number:
            record._words[self.word] = value
            return
        record._referents[self.name] = value
        if self._dtype is not None:
            assert value.flags.c_contiguous, self.name
            assert (value.dtype, value.ndim) == (self._dtype, self.words - 1), self.name
            for index, word in enumerate((value.ctypes.data, *value.shape), self.word):
                record._words[index] = word
            return
        record._words[self.word] = value.location
        if self.record_class is None:
            record._words[self.word + 1] = len(value)


@dataclass_transform(kw_only_default=True, eq_default=False)
class Record:
    """Named fields that compiled code reaches through one pointer.

    A field is an `int`, a `bool`, a `Code`, another record, `Records`, or a contiguous array.
    `Annotated[NDArray[...], 2]` gives an array's dimensions, if it has several.
    """

    fields: ClassVar[dict[str, _Field]]
    word_count: ClassVar[int]
    _numba_type_: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        cls.fields, cls.word_count = {}, 0
        for name, annotation in inspect.get_annotations(cls).items():
            field = _Field(name, annotation, cls.word_count, vars(cls).get(name))
            cls.fields[name] = field
            cls.word_count += field.words
            setattr(cls, name, field)
        layout = {name: (field.word, field.type) for name, field in cls.fields.items()}
        cls._numba_type_ = RecordType(f"{cls.__module__}.{cls.__name__}", layout, cls.word_count)

    def __init__(self, **values: Any) -> None:
        words = array.array("q", bytes(8 * self.word_count))
        self._attach(words, words.buffer_info()[0], {})
        for name, field in self.fields.items():
            value = values.pop(name, field.default)
            assert value is not None, f"{type(self).__name__} needs {name}"
            if value is not _EMPTY:
                field.__set__(self, value)
        assert not values, f"{type(self).__name__} has no field {next(iter(values))}"

    def copy_words(self) -> list[int]:
        """Returns the words in which its fields lie, as compiled code sees them."""
        return list(self._words)

    def _attach(self, words: Any, location: int, referents: dict[str, Any]) -> Self:
        self._words = words
        self._referents = referents  # the arrays and records that the words point to
        self.location = self._as_parameter_ = location  # ctypes passes _as_parameter_
        return self


class Records(Generic[Kind]):
    """Records of one class, side by side. They start as zeros, whatever the class's defaults."""

    def __init__(self, kind: type[Kind], count: int) -> None:
        self._kind, self.words = kind, untouched((count, kind.word_count), np.int64)
        self.location: int = self.words.ctypes.data
        self._referents: dict[int, dict[str, Any]] = {}

    @classmethod
    def of(cls, kind: type[Kind], items: Sequence[Kind]) -> "Records[Kind]":
        """Returns a new `Records` that holds copies of the items."""
        records = cls(kind, len(items))
        for index, item in enumerate(items):
            records[index] = item
        return records

    @classmethod
    def of_numbers(
        cls, kind: type[Kind], rows: Sequence[Sequence[int]] | Int64s
    ) -> "Records[Kind]":
        """Returns a record for each row, which has the values of its fields in their order."""
        records = cls(kind, len(rows))
        if len(rows):
            records.words[:] = rows
        return records

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, index: int) -> Kind:
        words = self.words[index]
        location = self.location + index * words.nbytes
        referents = self._referents.setdefault(index, {})
        return self._kind.__new__(self._kind)._attach(words.data, location, referents)

    def __setitem__(self, index: int, record: Kind) -> None:
        self.words[index] = record._words
        self._referents[index] = dict(record._referents)

    def __iter__(self) -> Iterator[Kind]:
        return (self[index] for index in range(len(self)))

    def part(self, first: int, count: int) -> "Records[Kind]":
        """Returns a view of some of the records. Their fields must all be numbers."""
        view = copy(self)
        view.words = self.words[first : first + count]
        view.location = self.location + first * 8 * self._kind.word_count
        return view

    def copy(self, count: int) -> "Records[Kind]":
        """Returns `count` records that start as copies of these. Their fields must be numbers."""
        records, kept = Records(self._kind, count), min(count, len(self))
        records.words[:kept] = self.words[:kept]
        return records

    def column(self, name: str) -> Int64s:
        """Returns a writable view of one numeric field across all the records."""
        return self.words[:, self._kind.fields[name].word]


def numba_type(annotation: Any) -> Any:
    """Returns the type that compiled code gives to a field or a parameter."""
    notes: tuple[Any, ...] = ()
    if get_origin(annotation) is Annotated:
        annotation, *rest = get_args(annotation)
        notes = tuple(rest)
    if annotation is bool:
        return types.boolean
    if get_origin(annotation) is Records:
        return RecordsType(get_args(annotation)[0]._numba_type_)
    if get_origin(annotation) is not None:
        return _array_type(annotation, notes)
    if issubclass(annotation, Record):
        return annotation._numba_type_
    assert issubclass(annotation, int), annotation
    return types.int64


def _array_type(annotation: Any, notes: tuple[Any, ...]) -> Any:
    """Returns the type of an NDArray. A note may give its dimensions, or a structured dtype."""
    element = get_args(annotation)[-1]
    dtype = np.dtype((get_args(element) or [element])[0])
    dimensions = 1
    for note in notes:
        if isinstance(note, np.dtype):
            dtype = note
        elif type(note) is int:
            dimensions = note
    return types.Array(numba.from_dtype(dtype), dimensions, "C")


def caster(kind: type[Kind]) -> Callable[[int], Kind]:
    """Returns a function with which compiled code gets the record that lies at an address."""

    def typed(context: Any, address: Any) -> Any:
        return kind._numba_type_(types.int64), lambda context, builder, _, values: values[0]

    return intrinsic(typed)  # type: ignore[no-any-return]
