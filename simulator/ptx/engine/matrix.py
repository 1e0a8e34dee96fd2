"""The frequent matrix instructions, on the machine's layout tables and arithmetic kernels."""

import numpy as np

from tcsim.isa.targets import MAX_WARPS, WARP_SIZE, WARPGROUP_WARPS
from tcsim.machine import transfer
from tcsim.machine.state import LINE_BYTES, MMA, READ, REWRITE, WRITE
from tcsim.numerics.bundles import Bundle, array, nested, number
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.kernels.driver import multiply_tile
from tcsim.numerics.kernels.inline import address_of
from tcsim.numerics.kernels.plan import PLAN
from tcsim.ptx.engine.calls import Ask, Full, Illegal, ask, complain, illegal, prepared
from tcsim.ptx.engine.operands import find_addresses, locate, result, source, staging_of
from tcsim.ptx.engine.raw import call, copy_bytes, peek, reinterpreter
from tcsim.ptx.engine.records import INPUT, LOW_WORD, OUTPUT, Op, Run, Warp
from tcsim.ptx.engine.registers import hand_over
from tcsim.ptx.engine.shared import count_banks, note, touch_noted

A, B, D, METADATA, POSITIONS, MATRICES = range(6)  # in run.matrices
MATRIX_BYTES = 1 << 16


class Places(Bundle):
    """The bit numbers of a matrix's elements in some storage, and then those of their copies."""

    table = array(np.int32)
    elements = number()
    bits = number()
    flip = number()


class Tile(Bundle):
    """An operand in shared memory."""

    places = nested(Places)
    lines = array(np.int32, 2)
    swizzle = number()


class Product(Bundle):
    plan = array(PLAN)
    m = number()
    n = number()
    k = number()  # stored elements
    a = nested(Places)  # these have no elements where an operand is absent or in shared memory
    b = nested(Places)
    c = nested(Places)
    d = nested(Places)
    metadata = nested(Places)
    tile_kind = number()  # equal for instructions to which a descriptor means the same
    inputs = array(np.int32)  # rows
    outputs = array(np.int32)


class Move(Bundle):
    """Between registers and `lines` lines of memory, which run.staging holds side by side."""

    memory = nested(Places)
    registers = nested(Places)
    lines = number()
    line_bytes = number()
    strided = number()  # by the last source, as wmma is; else each line has its own lane's address
    padded = number()


_tile_at, _product_at, _move_at = (reinterpreter(x._numba_type_) for x in (Tile, Product, Move))


@inlined
def _matrix(run: Run, index: int) -> int:
    return address_of((run.matrices,)) + index * MATRIX_BYTES


@internal
def _gather(storage: int, places: Places, flip: int, matrix: int) -> None:
    transfer.gather_at((storage, places.table, places.elements, places.bits, flip, matrix))


@internal
def _scatter(matrix: int, places: Places, storage: int) -> None:
    table = places.table
    transfer.scatter_at((matrix, places.elements, table, len(table), places.bits, storage))


def multiply(run: Run, op: Op, warp: Warp, active: int) -> int:
    """mma, wmma.mma and wgmma. A wgmma's first sources are scale-d and the two descriptors."""
    product, registers, adds = _product_at(op.target), warp.registers, True
    if not product.b.elements:
        if warp.served:
            warp.served = 0
            return 0
        if not _meet(run, op, warp):
            return active
        leader = run.warps[warp.index - warp.number % WARPGROUP_WARPS]
        if not _issue(run, op, warp, leader, product):
            return 0
        registers, adds = leader.registers, source(op, warp, 0)[0] & 1 != 0
    else:
        _gather(registers, product.b, 0, _matrix(run, B))
    if product.a.elements:
        _gather(registers, product.a, product.a.flip, _matrix(run, A))
    if product.metadata.elements:
        _gather(registers, product.metadata, 0, _matrix(run, METADATA))
        if not ask(run, warp, Ask.POSITIONS.value, 0, 0, 0):
            return 0
    if adds:
        _gather(registers, product.c, 0, _matrix(run, D))
    # The kernels read each element of C before they write it as D.
    if not multiply_tile(
        product.plan[0], run.workspace, _matrix(run, A), _matrix(run, B), _matrix(run, D) * adds,
        _matrix(run, D), run.matrices[POSITIONS].view(np.int32), 0, 0, product.m, product.n,
        product.k, 0, 0, 0,
    ):  # fmt: skip
        return ask(run, warp, Ask.FULL.value, Full.SUBNORMALS.value, 0, 0)
    _scatter(_matrix(run, D), product.d, registers)
    return 0


