"""A CuTe layout, as CuTe prints it."""

import ast
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tcsim.isa.errors import InvalidOperand

_SWIZZLE = re.compile(r"s(?:w|wizzle)?<(\d{1,2}),(\d{1,2}),(-?\d{1,2})>")
_POINTER = re.compile(r"smem_ptr\[(\d{1,2})b\](?:\((0x[0-9a-f]{1,16}|unset)\))?")
_LAYOUT = re.compile(r"(\([\d(),-]+\)):(\([\d(),-]+\))$")
MAX_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class CuteLayout:
    offsets: NDArray[np.int64]  # [mode 0, mode 1], in elements; later modes, the stages, are 0
    swizzle: tuple[int, ...]  # bits, base and shift
    pointer_bits: int  # of an element, if there is a pointer; the swizzle then acts on addresses
    pointer: int | None

    def addresses(self, bits: int, address: int) -> NDArray[np.int64]:
        if self.pointer_bits:
            return self._swizzled(address + self.offsets * bits // 8)
        return address + self._swizzled(self.offsets) * bits // 8

    def describe(self, bits: int) -> str:
        count, base, shift = self.swizzle
        if not count:
            return "The layout has no swizzle."
        in_bytes = base if self.pointer_bits else base + int(math.log2(bits / 8))
        mode = {(1, 4, 3): "32B", (2, 4, 3): "64B", (3, 4, 3): "128B", (2, 5, 2): "128B_32B"}.get(
            (count, in_bytes, shift)
        )
        unit = (
            "byte addresses, since it has smem_ptr"
            if self.pointer_bits
            else "element offsets from the tile's start"
        )
        name = f"the {mode} mode" if mode else "none of the descriptors' modes"
        other = (
            f"Swizzle<{count},{in_bytes - int(math.log2(bits / 8))},{shift}> on elements"
            if self.pointer_bits
            else f"Sw<{count},{in_bytes},{shift}> on bytes"
        )
        return f"Sw<{count},{base},{shift}> acts on {unit}. It is {name}, or {other}."

    def _swizzled(self, values: NDArray[np.int64]) -> NDArray[np.int64]:
        count, base, shift = self.swizzle
        moved = values & (1 << count) - 1 << base + max(shift, 0)
        return values ^ (moved >> shift if shift >= 0 else moved << -shift)


def parse_cute(text: str) -> CuteLayout:
    compact = re.sub(r"_(?=-?\d)|[\s\"'`;\ufeff]", "", text.lower().replace("\u2218", "o"))
    layout, swizzle, pointer = (
        pattern.search(compact) for pattern in (_LAYOUT, _SWIZZLE, _POINTER)
    )
    example = "Sw<3,4,3> o smem_ptr[16b](unset) o (_64,_64):(_64,_1)"
    unreadable = InvalidOperand(
        f"{text[:80]!r} is no layout that tcsim reads. CuTe's look like {example}."
    )
    if layout is None:
        raise unreadable
    rest = _POINTER.sub("", _SWIZZLE.sub("", compact[: layout.start()], 1), 1)
    constant = re.fullmatch(r"(?:[\w ]*[:=])?o*(\d{0,9})o*", rest)
    try:
        shape, stride = (
            _nested(ast.parse(x.replace(")", ",)").replace(",,", ","), mode="eval").body)
            for x in layout.groups()
        )
        modes = [
            _offsets(sizes, steps) for sizes, steps in list(zip(shape, stride, strict=True))[:2]
        ]
        rows, columns = modes
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, OverflowError):
        raise unreadable from None
    numbers = tuple(map(int, swizzle.groups())) if swizzle else (0, 0, 0)
    if constant is None or len(rows) * len(columns) > MAX_ELEMENTS or sum(map(abs, numbers)) > 40:
        raise unreadable
    return CuteLayout(
        int(constant[1] or 0) + rows[:, None] + columns,
        numbers,
        int(pointer[1]) if pointer else 0,
        # A generic pointer to shared memory has its address in the low bits.
        int(pointer[2], 16) % (1 << 24) if pointer and pointer[2] not in (None, "unset") else None,
    )


def _nested(node: ast.expr) -> Any:
    value = ast.literal_eval(node)
    if not isinstance(value, tuple):
        raise TypeError
    return value


def _offsets(sizes: Any, steps: Any) -> NDArray[np.int64]:
    """Of one mode. Its first part runs fastest."""
    if isinstance(sizes, int):
        if not 0 < sizes <= MAX_ELEMENTS or abs(steps) > 1 << 30:
            raise ValueError
        return np.arange(sizes, dtype=np.int64) * int(steps)
    offsets = np.zeros(1, np.int64)
    for size, step in zip(sizes, steps, strict=True):
        part = _offsets(size, step)
        if len(part) * len(offsets) > MAX_ELEMENTS:
            raise ValueError
        offsets = (part[:, None] + offsets).ravel()
    return offsets
