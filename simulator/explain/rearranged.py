"""Whether a matrix is another one with its parts in other places."""

from itertools import groupby, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

_MAX_MOVED = 4096  # parts that are matched with each other
_SIDES = 256, 128, 64, 32, 16, 8, 4, 2, 1
_SHOWN = 3


def rearrangement(got: Values, expected: Values, tolerance: float) -> tuple[str, str] | None:
    """Its kind and a sentence. Values must be finite, and are equal within the tolerance."""
    if got.shape == expected.T.shape and np.abs(got - expected.T).max() <= tolerance:
        return "transposed", "The result is transposed."
    if got.shape != expected.shape:
        return None
    for noun, one, other in (("row", got, expected), ("column", got.T, expected.T)):
        if moves := _moves(one, other, tolerance):
            return f"{noun}s-permuted", _lines(noun, moves)
    sizes = [
        (r, c)
        for r, c in product(_SIDES, _SIDES)
        if not (len(got) % r or got.shape[1] % c) and r * c >= 4
    ]
    for rows, columns in sorted(sizes, key=lambda size: -size[0] * size[1]):
        one, other = (
            x.reshape(-1, rows, x.shape[1] // columns, columns).swapaxes(1, 2)
            for x in (got, expected)
        )
        flat = one.reshape(-1, rows * columns)
        if rows == columns and np.abs(one - other.swapaxes(2, 3)).max() <= tolerance:
            return "transposed", f"Each {rows} x {rows} block is transposed."
        if moves := _moves(flat, other.reshape(flat.shape), tolerance):
            corners = [
                (x // one.shape[1] * rows, x % one.shape[1] * columns)
                for x in next(iter(moves.items()))
            ]
            return "blocks-permuted", (
                f"The values are right, but {len(moves)} blocks of {rows} x {columns} are in other "
                f"places. The one at {corners[0]} holds what belongs at {corners[1]}."
            )
    if not tolerance and np.array_equal(np.sort(got, axis=None), np.sort(expected, axis=None)):
        return "elements-permuted", "The values are right, but single elements are in other places."
    return None


def _moves(got: Values, expected: Values, tolerance: float) -> dict[int, int]:
    """For each wrong row, the expected one that it holds; empty unless every one holds some."""
    wrong = np.flatnonzero(np.abs(got - expected).max(axis=1) > tolerance)
    if not len(wrong) or len(wrong) > _MAX_MOVED or got.shape[1] < 2:
        return {}
    moves = {}
    for row in wrong.tolist():
        near = np.flatnonzero(np.abs(expected[:, :4] - got[row, :4]).max(axis=1) <= tolerance)
        same = near[np.abs(expected[near] - got[row]).max(axis=1, initial=0) <= tolerance]
        if not len(same) or not got[row].any():  # zeros were more likely never written
            return {}
        moves[row] = int(next((x for x in same if x in wrong), same[0]))
    return moves


def _lines(noun: str, moves: dict[int, int]) -> str:
    def key(entry: tuple[int, tuple[int, int]]) -> Any:
        number, (place, source) = entry
        return place - number, source - place

    runs = [[move for _, move in run] for _, run in groupby(enumerate(moves.items()), key)]
    spans = [[_span(run[0][side], run[-1][side]) for side in (0, 1)] for run in runs]
    if len(spans) == 2 and spans[0] == spans[1][::-1]:
        return f"The values are right, but {noun}s {spans[0][0]} and {spans[0][1]} are swapped."
    listed = "; ".join(f"{place} holds {source}" for place, source in spans[:_SHOWN])
    bits = [x ^ y for x, y in moves.items()]
    rule = f" Each is its {noun} XOR {bits[0]}." if len(set(bits)) == 1 else ""
    more = "; ..." * (len(spans) > _SHOWN)
    return f"The values are right, but {len(moves)} {noun}s are out of place: {listed}{more}.{rule}"


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def spans_of(indices: Any) -> str:
    """Such as 0-3, 8."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    return ", ".join(_span(run[0], run[-1]) for run in runs[:8]) + ", ..." * (len(runs) > 8)
