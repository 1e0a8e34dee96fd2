"""What kind of wrong a result is."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from tcsim.explain.rearranged import Values, rearrangement, spans_of
from tcsim.fragments.lookup import layout
from tcsim.fragments.pictures import RIGHT, WRONG, Picture
from tcsim.isa.errors import Error, InvalidOperand
from tcsim.isa.instructions import Instruction, Mma
from tcsim.isa.parser import parse
from tcsim.isa.targets import CHIPS, WARP_SIZE, Target
from tcsim.numerics.arrays import UNSIGNED, Array, as_array, bits_of
from tcsim.numerics.chips import SIBLINGS
from tcsim.numerics.conversions import exact_values
from tcsim.numerics.product import matmul
from tcsim.numerics.selection import FAMILIES

_PICTURE_SIDE, _CORNER, _SAMPLE, _MAX_STEPS = 64, 24, 8192, 2048
_CHUNKS = None, 32, 64, 128, 256, 512, 1024


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """kind: equal, rounding, transposed, rows-, columns-, blocks- or elements-permuted, k-steps,
    confined or unexplained. A notebook shows the map of `wrong`."""

    kind: str
    message: str
    wrong: Array  # a mask
    max_ulps: int | None = None
    matches: tuple[str, ...] = field(default=())  # the arithmetics that give the bits of `got`

    @property
    def ok(self) -> bool:
        return self.kind == "equal"

    def __str__(self) -> str:
        return self.message

    __repr__ = __str__

    def picture(self) -> Picture:
        """Of a large matrix, each cell stands for a block. Of a batch, for all its matrices."""
        mask = np.atleast_2d(self.wrong)
        mask = mask.reshape(-1, *mask.shape[-2:]) if mask.size else np.zeros((1, 1, 1), bool)
        mask = np.asarray(mask.any(axis=0))
        rows, columns = (-(-size // _PICTURE_SIDE) for size in mask.shape)
        padded = np.pad(mask, ((0, -len(mask) % rows), (0, -mask.shape[1] % columns)))
        counts = padded.reshape(-1, rows, padded.shape[1] // columns, columns).sum(axis=(1, 3))
        labels = np.select([counts == 0, counts == rows * columns], [".", "X"], "x")
        notes = [
            [
                f"({i * rows}, {j * columns}): {count} of {rows * columns} differ"
                for j, count in enumerate(row)
            ]
            for i, row in enumerate(counts)
        ]
        legend = f"Each cell is {rows} x {columns} elements: X all differ, x some do."
        return Picture(
            self.kind, legend, labels.tolist(), np.where(counts, WRONG, RIGHT).tolist(), notes
        )

    def _repr_svg_(self) -> str:
        return self.picture().svg()


def diff(
    got: Any, expected: Any, *, a: Any = None, b: Any = None, c: Any = None,
    instruction: str | Instruction | None = None, target: str | Target | None = None,
) -> Diagnosis:  # fmt: skip
    """Compare bits, and say what kind of wrong `got` is.

    With the inputs it also finds missing steps of K, and whose arithmetic gives those bits. With
    the instruction's mnemonic it finds errors that keep to certain lanes, warps or registers.
    """
    got, expected = _comparable(got, expected)
    if got.shape != expected.shape:
        found = (
            got.ndim == 2 == expected.ndim and got.size and rearrangement(*_finite(got, expected))
        )
        if not found:
            raise InvalidOperand(f"got is {got.shape} and expected is {expected.shape}.")
        return Diagnosis(*found, np.ones(got.shape, bool))
    wrong = np.asarray(bits_of(got) != bits_of(expected))
    if not wrong.any():
        return Diagnosis("equal", f"All {got.size:,} elements are equal in every bit.", wrong)
    first = tuple(np.argwhere(wrong)[0].tolist())
    values = (f"{x[first]} ({bits_of(x)[first]:#0{2 + 2 * x.itemsize}x})" for x in (got, expected))
    count = "{:,} of {:,} elements differ. The first is {}: {} where {} is expected.".format(
        wrong.sum(), wrong.size, first, *values
    )
    # Of a batch, the first matrix that differs is diagnosed.
    one, other = (np.atleast_2d(x[first[:-2]]) for x in (got, expected))
    inputs = _inputs(a, b, c, got.shape, first[:-2])
    kind, why, matches = _classify(one, other, inputs, _form(instruction, target))
    ulps = _ulps(got, expected) if kind == "rounding" else None
    distance = f" The largest distance is {ulps:,} ulps." if ulps is not None else ""
    return Diagnosis(kind, f"{why}{distance} {count}", wrong, ulps, matches)


def _comparable(got: Any, expected: Any) -> tuple[Array, Array]:
    one, other = as_array(got, "got"), as_array(expected, "expected")
    if one.itemsize == other.itemsize and one.dtype != other.dtype:  # one may be bit patterns
        one = one.view(other.dtype) if one.dtype.kind == "u" else one
        other = other.view(one.dtype) if other.dtype.kind == "u" else other
    if one.dtype != other.dtype:
        raise InvalidOperand(
            f"got is {one.dtype} and expected is {other.dtype}; bits compare within one type."
        )
    if one.dtype == np.complex64:
        return np.ascontiguousarray(one).view(np.float32), np.ascontiguousarray(other).view(
            np.float32
        )
    if one.dtype == np.complex128:
        return np.ascontiguousarray(one).view(np.float64), np.ascontiguousarray(other).view(
            np.float64
        )
    if one.itemsize not in UNSIGNED or one.dtype.kind in "OSUMm" or one.dtype.type is np.void:
        raise InvalidOperand(f"got has dtype {one.dtype}; it must hold numbers.")
    return one, other


def _finite(got: Array, expected: Array) -> tuple[Values, Values, float]:
    """As float64, with large stand-ins for Inf and NaN, and the most that rounding explains."""
    with np.errstate(invalid="ignore"):
        one, other = got.astype(np.float64), expected.astype(np.float64)
    scale = float(np.abs(other[np.isfinite(other)]).max(initial=0))
    share = 0 if got.dtype.kind in "iub" else {8: 2.0**-40, 4: 2.0**-8}.get(got.itemsize, 2.0**-5)
    far = min(4 * scale + 1, 1e300)
    one, other = (np.nan_to_num(x, nan=3 * far, posinf=far, neginf=-far) for x in (one, other))
    return one, other, scale * share


def _inputs(a: Any, b: Any, c: Any, shape: tuple[int, ...], item: tuple[int, ...]) -> list[Array]:
    if a is None and b is None:
        return []
    left, right = as_array(a, "a"), as_array(b, "b")
    try:
        (*batch, m, n), k = shape, left.shape[-1]
        given = [
            (left, (m, k)),
            (right, (k, n)),
            *([] if c is None else [(as_array(c, "c"), (m, n))]),
        ]
        if left.shape[-2:] != (m, k) or right.shape[-2:] != (k, n):
            raise ValueError
        return [np.broadcast_to(x, (*batch, *sides))[item] for x, sides in given]
    except (ValueError, IndexError):
        raise InvalidOperand(
            f"a is {left.shape} and b is {right.shape}; with c, they must give {shape}."
        ) from None


def _form(
    instruction: str | Instruction | None, target: str | Target | None
) -> tuple[Mma, Any] | None:
    if instruction is None or str(instruction).strip().lower() in FAMILIES:
        return None
    form = parse(instruction, target)
    return (
        (form, target or next(x for x in CHIPS[::-1] if x in form.targets))
        if isinstance(form, Mma)
        else None
    )


def _classify(
    got: Array, expected: Array, inputs: list[Array], form: tuple[Mma, Any] | None
) -> tuple[str, str, tuple[str, ...]]:
    one, other, tolerance = _finite(got, expected)
    far = np.abs(one - other) > tolerance
    exact = bits_of(got) != bits_of(expected)
    # Rounding moves many elements a little. A few that move among exact ones are something else.
    if not far.any() and not (
        found := rearrangement(one, other, 0) if (one != other).any() else None
    ):
        if (one == other).all():
            return "rounding", "Only the signs of zeros or the bits of NaNs differ.", ()
        matches = tuple(_arithmetics(got, exact, *inputs)) if inputs else ()
        if matches:
            return (
                "rounding",
                f"It is rounding only: these are the bits of {'; '.join(matches)}.",
                matches,
            )
        if not (confined := _confinement(exact, form)) or exact.sum() < 32:
            whose = (
                "No arithmetic that tcsim knows gives these bits."
                if inputs
                else "Give a and b to learn whose."
            )
            return "rounding", f"The differences are small enough to be rounding. {whose}", ()
        return "confined", confined, ()
    if found := rearrangement(one, other, 0) or rearrangement(one, other, tolerance):
        return *found, ()
    if inputs and (steps := _steps(one, other, tolerance, *inputs)):
        return "k-steps", steps, ()
    if inputs and (matches := tuple(_arithmetics(got, exact, *inputs))):
        return (
            "rounding",
            f"It is rounding only: these are the bits of {'; '.join(matches)}.",
            matches,
        )
    zeros = " They are all zero, as if never written." * (not one[far].any())
    if confined := _confinement(exact, form) or _confinement(far, form):
        return "confined", confined + zeros, ()
    hint = "" if inputs and form else " The inputs and the instruction may tell more."
    return "unexplained", f"The errors are beyond rounding, in no known pattern.{zeros}{hint}", ()


def _arithmetics(
    got: Array, wrong: Array, a: Array, b: Array, c: Array | None = None
) -> Iterator[str]:
    """Each is tried on a corner around the first difference, and only then on the whole."""
    row, column = np.argwhere(wrong)[0].tolist()
    corner = slice(row, row + _CORNER), slice(column, column + _CORNER)
    roundings = ("truncate", "nearest_even", "nearest_away") if a.dtype == np.float32 else (None,)
    found: dict[str, list[str]] = {}
    for chunk in (x for x in _CHUNKS if x is None or x < a.shape[1]):
        for chip, family, tf32 in product(CHIPS, FAMILIES, roundings):
            options: dict[str, Any] = {
                "target": chip,
                "instruction": family,
                "chunk_k": chunk,
                "tf32": tf32,
            }
            if chip.sm not in SIBLINGS and all(
                _gives(got, x, a, b, c, options) for x in (corner, (slice(None),) * 2)
            ):
                how = "".join(
                    f", {name}={options[name]!r}" for name in ("chunk_k", "tf32") if options[name]
                )
                found.setdefault(f"{family}{how}", []).append(chip.name)
        if found:
            break
    return (f"{how} on {', '.join(chips)}" for how, chips in found.items())


def _gives(
    got: Array,
    part: tuple[slice, ...],
    a: Array,
    b: Array,
    c: Array | None,
    options: dict[str, Any],
) -> bool:
    """Also if the accumulator was wider, and an epilogue rounded it."""
    for out_dtype in (got.dtype, None):
        try:
            with warnings.catch_warnings(action="ignore"):
                d = matmul(
                    a[part[0]],
                    b[:, part[1]],
                    None if c is None else c[part],
                    out_dtype=out_dtype,
                    **options,
                )
                if np.array_equal(bits_of(d.astype(got.dtype)), bits_of(got[part])):
                    return True
        except Error:
            continue
        if got.itemsize >= 4:
            break
    return False


def _steps(
    got: Values, expected: Values, tolerance: float, a: Array, b: Array, c: Array | None = None
) -> str:
    """Fit the error as a whole number of times each 32 bytes of K, and C."""
    rows, columns = np.nonzero(np.abs(got - expected) > tolerance)
    size, k = max(4, 32 // a.itemsize), a.shape[1]
    size *= -(-k // (size * _MAX_STEPS)) or 1
    left, right = np.nan_to_num(exact_values(a)), np.nan_to_num(exact_values(b))
    # All of the block that has the errors, so that there are more equations than steps.
    box = slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)
    i, j = (x.ravel() for x in np.mgrid[box])
    i, j = (x[:: -(-len(i) // _SAMPLE) | 1] for x in (i, j))
    parts = [
        np.einsum("ek,ke->e", left[i, s : s + size], right[s : s + size, j])
        for s in range(0, k, size)
    ]
    terms = np.column_stack(
        [*parts, np.nan_to_num(exact_values(c))[i, j] if c is not None else 0.0 * i]
    )
    error = (got - expected)[i, j]
    if len(i) < 2 * terms.shape[1] or not np.isfinite(terms).all():
        return ""
    times = np.rint(np.linalg.lstsq(terms, error)[0])
    if (
        not times.any()
        or np.abs(terms @ times - error).max() > tolerance
        or (times[:-1] == -1).all()
    ):
        return ""
    sentences = []
    for count in np.unique(times[times != 0]):
        effect = {-1: "missing", 1: "added twice", -2: "subtracted"}.get(
            int(count), f"added {int(count) + 1} times"
        )
        if (ks := np.flatnonzero(np.repeat(times[:-1] == count, size)[:k])).size:
            sentences.append(f"The products of k = {spans_of(ks)} are {effect}.")
        sentences += [f"C is {effect}."] * bool(times[-1] == count)
    whole = got[box].shape == got.shape
    down, across = (f"{side.start}-{side.stop - 1}" for side in box)
    where = f" That is in rows {down}, columns {across}."
    return " ".join(sentences) + where * (not whole)


def _confinement(wrong: Array, form: tuple[Mma, Any] | None) -> str:
    """An axis counts if the errors use at most half of its values."""
    rows, columns = np.nonzero(wrong)
    axes = {"rows": (rows, len(wrong)), "columns": (columns, wrong.shape[1])}
    if form:
        found = layout(form[0], "D", target=form[1])
        threads, count, bits = found.space.extents
        thread, register = np.divmod(
            found.bit_numbers[0][rows % form[0].m, columns % form[0].n] // bits, count
        )
        warp, lane = np.divmod(thread, WARP_SIZE)
        axes = {
            "warps": (warp, threads // WARP_SIZE),
            "lanes": (lane, WARP_SIZE),
            "registers": (register, count),
        } | axes
    used = {name: (np.unique(values), total) for name, (values, total) in axes.items()}
    kept = [
        f"{name} {spans_of(values)}"
        for name, (values, total) in used.items()
        if 2 * len(values) <= total
    ]
    return f"The errors keep to {'; '.join(kept)}." if kept else ""


def _ulps(got: Array, expected: Array) -> int:
    def ordinal(array: Array) -> Array:
        words = bits_of(array)[differs].astype(object)
        sign = 1 << 8 * array.itemsize - 1
        return np.asarray(np.where(words >= sign, sign - words, words))

    with np.errstate(invalid="ignore"):
        differs = (got != expected) & (got == got) & (expected == expected)
    return int(np.abs(ordinal(got) - ordinal(expected)).max(initial=0))
