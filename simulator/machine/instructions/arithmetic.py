"""The middle of every MMA: D = A B + C, on matrices that lie gathered in the workspace."""

from functools import lru_cache
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from tcsim.fragments.table import Layout
from tcsim.isa.errors import InvalidOperand, NotModelled, either, held_warnings
from tcsim.isa.instructions import Mma
from tcsim.machine.causes import Cause, assumption, causes_of
from tcsim.machine.faults import Fault, Issuer, Operand, report, report_each
from tcsim.machine.transfer import POSITIONS, matrix_of
from tcsim.numerics.jit import internal
from tcsim.numerics.kernels.driver import flushing_error, multiply_tile
from tcsim.numerics.kernels.plan import NARROW_COLUMNS, PLAN, plan_for
from tcsim.numerics.kernels.workspace import TILE_ROWS
from tcsim.numerics.model import Model
from tcsim.numerics.positions import nibble_table
from tcsim.numerics.raw import peek, view
from tcsim.numerics.records import Int32s, Int64s, Record, empty
from tcsim.numerics.routines import routine

_FLUSHES = Cause(NotModelled, str(flushing_error()))
_NIBBLE_BITS = 4


class Arithmetic(Record):
    """A product of one shape, with one chip's arithmetic."""

    plan: Annotated[NDArray[np.void], PLAN]
    m: int
    n: int
    k: int  # the elements that a row of A stores
    result_bytes: int  # of an element of D
    cautions: Int64s  # the causes of what every result rests on
    # Results of these magnitudes rest on an assumption too, which is the cause `doubt`.
    doubt: int = 0
    lowest_doubted: int = 0
    highest_doubted: int = 0
    # For a sparse A: [nibble, stored element] is its place in the group, or -1.
    nibble_places: Annotated[Int32s, 2] = empty()
    undefined_nibble: int = 0  # a cause


@lru_cache(maxsize=1024)
def prepare(form: Mma, model: Model, shape: tuple[int, ...], metadata: Layout | None) -> Arithmetic:
    """Returns the arithmetic for a D of that shape. `metadata` is where a sparse A's lies."""
    with held_warnings() as cautions:
        if not model.looks_at_inputs:
            model.evidence.warn_if_assumed(model.subject)
    m, n = shape
    arithmetic = Arithmetic(
        plan=plan_for(model.recipe, True) if n <= NARROW_COLUMNS else model.plan,
        m=m,
        n=n,
        k=form.stored_k,
        result_bytes=form.d.itemsize,
        cautions=causes_of(cautions),
    )
    if doubt := model.doubt:
        arithmetic.doubt = assumption(doubt.evidence, doubt.subject)
        arithmetic.lowest_doubted, arithmetic.highest_doubted = doubt.lowest, doubt.highest
    if metadata:
        arithmetic.nibble_places = nibble_table(form.group_size, form.nibbles)
        arithmetic.undefined_nibble = _undefined_nibble(form, metadata)
    return arithmetic


def _undefined_nibble(form: Mma, metadata: Layout) -> Cause:
    def message(fault: Fault) -> str:
        index, nibble = divmod(fault.value, 1 << _NIBBLE_BITS)
        row, group = divmod(index, metadata.shape[1])
        return (
            f"metadata: the nibble of row {row}, group {group}, at "
            f"{metadata.locate(row, group)[0]}, is {nibble:#06b}. For {form} it must be "
            f"{either(f'{legal:#06b}' for legal in form.nibbles)}."
        )

    return Cause(InvalidOperand, message, name=f"{form} {metadata.bit_numbers.flat[0]}")


@routine
def multiply(issuer: Issuer, arithmetic: Arithmetic, addend: int, first_row: int = 0) -> bool:
    """Fills the workspace's D from a row on, and returns False if a fault has prevented that.

    `addend` is the address of C, or zero for none. It may be D's own if C is as wide as D.
    """
    report_each(issuer, arithmetic.cautions)
    if len(arithmetic.nibble_places) and not _find_positions(issuer, arithmetic):
        return False
    for top in range(first_row, arithmetic.m, TILE_ROWS):
        if not multiply_tile(
            arithmetic.plan[0],
            issuer.workspace,
            matrix_of(issuer, Operand.A),
            matrix_of(issuer, Operand.B),
            addend,
            matrix_of(issuer, Operand.D),
            matrix_of(issuer, POSITIONS),
            matrix_of(issuer, Operand.BLOCK_SCALE_A),
            matrix_of(issuer, Operand.BLOCK_SCALE_B),
            arithmetic.m,
            arithmetic.n,
            arithmetic.k,
            0,
            top,
            0,
        ):
            report(issuer, _FLUSHES)
            return False
    if arithmetic.doubt and _has_a_doubted_result(issuer, arithmetic):
        report(issuer, arithmetic.doubt)
    return True


@internal
def _find_positions(issuer: Issuer, arithmetic: Arithmetic) -> bool:
    """Turns the metadata into the dense K index of each stored element, if it is all defined."""
    places = arithmetic.nibble_places
    stored = places.shape[1]  # in each group, which has twice as many dense elements
    groups = arithmetic.k // stored
    nibbles = view(matrix_of(issuer, Operand.METADATA), arithmetic.m * groups, np.uint8)
    positions = view(matrix_of(issuer, POSITIONS), arithmetic.m * arithmetic.k, np.int32)
    for row in range(arithmetic.m):
        for group in range(groups):
            index = row * groups + group
            nibble = int(nibbles[index])
            if places[nibble, 0] < 0:
                report(issuer, arithmetic.undefined_nibble, value=index << _NIBBLE_BITS | nibble)
                return False
            for element in range(stored):
                positions[index * stored + element] = 2 * stored * group + places[nibble, element]
    return True


@internal
def _has_a_doubted_result(issuer: Issuer, arithmetic: Arithmetic) -> bool:
    size, first, found = arithmetic.result_bytes, matrix_of(issuer, Operand.D), False
    without_sign = (1 << 8 * size - 1) - 1
    for index in range(arithmetic.m * arithmetic.n):
        magnitude = peek(first + index * size, size) & without_sign
        found |= (magnitude >= arithmetic.lowest_doubted) & (
            magnitude <= arithmetic.highest_doubted
        )
    return found