@internal
def _meet(run: Run, op: Op, warp: Warp) -> bool:
    """The last warp of the warpgroup to come does the work of all. That orders nothing."""
    first = warp.index - warp.number % WARPGROUP_WARPS
    if warp.number | WARPGROUP_WARPS - 1 >= run.warps_per_cta:
        illegal(run, warp, Illegal.NO_WARPGROUP.value, run.warps_per_cta)
        return False
    warp.meeting = warp.pc + 1
    for index in range(first, first + WARPGROUP_WARPS):
        if run.warps[index].meeting != warp.meeting:
            return False
    for index in range(first, first + WARPGROUP_WARPS):
        other = run.warps[index]
        other.meeting, other.served = 0, index != warp.index
        for operand in range(3):
            differing = source(op, other, operand)[0] ^ source(op, warp, operand)[0]
            if differing & (-1 if operand else 1):
                illegal(run, warp, Illegal.DESCRIPTORS_DIFFER.value, other.number)
                return False
    run.idle = 0
    return True


@internal
def _issue(run: Run, op: Op, warp: Warp, leader: Warp, product: Product) -> bool:
    """Gathers the operands in shared memory, and marks all operands as in use."""
    state, queue, fenced = run.state, leader.agent + MMA * MAX_WARPS, True
    origin = warp.cta * state.marks.shape[1]
    for operand in range(B if product.a.elements else A, B + 1):
        descriptor, kind = source(op, warp, 1 + operand)[0], ~(2 * product.tile_kind + operand)
        found = prepared(run, warp, Ask.TILE.value, kind, descriptor, operand)
        if not found:
            return False
        tile = _tile_at(found)
        call(run.touch, (
            run, warp, address_of((tile.lines,)), len(tile.lines), origin, READ, queue,
            leader.agent, WARPGROUP_WARPS, tile.swizzle,
        ))  # fmt: skip
        memory = address_of((state.memory,)) + LINE_BYTES * origin
        flip = product.b.flip if operand == B else product.a.flip
        _gather(memory, tile.places, flip, _matrix(run, operand))
    for index in range(leader.index, leader.index + WARPGROUP_WARPS):
        fenced &= hand_over(run, run.warps[index], product.inputs, INPUT, queue)
        fenced &= hand_over(run, run.warps[index], product.outputs, OUTPUT, queue)
    if not fenced:
        complain(run, warp, Ask.UNFENCED.value, 0, 0, 0)
    state.now[queue] += 1
    return True


def move(run: Run, op: Op, warp: Warp, active: int) -> int:
    """ldmatrix, stmatrix, wmma.load and wmma.store. With no results, it stores."""
    form, stores, count, changed = _move_at(op.target), not op.results, 0, False
    step = min(form.line_bytes, LINE_BYTES)
    find_addresses(run, op, warp, 0)
    if stores:
        _gather(warp.registers, form.registers, 0, _matrix(run, A))
        _scatter(_matrix(run, A), form.memory, staging_of(run))
    for line in range(form.lines):
        lane = 0 if form.strided else line
        address = run.addresses[0, lane]
        if form.strided:
            address += (
                line * (source(op, warp, op.sources - 1)[0] & LOW_WORD) * form.memory.bits >> 3
            )
        host = locate(run, warp, lane, address, form.line_bytes, step, stores)
        staged = staging_of(run) + line * form.line_bytes
        for offset in range(0, form.line_bytes, step):
            count = note(run, count, 0, host + offset, step)
        if stores:
            for offset in range(0, form.line_bytes, 8):
                changed |= peek(host + offset, 8) != peek(staged + offset, 8)
            copy_bytes(host, staged, form.line_bytes)
        else:
            copy_bytes(staged, host, form.line_bytes)
    if count and not form.strided:
        count_banks(run, warp, (1 << form.lines) - 1, 0, stores)
    access = READ if not stores else WRITE if changed else REWRITE
    touch_noted(run, warp, 0, count, access, warp.agent, 0)
    if not stores:
        for index in range(op.results * form.padded):
            for lane in range(WARP_SIZE):
                result(op, warp, index)[lane] = 0
        _gather(staging_of(run), form.memory, 0, _matrix(run, A))
        _scatter(_matrix(run, A), form.registers, warp.registers)
    return 0
