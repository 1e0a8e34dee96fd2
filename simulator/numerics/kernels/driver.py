"""Walks the tiles of a product. It is compiled once, and calls a plan's kernels by address."""

from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from tcsim.isa.errors import NotModelled
from tcsim.numerics.jit import compiled, inlined
from tcsim.numerics.kernels import coding
from tcsim.numerics.kernels import workspace as ws
from tcsim.numerics.kernels.inline import address_of, emitted, emitted_variadic, matrix_at
from tcsim.numerics.kernels.plan import KERNEL_ARGUMENTS, NEAREST_EVEN
from tcsim.numerics.kernels.vectors import FLOAT, I32, I64, LANES, Value, call
from tcsim.numerics.kernels.workspace import TILE_COLUMNS, TILE_ROWS

Bytes = NDArray[np.uint8]
# With few rows, reading B is the work. A thin slab's pages stay in the TLB from panel to panel.
_FEW_ROWS, _THIN_SLAB = 4, 32


@emitted_variadic
def _run(kernel: Value, *arguments: Value) -> Value:
    """Calls the kernel at an address, with zeros for the arguments that are not given."""
    function = ir.FunctionType(I64, [I64] * KERNEL_ARGUMENTS).as_pointer()
    given = [x.ir for x in arguments] + [I64(0)] * (KERNEL_ARGUMENTS - len(arguments))
    return kernel.wrap(kernel.builder.call(kernel.builder.inttoptr(kernel.ir, function), given))


@emitted
def set_rounding(mode: Value) -> None:
    call(mode.builder, "llvm.set.rounding", ir.VoidType(), [mode.to(I32).ir])


@emitted
def _halved(bits: Value) -> Value:
    """Returns the bits of an f32 times 0.5, computed at run time and not folded by LLVM."""
    builder = bits.builder
    number = builder.bitcast(bits.to(I32).opaque().ir, FLOAT)
    return bits.wrap(builder.bitcast(builder.fmul(number, FLOAT(0.5)), I32)).to(I64)


_min, _add_chain = emitted(Value.min), emitted(coding.add_chain)


@inlined
def flushes_subnormals() -> bool:
    # Half of three least subnormals rounds to two of them, unless this thread flushes them.
    return _halved((3,)) != 2


def flushing_error() -> NotModelled:
    return NotModelled(
        "This thread flushes subnormal numbers to zero, so exact results are out of reach. "
        "Undo torch.set_flush_denormal(True), or leave out the library built with -ffast-math."
    )


