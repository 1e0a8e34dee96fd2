"""Iluvatar's formulas, written out from docs/iluvatar.md without tcsim."""

import numpy as np

CHIPS = {"BI": "ivcore10", "MR": "ivcore11"}
OFFSET_BITS = {
    (32, "row"): "r3 r2 r1 r0 c3 c2 c1 c0",
    (16, "row"): "c4 r3 r2^c4 r1 c3 c2 c1 c0 r0",
    (8, "row"): "c5 c4 r3^c5^r2&c4 r2^c4 c3 c2 c1 c0 r1 r0",
    (32, "col"): "c3 c2 r1 r0 r3^c3 r2^c2 c1 c0",
    (16, "col"): "c3 c2 r2 r1 r4^c3 r3^c2 c1 c0 r0",
    (8, "col"): "c3 c2 r3 r2 r5^c3 r4^c2 c1 c0 r1 r0",
}


def offsets(bits, layout):
    row, column = np.indices((16, 512 // bits)[:: 1 if layout == "row" else -1])
    named = {
        f"{name}{i}": index >> i & 1
        for name, index in (("r", row), ("c", column))
        for i in range(6)
    }
    total = 0
    for bit in OFFSET_BITS[bits, layout].split():
        terms = (
            np.prod([named[name] for name in term.split("&")], axis=0) for term in bit.split("^")
        )
        total = 2 * total + sum(terms) % 2
    return total


def image(matrix, layout, by_columns=False):
    table = offsets(8 * matrix.itemsize, layout)
    rows, columns = table.shape
    tiles = matrix.reshape(-1, rows, matrix.shape[1] // columns, columns).swapaxes(1, 2)
    tiles = tiles.swapaxes(0, 1) if by_columns else tiles
    return tiles.reshape(-1, table.size)[:, np.argsort(table, axis=None)].reshape(-1)


def multiply(warp, shape, layouts, a, b, c, in_place=False):
    """From images to the image of D."""
    left, right = (
        warp.fragment(x, shape, a.dtype, layout) for x, layout in zip("ab", layouts, strict=True)
    )
    addend, total = (warp.fragment("accumulator", shape, c.dtype) for _ in "cd")
    warp.load_matrix_sync(left, a, 16)
    warp.load_matrix_sync(right, b, 16)
    warp.load_matrix_sync(addend, c, 16, "row")
    issued = warp.mma_sync(addend if in_place else total, left, right, addend)
    d = np.zeros_like(c)
    warp.store_matrix_sync(d, addend if in_place else total, 16, "row")
    return d, issued
