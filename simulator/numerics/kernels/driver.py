"""Walks the tiles of a product. It is compiled once, and calls a plan's kernels by address."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from tcsim.isa.errors import NotModelled
from tcsim.numerics.jit import compiled
from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.plan import KERNEL_ARGUMENTS, NEAREST_EVEN
from tcsim.numerics.kernels.vectors import FLOAT, I32, I64, LANES, call
from tcsim.numerics.kernels.workspace import PANEL_ELEMENTS, SLAB, TILE_COLUMNS, TILE_ROWS


def _typed_run(context: Any, kernel: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = [
            context.cast(builder, builder.extract_value(values[1], index), type, types.int64)
            for index, type in enumerate(arguments)
        ]
        function = ir.FunctionType(I64, [I64] * KERNEL_ARGUMENTS).as_pointer()
        padding = [I64(0)] * (KERNEL_ARGUMENTS - len(given))
        return builder.call(builder.inttoptr(values[0], function), given + padding)

    return types.int64(types.int64, arguments), generate


def _typed_set_rounding(context: Any, mode: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        call(builder, "llvm.set.rounding", ir.VoidType(), [builder.trunc(values[0], I32)])

    return types.none(types.int64), generate


def _typed_is_ieee(context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Half of three least subnormals rounds to two of them, unless a library has set this
        # thread to flush them. The empty asm keeps LLVM from working the answer out itself.
        opaque = ir.FunctionType(I32, [I32])
        tiny = builder.bitcast(builder.asm(opaque, "", "=r,0", [I32(3)], True), FLOAT)
        return builder.icmp_signed(
            "==", builder.bitcast(builder.fmul(tiny, FLOAT(0.5)), I32), I32(2)
        )

    return types.boolean(), generate


_run = intrinsic(_typed_run)
_set_rounding = intrinsic(_typed_set_rounding)
_is_ieee = intrinsic(_typed_is_ieee)


def flushing_error() -> NotModelled:
    return NotModelled(
        "This thread flushes subnormal numbers to zero, so exact results are out of reach. "
        "Undo torch.set_flush_denormal(True), or leave out the library built with -ffast-math."
    )


@compiled
def address_of(array: NDArray[Any]) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


@compiled
def multiply_tile(
    plan: Any, workspace: NDArray[np.uint8], a: int, b: int, c: int, d: int,
    positions: NDArray[np.int32], scale_a: int, scale_b: int, m: int, n: int, k: int, chunk: int,
    top: int, left: int,
) -> bool:  # fmt: skip
    """One tile of D = A B + C, for row-major matrices at those addresses; c = 0 is no C.

    `k` counts A's stored elements, and `positions` gives the dense index of each if A is sparse.
    A positive `chunk` starts a fresh chain every so many. False if the CPU is not in IEEE mode.
    """
    if not _is_ieee():
        return False
    base = address_of(workspace)
    rows, columns = min(TILE_ROWS, m - top), min(TILE_COLUMNS, n - left)
    padded_rows = rows + -rows % ws.ROW_GROUP
    panels = (columns + LANES - 1) // LANES
    panel_bytes = PANEL_ELEMENTS * plan.accumulator_bytes
    scale_count = (k * plan.scales + plan.k - 1) // plan.k
    result = base + (ws.TOTAL if chunk else ws.CHAIN)

    for panel in range(panels):
        column = left + panel * LANES
        source = c + (top * n + column) * plan.c_bytes
        place = result + panel * panel_bytes
        _run(
            plan.load, (source, n * plan.c_bytes, rows if c else 0, n - column, place, padded_rows)
        )

    for chain_start in range(0, k, chunk or k):
        chain_end = min(k, chain_start + (chunk or k))
        for panel in range(panels if chunk else 0):
            _run(plan.load, (0, 0, 0, 0, base + ws.CHAIN + panel * panel_bytes, padded_rows))

        for start in range(chain_start, chain_end, SLAB):
            depth = min(SLAB, chain_end - start)
            padded = depth + -depth % plan.k
            source = a + (top * k + start) * plan.input_bytes
            tame_a = _run(plan.decode_a, (
                source, k * plan.input_bytes, rows, depth, base + ws.A, SLAB, padded_rows, padded,
            ))  # fmt: skip
            first_scale, padded_scales = (
                start * plan.scales // plan.k,
                padded * plan.scales // plan.k,
            )
            scales = min(padded_scales, scale_count - first_scale)
            if plan.scales:
                tame_a &= _run(plan.decode_scale, (
                    scale_a + top * scale_count + first_scale, scale_count, rows, scales,
                    base + ws.SCALE_A, SLAB, padded_rows, padded_scales,
                ))  # fmt: skip
            if plan.spread == 2:
                _fill_picks(workspace, positions, top * k + start, k, start, rows, depth, padded)

            for panel in range(panels):
                column = left + panel * LANES
                width = min(LANES, n - column)
                source = b + (start * plan.spread * n + column) * plan.input_bytes
                tame = tame_a & _run(plan.decode_b, (
                    source, n * plan.input_bytes, depth * plan.spread, width, base + ws.B, LANES,
                    padded * plan.spread, LANES,
                ))  # fmt: skip
                if plan.scales:
                    tame &= _run(plan.decode_scale, (
                        scale_b + first_scale * n + column, n, scales, width, base + ws.SCALE_B,
                        LANES, padded_scales, LANES,
                    ))  # fmt: skip
                if plan.rounding != NEAREST_EVEN:
                    _set_rounding(plan.rounding)
                place = base + ws.CHAIN + panel * panel_bytes
                _run(plan.advance, (base, place, padded_rows, padded, tame))
                if plan.rounding != NEAREST_EVEN:
                    _set_rounding(NEAREST_EVEN)
        if chunk:
            _add_chain(workspace, panels, padded_rows)

    for panel in range(panels):
        column = left + panel * LANES
        target = d + (top * n + column) * plan.d_bytes
        _run(plan.store, (result + panel * panel_bytes, target, n * plan.d_bytes, rows, n - column))
    return True


@compiled
def _fill_picks(
    workspace: NDArray[np.uint8], positions: NDArray[np.int32], first: int, stride: int,
    start: int, rows: int, depth: int, padded: int,
) -> None:  # fmt: skip
    picks = workspace[ws.PICKS : ws.CHAIN].view(np.int32)
    for row in range(rows + -rows % ws.ROW_GROUP):
        for k in range(padded):
            dense = 2 * k  # padding picks padding, for zero times a NaN of B is not zero
            if row < rows and k < depth:
                dense = positions[first + row * stride + k] - 2 * start
            picks[row * SLAB + k] = dense * LANES


@compiled
def _add_chain(workspace: NDArray[np.uint8], panels: int, rows: int) -> None:
    chain = workspace[ws.CHAIN : ws.TOTAL].view(np.float32)
    total = workspace[ws.TOTAL :].view(np.float32)
    for panel in range(panels):
        for index in range(panel * PANEL_ELEMENTS, panel * PANEL_ELEMENTS + rows * LANES):
            total[np.uint64(index)] += chain[np.uint64(index)]


@compiled
def multiply_tiles(
    plans: Any, workspace: NDArray[np.uint8], a: NDArray[np.uint8], b: NDArray[np.uint8],
    c: NDArray[np.uint8], d: NDArray[np.uint8], positions: NDArray[np.uint8],
    scale_a: NDArray[np.uint8], scale_b: NDArray[np.uint8], m: int, n: int, k: int, chunk: int,
    first: int, last: int,
) -> bool:  # fmt: skip
    """Tiles `first` to `last` of a batch. Each array is [matrix, bytes]; one matrix is shared."""
    down, across = -(-m // TILE_ROWS), -(-n // TILE_COLUMNS)
    for tile in range(first, last):
        matrix, place = divmod(tile, down * across)
        if not multiply_tile(
            plans[0], workspace, _matrix(a, matrix), _matrix(b, matrix), _matrix(c, matrix),
            address_of(d[matrix]), positions[matrix % len(positions)].view(np.int32),
            _matrix(scale_a, matrix), _matrix(scale_b, matrix), m, n, k, chunk,
            place // across * TILE_ROWS, place % across * TILE_COLUMNS,
        ):  # fmt: skip
            return False
    return True


@compiled
def _matrix(batch: NDArray[np.uint8], index: int) -> int:
    return address_of(batch) + index % len(batch) * batch.shape[1] if batch.size else 0


def tile_count(m: int, n: int) -> int:
    return -(-m // TILE_ROWS) * -(-n // TILE_COLUMNS)
