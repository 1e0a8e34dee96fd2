"""Triton's shared layouts, as its IR or Gluon prints them."""

import re

import numpy as np
from numpy.typing import NDArray

from tcsim.explain.cute_text import MAX_ELEMENTS
from tcsim.fragments.shared import swizzled
from tcsim.isa.errors import InvalidOperand, NotModelled

_MAX_BOX_ROWS = 256


def is_triton(text: str) -> bool:
    return bool(re.search(r"nvmma|swizzled_?shared|shared<\{|memdesc", text.lower()))


def triton_addresses(
    text: str, shape: tuple[int, int] | None, bits: int, address: int
) -> NDArray[np.int64]:
    """[row, column] of Triton's tensor. `shape` serves if the text has no memdesc."""
    compact = re.sub(r"[\s_]", "", text.lower())
    fields = dict(re.findall(r"(\w+)=(\[[\d,]*\]|\w+)", compact))
    if sizes := re.search(r"memdesc<(?:\d+x)*?(\d{1,6})x(\d{1,6})x[a-z]", compact):
        shape = int(sizes[1]), int(sizes[2])
    if shape is None or not 0 < shape[0] * shape[1] <= MAX_ELEMENTS:
        raise InvalidOperand(
            "A Triton layout has no shape: give shape, or include the memdesc<...> type."
        )
    if fields.get("fp4padded") == "true" or fields.get("hasleadingoffset") == "true":
        raise NotModelled("tcsim reads nvmma_shared without fp4Padded, and swizzled_shared.")

    def number(*names: str) -> int:
        value = next((fields[name] for name in names if name in fields), "")
        if not re.fullmatch(r"\d{1,4}", value):
            raise InvalidOperand(
                f"{text[:80]!r} lacks {names[0]}. Give the layout's definition, not its alias."
            )
        return int(value)

    turned = fields.get("transposed") == "true" or fields.get("order", "").startswith("[0")
    row, column = np.indices(shape[:: -1 if turned else 1])
    rows, columns = row.shape
    if "nvmma" in compact:
        width = number("swizzlingbytewidth", "swizzlebytewidth")
        if (
            number("elementbitwidth") != bits
            or width not in (32, 64, 128)
            or columns * bits % (8 * width)
        ):
            raise InvalidOperand(
                f"The layout must have elementBitWidth = {bits}, as the operand has, and a swizzle "
                f"of 32, 64 or 128 bytes that divides its rows of {columns * bits // 8} bytes."
            )
        if rows > _MAX_BOX_ROWS:
            raise NotModelled(
                f"Triton cuts a tile of over {_MAX_BOX_ROWS} rows into boxes; check one."
            )
        panel, byte = np.divmod(column * bits // 8, width)
        table = address + swizzled((panel * rows + row) * width + byte, width)
    else:
        vector, per_phase, phases = (max(1, number(x)) for x in ("vec", "perphase", "maxphase"))
        turn = row // per_phase % phases * vector % columns
        table = address + (row * columns + (column ^ turn)) * bits // 8
    return np.asarray(table.T if turned else table)
