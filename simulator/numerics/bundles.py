"""Named arrays and numbers that compiled code reaches through one pointer.

A tuple of arrays is copied and reference-counted at every call. A bundle costs a register.
"""

from typing import Any, ClassVar, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import imputils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, models, register_model, unbox
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

Kind = TypeVar("Kind", bound="Bundle")
_WORD = ir.IntType(64)


class _BundleType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, members: dict[str, tuple[int, Any]]) -> None:
        self.members = members  # the first word of each, and its type
        super().__init__(name)


class _Member:
    """An array's words are its address and its shape."""

    def __init__(self, type: Any) -> None:
        self.type, self.word = type, 0

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, bundle: "Bundle", owner: type) -> Any:
        if self.type is types.int64:
            return int(bundle.words[self.word])
        return vars(bundle)[self.name]

    def __set__(self, bundle: "Bundle", value: Any) -> None:
        vars(bundle)[self.name] = value  # which keeps it alive
        if isinstance(self.type, types.Array):
            assert value.flags.c_contiguous
            assert (numba.from_dtype(value.dtype), value.ndim) == (self.type.dtype, self.type.ndim)
            bundle.words[self.word : self.word + 1 + value.ndim] = value.ctypes.data, *value.shape
        else:
            bundle.words[self.word] = value if self.type is types.int64 else value.address


class Bundle:
    """Declare members with `array`, `number` and `nested`. Those not given are empty or zero."""

    _numba_type_: ClassVar[Any]
    _size: ClassVar[int]

    def __init_subclass__(cls) -> None:
        members, cls._size = {}, 0
        for name, member in vars(cls).items():
            if isinstance(member, _Member):
                member.word, members[name] = cls._size, (cls._size, member.type)
                cls._size += 1 + getattr(member.type, "ndim", 0)
        cls._numba_type_ = _BundleType(cls.__name__, members)

    def __init__(self, **members: Any) -> None:
        self.words = np.zeros(self._size, np.int64)
        self.address: int = self.words.ctypes.data
        for name, value in members.items():
            assert name in self._numba_type_.members
            setattr(self, name, value)


def array(dtype: Any, dimensions: int = 1) -> NDArray[Any]:
    type = types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C")
    return cast(NDArray[Any], _Member(type))


def number() -> int:
    return cast(int, _Member(types.int64))


def nested(kind: type[Kind]) -> Kind:
    return cast(Kind, _Member(kind._numba_type_))


class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, type: _BundleType) -> None:
        super().__init__(manager, type, _WORD)


class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = _BundleType

    def generic_resolve(self, bundle: _BundleType, name: str) -> Any:
        return bundle.members[name][1] if name in bundle.members else None


def _unbox(type: _BundleType, value: Any, unboxer: Any) -> Any:
    address = unboxer.pyapi.object_getattr_string(value, "address")
    native = unboxer.pyapi.long_as_longlong(address)
    unboxer.pyapi.decref(address)
    return NativeValue(native)


def _word(builder: Any, bundle: Any, index: int) -> Any:
    return builder.inttoptr(builder.add(bundle, _WORD(8 * index)), _WORD.as_pointer())


def _get(context: Any, builder: Any, bundle: _BundleType, value: Any, name: str) -> Any:
    first, type = bundle.members[name]
    word, *shape = (
        builder.load(_word(builder, value, first + index))
        for index in range(1 + getattr(type, "ndim", 0))
    )
    return array_at(context, builder, type, word, shape) if shape else word


def array_at(context: Any, builder: Any, type: Any, address: Any, shape: list[Any]) -> Any:
    """Emits a contiguous array that nothing owns."""
    result = context.make_array(type)(context, builder)
    strides = [_WORD(context.get_abi_sizeof(context.get_data_type(type.dtype)))]
    for extent in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], extent))
    data = builder.inttoptr(address, result.data.type)
    populate_array(result, data, shape, strides, strides[-1], meminfo=None)
    return result._getvalue()


def _set(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    first, type = signature.args[0].members[name]
    value = context.cast(builder, values[1], signature.args[1], type)
    builder.store(value, _word(builder, values[0], first))


register_model(_BundleType)(_Model)
infer_getattr(_Attributes)
unbox(_BundleType)(_unbox)
imputils.lower_getattr_generic(_BundleType)(_get)
imputils.lower_setattr_generic(_BundleType)(_set)
