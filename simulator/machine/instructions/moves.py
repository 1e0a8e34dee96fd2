"""ldmatrix, stmatrix, movmatrix, wmma.load and wmma.store."""

from functools import lru_cache

import numpy as np

from tcsim.fragments import wmma
from tcsim.fragments.lookup import in_registers
from tcsim.fragments.moves import ROW_BYTES
from tcsim.fragments.table import Layout
from tcsim.isa.errors import held_warnings
from tcsim.isa.instructions import Instruction, MatrixMove, WmmaAccess
from tcsim.isa.targets import WARP_SIZE, Feature, Target
from tcsim.machine import transfer
from tcsim.machine.accesses import locate, touch, void_of
from tcsim.machine.causes import Cause, causes_of
from tcsim.machine.faults import Access, Issuer, Operand, is_stopped, report, report_each
from tcsim.machine.footprints import LINE_BYTES
from tcsim.machine.fragments import Placement, register_places, whole_registers
from tcsim.machine.lane_vectors import copy_line
from tcsim.machine.rules import Rule
from tcsim.machine.state import State
from tcsim.machine.transfer import SPARE, Places, bytes_in, matrix_of, places_of
from tcsim.machine.warp_accesses import APART, add_lanes, find_hosts
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import copy_bytes, part, same_bytes, start_of, zero_bytes
from tcsim.numerics.records import Int64s, Record
from tcsim.numerics.routines import routine

_ROWS_OVERLAP = Cause(
    Rule.RACE,
    "stores different data in its rows (or columns) {expected} and {value}, which overlap. Check "
    "the addresses and the stride.",
)


class Plan(Record):
    """A move between registers and lines of memory. A line is a row or a column of the matrix."""

    stores: bool
    lines: int
    line_bytes: int
    checked_lines: int  # some chips also check the addresses of lanes that give no line
    strided: bool  # lines lie a stride apart, as for wmma; else each has its own lane's address
    element_bits: int
    in_lines: Places  # the matrix, in its lines laid end to end
    lines_are_rows: bool  # so that those places are the matrix itself
    in_registers: Places
    padded_registers: Places  # those that a load clears first, as its elements do not fill them
    cautions: Int64s


class Transposition(Record):
    """The plan of a movmatrix."""

    source: Places
    result: Places
    cautions: Int64s


def is_store(form: MatrixMove | WmmaAccess) -> bool:
    return form.operand == "D" if isinstance(form, WmmaAccess) else form.family.stores_rows


def register_layout(form: MatrixMove | WmmaAccess, target: Target) -> Layout:
    return in_registers(form, form.operand if isinstance(form, WmmaAccess) else "D", target)


@lru_cache(maxsize=1024)
def prepare(form: MatrixMove | WmmaAccess, target: Target, placement: Placement) -> Plan:
    layout, stores = register_layout(form, target), is_store(form)
    lines, line_bytes, in_lines, in_array = _shape_of(form, layout)
    padded = whole_registers(layout.space) if any(layout.padding) else Places()
    checks_all = isinstance(form, MatrixMove) and target.has(Feature.CHECKS_UNUSED_ROW_ADDRESSES)
    return Plan(
        stores=stores,
        lines=lines,
        line_bytes=line_bytes,
        checked_lines=WARP_SIZE if checks_all else lines,
        strided=isinstance(form, WmmaAccess),
        element_bits=layout.format.bits,
        in_lines=in_lines,
        lines_are_rows=in_lines.bits % 8 == 0
        and np.array_equal(in_lines.table, in_lines.bits * np.arange(in_lines.count)),
        in_registers=placement.move(Operand.D, in_array, layout.space),
        padded_registers=placement.move(Operand.D, padded, layout.space),
        cautions=_cautions(form, layout),
    )


@lru_cache(maxsize=256)
def _shape_of(form: MatrixMove | WmmaAccess, layout: Layout) -> tuple[int, int, Places, Places]:
    """Returns the number of lines, their size, and the places in them and in registers."""
    bits, (rows, columns) = layout.format.bits, layout.shape
    if isinstance(form, WmmaAccess):
        lines, line_bytes = rows * columns // form.default_stride, form.default_stride * bits // 8
        table = bits * wmma.in_memory(form, form.default_stride)
    else:
        lines, line_bytes = rows, ROW_BYTES
        table = 8 * ROW_BYTES * np.arange(rows)[:, None] + bits * np.arange(columns)
    in_array = register_places(layout, layout.bit_numbers)
    return lines, line_bytes, places_of(table[None], bits), in_array


