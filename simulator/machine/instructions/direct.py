"""The quick way through an MMA, which neither gathers nor scatters its accumulator.

It suits dense block sums into f32, which most kernels use. It stops at the first rows that have
extreme values, and `arithmetic.multiply` does the rest.
"""

import math

import numpy as np

from tcsim.isa.formats import F32
from tcsim.isa.instructions import Signs
from tcsim.machine.faults import Issuer, Operand, report_each
from tcsim.machine.instructions.arithmetic import Arithmetic
from tcsim.machine.transfer import Places, matrix_of
from tcsim.numerics.arithmetic import BlockSum, Recipe
from tcsim.numerics.jit import inlined
from tcsim.numerics.kernels import direct, planes
from tcsim.numerics.kernels.accumulators import RUN_BYTES, STRIP, Holding
from tcsim.numerics.kernels.block_sum import MAX_INTEGER_FRACTION_BITS
from tcsim.numerics.kernels.byte_tiles import GROUP
from tcsim.numerics.kernels.driver import flushes_subnormals, set_rounding
from tcsim.numerics.kernels.plan import NEAREST_EVEN, TOWARD_ZERO, kernel_address
from tcsim.numerics.kernels.vectors import working_lanes
from tcsim.numerics.raw import call, start_of
from tcsim.numerics.records import Int32s, Int64s, Record, empty
from tcsim.numerics.routines import routine

_BAND = 16  # rows, which are a warp's share of a wgmma
ROOM = 64  # for the values of k in one pass, or for those of one instruction if it has more


class Direct(Record):
    """The kernels of a direct product, which are zero if the instruction cannot be one."""

    decode: int = 0
    advance: int = 0
    needs_rounding_mode: bool = False
    m: int = 0
    n: int = 0
    k: int = 0
    room: int = 0  # in the planes, as for ROOM
    itemsize: int = 0  # of A and B
    c_table: Int32s = empty()  # as in its `Places`
    d_table: Int32s = empty()
    # Only if A and B need not be gathered: the tables of A's runs, and of B's blocks.
    a_table: Int32s = empty()
    b_table: Int32s = empty()
    cautions: Int64s = empty()


def prepare(
    recipe: Recipe,
    arithmetic: Arithmetic,
    c: Places,
    d: Places,
    factors: tuple[Places, Places] | None = None,
) -> Direct:
    """Returns the direct product from the places of C to those of D, if there is one.

    `factors` has the places of A and B, if they are in registers that D leaves alone. C and D
    must be the same elements of a storage, or else share none.
    """
    rule, holding = recipe.arithmetic, _holding(d, arithmetic.n)
    if not isinstance(rule, BlockSum) or not _suits(recipe, rule) or arithmetic.doubt:
        return Direct()
    if holding is None or holding != _holding(c, arithmetic.n):
        return Direct()
    plan = Direct(m=arithmetic.m, n=arithmetic.n, c_table=c.table, d_table=d.table)
    plan.k, plan.itemsize, plan.cautions = recipe.k, recipe.a.itemsize, arithmetic.cautions
    operands = recipe.a, recipe.b, recipe.k
    if factors and factors[0].runs == 1 and factors[1].blocks.columns == arithmetic.n:
        lanes, plan.room = STRIP, plan.k
        plan.decode = kernel_address(planes.decode_registers, *operands, plan.m, plan.n)
        plan.a_table, plan.b_table = factors[0].table, factors[1].blocks.table
    else:
        lanes, plan.room = math.gcd(arithmetic.n, working_lanes() // 2), max(ROOM, plan.k)
        plan.decode = kernel_address(planes.decode, *operands, plan.room, lanes)
    band, is_small = math.gcd(_rows_of(d, plan.n), _BAND), (plan.n, plan.k) == (lanes, plan.room)
    plan.advance = kernel_address(direct.advance, rule, plan.room, lanes, holding, band, is_small)
    plan.needs_rounding_mode = direct.needs_rounding_mode(rule, is_small)
    return plan


def _suits(recipe: Recipe, rule: BlockSum) -> bool:
    is_plain = not (recipe.sparse or recipe.scale) and recipe.signs == Signs()
    is_in_bytes = recipe.a.bits == recipe.b.bits >= 8
    is_usual = rule.rounding == "toward_zero" and rule.fraction_bits <= MAX_INTEGER_FRACTION_BITS
    is_f32 = recipe.c is recipe.d is rule.accumulator is F32
    return is_plain and is_in_bytes and is_usual and is_f32


def _holding(places: Places, columns: int) -> Holding | None:
    """Returns how an accumulator lies, or None if the kernels cannot walk it."""
    if columns % STRIP or _rows_of(places, columns) % GROUP:
        return None
    if places.runs:
        by_group = places.table.reshape(_rows_of(places, columns) // GROUP, GROUP, -1)
        rows_adjoin = (np.diff(by_group, axis=1) == 8 * RUN_BYTES).all()
        return Holding.RUNS if places.runs == Holding.RUNS and rows_adjoin else None
    return {2 * F32.bits: Holding.PAIRS, columns * F32.bits: Holding.ROWS}.get(places.bits)


def _rows_of(places: Places, columns: int) -> int:
    return places.count * places.bits // F32.bits // columns


@inlined
def reads_registers(plan: Direct) -> bool:
    """Returns whether the product takes A and B from where they lie, and not from the workspace."""
    return len(plan.a_table) != 0


@routine
def multiply(
    issuer: Issuer, plan: Direct, c: int, d: int, warps: int = 1, warp_bytes: int = 0
) -> int:
    """Multiplies into D's storage, and returns the first row that is left to do.

    `c` is the address of C's storage, or zero for none. The rows before the one returned hold
    their results, in place of C. Each warp has an equal share of the rows, in its own storage.
    """
    if not plan.advance or flushes_subnormals():
        return 0
    if reads_registers(plan):
        a, b = start_of(plan.a_table), start_of(plan.b_table)
        is_tame = call(plan.decode, (issuer.workspace, d, a, b, 0, 0, 0, 0))
    else:
        a, b = matrix_of(issuer, Operand.A), matrix_of(issuer, Operand.B)
        is_tame = call(plan.decode, (issuer.workspace, a, b, plan.m, plan.n, 0, 0, 0))
    done = advance(issuer, plan, plan.k, c, d, warps, warp_bytes) if is_tame else 0
    if done == plan.m:
        report_each(issuer, plan.cautions)
    return done


@inlined
def advance(
    issuer: Issuer, plan: Direct, depth: int, c: int, d: int, warps: int, warp_bytes: int
) -> int:
    """Does the rest of `multiply`, for that many values of k in the workspace's planes."""
    c_table, d_table = start_of(plan.c_table) if c else 0, start_of(plan.d_table)
    rows, done = plan.m // warps if warps > 1 else plan.m, 0
    if plan.needs_rounding_mode:
        set_rounding((TOWARD_ZERO,))
    for warp in range(warps):
        own, top = warp * warp_bytes, warp * rows
        if done == top:
            accumulators = c + own, c_table, d + own, d_table
            done += call(plan.advance, (issuer.workspace, *accumulators, top, rows, plan.n, depth))
    if plan.needs_rounding_mode:
        set_rounding((NEAREST_EVEN,))
    # Where C is still whole, the general product starts again from the first row.
    replaces_c = c == d and plan.c_table[0] == plan.d_table[0]
    return done if done == plan.m or replaces_c else 0
