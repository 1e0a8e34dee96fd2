"""Whose arithmetic gives a result's bits."""

import warnings
from itertools import product
from typing import Any

import numpy as np

from tcsim.isa.errors import Error
from tcsim.isa.targets import CHIPS
from tcsim.numerics.arrays import Array, bits_of
from tcsim.numerics.chips import SIBLINGS
from tcsim.numerics.preparation import prepare
from tcsim.numerics.product import matmul
from tcsim.numerics.selection import FAMILIES

_CORNER = 24
_FIRST_STRIP = 64  # rows
_CHUNKS = None, 32, 64, 128, 256, 512, 1024
_TF32_ROUNDINGS = "truncate", "nearest_even", "nearest_away"


def corner(at: tuple[int, ...], d: Array, inputs: list[Array]) -> tuple[Array, list[Array]]:
    """The few rows and columns around an element, of the result and of a, b and perhaps c."""
    rows, columns = (slice(x - x % _CORNER, x - x % _CORNER + _CORNER) for x in at[-2:])
    return _part(d[at[:-2]], [x[at[:-2]] for x in inputs], rows, columns)


def arithmetics(d: Array, inputs: list[Array], at: tuple[int, ...]) -> tuple[str, ...]:
    """Those that give all of `d`. Each is tried first around `at`, where it most likely fails."""
    small = corner(at, d, inputs)
    roundings = _TF32_ROUNDINGS if inputs[0].dtype == np.float32 else (None,)
    # The accumulator may have been wider, and an epilogue rounded it.
    accumulators = (d.dtype, None) if d.itemsize < 4 else (d.dtype,)
    chips = [chip for chip in CHIPS if chip.sm not in SIBLINGS]
    verdicts: dict[Any, bool] = {}  # many chips and families share one recipe
    found: dict[str, dict[str, None]] = {}
    for chunk in (x for x in _CHUNKS if x is None or x < inputs[0].shape[-1]):
        for chip, family, tf32, dtype in product(chips, FAMILIES, roundings, accumulators):
            extras: dict[str, Any] = {"chunk_k": chunk, "tf32": tf32}
            options: dict[str, Any] = dict(extras, target=chip, instruction=family, out_dtype=dtype)
            with warnings.catch_warnings(action="ignore"):
                try:
                    key = prepare(*small[1], **options).model.recipe, chunk, tf32
                except Error:
                    continue
                if key not in verdicts:
                    verdicts[key] = _gives(*small, options) and _gives(d, inputs, options)
            if verdicts[key]:
                how = "".join(f", {name}={value!r}" for name, value in extras.items() if value)
                found.setdefault(f"{family}{how}", {})[chip.name] = None
        if found:
            break
    return tuple(f"{how} on {', '.join(names)}" for how, names in found.items())


def _gives(d: Array, inputs: list[Array], options: dict[str, Any]) -> bool:
    """In growing strips, so that a wrong arithmetic costs little."""
    top = 0
    while top < d.shape[-2]:
        bottom = 4 * top + _FIRST_STRIP
        strip, operands = _part(d, inputs, slice(top, bottom), slice(None))
        if not np.array_equal(
            bits_of(matmul(*operands, **options).astype(d.dtype)), bits_of(strip)
        ):
            return False
        top = bottom
    return True


def _part(d: Array, inputs: list[Array], rows: slice, columns: slice) -> tuple[Array, list[Array]]:
    a, b, *c = inputs
    d, *c = (x[..., rows, columns] for x in (d, *c))
    return d, [a[..., rows, :], b[..., columns], *c]