@lru_cache(maxsize=256)
def _cautions(form: Instruction, layout: Layout) -> Int64s:
    with held_warnings() as cautions:
        layout.evidence.warn_if_assumed(f"The layout of {form}")
    return causes_of(cautions)


@routine
def run(state: State, issuer: Issuer, plan: Plan, registers: int, stride: int) -> None:
    """Moves a matrix at the addresses in `state.lane_addresses[0]`. `stride` counts elements."""
    report_each(issuer, plan.cautions)
    matrix, staging = matrix_of(issuer, SPARE), start_of(state.staging)
    access = Access.READ
    _locate_lines(state, issuer, plan, stride)
    if plan.stores:
        transfer.gather(registers, plan.in_registers, matrix)
        transfer.scatter(matrix, plan.in_lines, staging)
        _check_overlaps(state, issuer, plan)
        access = Access.WRITE if _changes_memory(state, plan) else Access.REWRITE
    if is_stopped(issuer):
        return
    add_lanes(state, state.footprint, (1 << plan.lines) - 1, plan.line_bytes)
    touch(state, issuer, state.footprint, access, issuer.agent)
    if is_stopped(issuer):
        return
    _copy_lines(state, plan)
    if plan.stores:
        return
    if plan.padded_registers.count:
        zero_bytes(matrix, bytes_in(plan.padded_registers))
        transfer.scatter(matrix, plan.padded_registers, registers)
    if not plan.lines_are_rows:
        transfer.gather(staging, plan.in_lines, matrix)
    transfer.scatter(staging if plan.lines_are_rows else matrix, plan.in_registers, registers)


@internal
def _locate_lines(state: State, issuer: Issuer, plan: Plan, stride: int) -> None:
    """Fills `state.hosts`, and leaves each line's address in `state.lane_addresses[0]`."""
    addresses, size, count = state.lane_addresses[0], plan.line_bytes, plan.checked_lines
    first, stride_bits, alignment = addresses[0], stride * plan.element_bits, min(size, LINE_BYTES)
    for line in range(count if plan.strided else 0):
        addresses[line] = first + (line * stride_bits >> 3)
    if find_hosts(state, (1 << count) - 1, size, alignment, plan.stores) == APART:
        for line in range(count):
            lane = 0 if plan.strided else line
            host = locate(state, issuer, lane, addresses[line], size, alignment, plan.stores)
            state.hosts[line] = host


@inlined
def _copy_lines(state: State, plan: Plan) -> None:
    """Copies the lines from the staging area for a store, and to it for a load."""
    size, stores, staged = plan.line_bytes, plan.stores, start_of(state.staging)
    for host in part(state.hosts, 0, plan.lines):
        target, source = (host, staged) if stores else (staged, host)
        if size == LINE_BYTES:
            copy_line((target, source))
        else:
            copy_bytes(target, source, size)
        staged += size


@internal
def _changes_memory(state: State, plan: Plan) -> bool:
    for line in range(plan.lines):
        staged = start_of(state.staging) + line * plan.line_bytes
        if not same_bytes(state.hosts[line], staged, plan.line_bytes):
            return True
    return False


@internal
def _check_overlaps(state: State, issuer: Issuer, plan: Plan) -> None:
    """Reports two lines that store different data to the same bytes, of which either may stay."""
    hosts, size, staging = state.hosts, plan.line_bytes, start_of(state.staging)
    for line in range(plan.lines):
        for other in range(line):
            distance = hosts[line] - hosts[other]
            if abs(distance) >= size or hosts[line] == void_of(state):
                continue
            mine = staging + line * size + max(-distance, 0)
            theirs = staging + other * size + max(distance, 0)
            if not same_bytes(mine, theirs, size - abs(distance)):
                address = state.lane_addresses[0, line]
                report(issuer, _ROWS_OVERLAP, address=address, value=line, expected=other)
                return


@lru_cache(maxsize=256)
def prepare_transposition(form: MatrixMove, target: Target, placement: Placement) -> Transposition:
    source, result = (in_registers(form, name, target) for name in "AD")
    return Transposition(
        source=placement.move(Operand.A, register_places(source, source.bit_numbers), source.space),
        result=placement.move(Operand.D, register_places(result, result.bit_numbers), result.space),
        cautions=_cautions(form, result),
    )


@routine
def transpose(issuer: Issuer, plan: Transposition, source: int, result: int) -> None:
    """Runs a movmatrix, from the registers at one address to those at another."""
    report_each(issuer, plan.cautions)
    transfer.gather(source, plan.source, matrix_of(issuer, SPARE))
    transfer.scatter(matrix_of(issuer, SPARE), plan.result, result)