@compiled
def multiply_tile(
    plan: Any,
    workspace: Bytes | int,
    a: int,
    b: int,
    c: int,
    d: int,
    positions: NDArray[np.int32] | int,
    scale_a: int,
    scale_b: int,
    m: int,
    n: int,
    k: int,
    chunk: int,
    top: int,
    left: int,
) -> bool:
    """Computes one tile of D = A B + C, for row-major matrices at those addresses.

    `c` is 0 if there is no C. `k` counts A's stored elements, and `positions` gives the dense index
    of each if A is sparse. A positive `chunk` starts a fresh chain after that many. The tile's
    first element is at row `top` and column `left`.

    Returns False, and computes nothing, if this thread flushes subnormals to zero.
    """
    if flushes_subnormals():
        return False
    base = address_of((workspace,))
    rows, right = _min((TILE_ROWS, m - top)), _min((left + TILE_COLUMNS, n))
    padded_rows = rows + (-rows & plan.row_group - 1)
    column_bytes = TILE_ROWS * plan.accumulator_bytes  # from one panel to the next, for each column
    chain = base + ws.CHAIN - left * column_bytes
    result = chain + (ws.TOTAL - ws.CHAIN) * (chunk > 0)
    scale_count = (k * plan.scales + plan.k - 1) // plan.k

    # A slab holds whole instructions.
    if rows > _FEW_ROWS or n <= TILE_COLUMNS:
        slab = plan.slab - plan.slab % plan.k
    else:
        slab = _THIN_SLAB + -_THIN_SLAB % plan.k
    start = chain_end = 0
    while start < k and not plan.abandoned:
        opens = start == chain_end
        if opens:
            chain_end = _min((k, start + (chunk or k)))
        depth = _min((slab, chain_end - start))
        padded = depth + -depth % plan.k
        first = top * k + start
        tame_a = _run(
            plan.decode_a,
            a + first * plan.input_bytes,
            k * plan.input_bytes,
            rows,
            depth,
            base + ws.A,
            padded_rows,
            padded,
        )
        first_scale = start * plan.scales // plan.k
        padded_scales = padded * plan.scales // plan.k
        scales = _min((padded_scales, scale_count - first_scale))
        if plan.scales:
            tame_a &= _run(
                plan.decode_scale_a,
                scale_a + top * scale_count + first_scale,
                scale_count,
                rows,
                scales,
                base + ws.SCALE_A,
                padded_rows,
                padded_scales,
            )
        if plan.pick:
            _run(
                plan.pick,
                address_of((positions,)) + 4 * first,
                4 * k,
                rows,
                depth,
                2 * start,
                base + ws.PICKS,
                padded_rows,
                padded,
            )

        # A panel is loaded just before its first slab and stored just after its last, while it
        # is still in the nearest cache. So C's panel has been read when D's is written.
        column = left
        while column < right:
            width = _min((LANES, n - column))
            padded_width = width + (-width & plan.lanes - 1)
            sums, totals = chain + column * column_bytes, result + column * column_bytes
            if start == 0:
                _run(
                    plan.load,
                    c + (top * n + column) * plan.c_bytes,
                    n * plan.c_bytes,
                    rows * (c != 0),
                    width,
                    totals,
                    padded_rows,
                    padded_width,
                )
            if opens and chunk:
                _run(plan.load, 0, 0, 0, 0, sums, padded_rows, padded_width)
            tame = tame_a & _run(
                plan.decode_b,
                b + (start * plan.spread * n + column) * plan.input_bytes,
                n * plan.input_bytes,
                depth * plan.spread,
                width,
                base + ws.B,
                padded * plan.spread,
                padded_width,
            )
            if plan.scales:
                tame &= _run(
                    plan.decode_scale_b,
                    scale_b + first_scale * n + column,
                    n,
                    scales,
                    width,
                    base + ws.SCALE_B,
                    padded_scales,
                    padded_width,
                )
            if plan.rounding != NEAREST_EVEN:
                set_rounding((plan.rounding,))
            _run(plan.advance, base, sums, padded_rows, width, padded, tame)
            if plan.rounding != NEAREST_EVEN:
                set_rounding((NEAREST_EVEN,))
            if chunk and start + depth == chain_end:
                _add_chain((sums, totals, padded_rows))
            if start + depth == k:
                target = d + (top * n + column) * plan.d_bytes
                _run(plan.store, totals, target, n * plan.d_bytes, rows, width)
            column += LANES
        start += depth
    return True


@compiled
def multiply_tiles(
    plans: Any,
    workspace: Bytes,
    a: Bytes,
    b: Bytes,
    c: Bytes,
    positions: Bytes,
    scale_a: Bytes,
    scale_b: Bytes,
    d: Bytes,
    m: int,
    n: int,
    k: int,
    chunk: int,
    first: int,
    last: int,
) -> bool:
    """Computes a batch's tiles from `first` up to `last`, and returns as `multiply_tile` does.

    Each array is [matrix, bytes]. If it has only one matrix, the whole batch shares that.
    """
    down, across = -(-m // TILE_ROWS), -(-n // TILE_COLUMNS)
    for tile in range(first, last):
        item, place = tile // (down * across), tile % (down * across)
        if not multiply_tile(
            plans[0],
            workspace,
            matrix_at(a, item),
            matrix_at(b, item),
            matrix_at(c, item),
            matrix_at(d, item),
            matrix_at(positions, item),
            matrix_at(scale_a, item),
            matrix_at(scale_b, item),
            m,
            n,
            k,
            chunk,
            place // across * TILE_ROWS,
            place % across * TILE_COLUMNS,
        ):
            return False
    return True
