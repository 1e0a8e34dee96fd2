"""Copies and reductions through a tensor map."""

import numpy as np

from tcsim.isa.smem_descriptor import SWIZZLE_PERIOD
from tcsim.isa.targets import WARP_SIZE
from tcsim.isa.tensor_map import BOX_ALIGNMENT, MAP_ALIGNMENT, MAP_BYTES
from tcsim.machine.accesses import locate, void_of
from tcsim.machine.agents import Role, queue_of
from tcsim.machine.causes import Cause, illegal
from tcsim.machine.faults import is_stopped, report, report_each
from tcsim.machine.footprints import LINE_BYTES
from tcsim.machine.rules import Rule
from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.kernels.inline import emitted
from tcsim.numerics.kernels.vectors import CACHE_LINE_BYTES, Value, loop
from tcsim.numerics.raw import copy_bytes, peek, poke, start_of, view
from tcsim.numerics.records import Int64s, Record, caster
from tcsim.numerics.routines import routine
from tcsim.ptx.engine import global_memory
from tcsim.ptx.engine.cluster import Cluster, Pause, Pieces, Warp
from tcsim.ptx.engine.deliveries import (
    SOURCE,
    TARGET,
    Delivery,
    Reduction,
    completer_of,
    deliver,
    finish_write,
    is_held_back,
    put,
    reader_of,
    stage,
)
from tcsim.ptx.engine.operands import has_lane, lane_addresses, register
from tcsim.ptx.engine.ops import Address, Outcome, Sources
from tcsim.ptx.engine.plans import look_up
from tcsim.ptx.races.journal import Use

_BAD_CORNER = illegal(
    "starts {value} bytes into a row of the tensor; that must be a multiple of 16."
)
_BAD_PADDED_CORNER = illegal(
    "has the first coordinate {value}; with padded elements, it must be a multiple of {expected}."
)
_OUTSIDE_WINDOW = illegal(
    "starts at {value} in dimension {size}, outside the range that the map's corners give."
)
_BAD_OFFSET = illegal("has the im2col offset {value}; at this rank, it must be below {expected}.")
_NEGATIVE = illegal("has a negative coordinate in dimension {value}, which only a load may have.")
_RAGGED = Cause(
    Rule.RAGGED_TENSOR_STORE,
    "writes {size} bytes past the end of each row of the tensor, since it stores 16 bytes at a "
    "time. Make dims[0] a multiple of 16 bytes, or keep nothing there.",
)


OUTSIDE = -1
_ROWS_AHEAD = 6  # of the one that is being copied, since the CPU does not foresee long strides


class Box(Record):
    """The plan of a copy through one map, at one place in the swizzle's period.

    A copy moves rows: runs of bytes along the innermost dimension, or interleaved slices. The
    arrays have an entry for each of the other dimensions, from the innermost on.
    """

    pieces: Pieces
    start: int  # the address of the tensor
    rows: int
    row_bytes: int  # in global memory
    tensor_row_bytes: int
    bits: int  # of an element in global memory
    corner_unit: int  # with padded elements, the first coordinate is a multiple of this; else 1
    first_axis: int  # the coordinate of the arrays' first entry, which is 0 for slices, and else 1
    dims: Int64s
    strides: Int64s  # in bytes
    steps: Int64s  # from one row of the box to the next
    shape: Int64s  # the rows of the box, or of an im2col window
    window_starts: Int64s  # these two have only the dimensions in which an im2col filter slides
    window_ends: Int64s
    offset_limit: int  # of the im2col offsets that follow the coordinates, or zero with none
    picks_rows: bool  # each row has a coordinate of its own
    packs_six_bits: bool  # a store drops the top two bits of each byte
    filling: int  # the two bytes that a load repeats outside the tensor
    reduction: Reduction  # combines what is stored, or rounds what is loaded
    sums_floats: bool
    cautions: Int64s


class TensorLoad(Record):
    tensor_map: Address
    coordinates: Sources
    delivery: Delivery


class TensorStore(Record):
    tensor_map: Address
    coordinates: Sources
    source: Address
    reduces: bool


_box_at = caster(Box)


@routine
def load(cluster: Cluster, warp: Warp, op: TensorLoad, active: int) -> int:
    lane_addresses(cluster, warp, op.tensor_map, SOURCE)
    lane_addresses(cluster, warp, op.delivery.target, TARGET)
    size = _find_boxes(cluster, warp, active, SOURCE, TARGET)
    if cluster.pause != Pause.NONE:
        return active
    if is_held_back(cluster, warp, op.delivery, active, size):
        return warp.present
    for lane in range(WARP_SIZE):
        if has_lane(active, lane) and cluster.state.hosts[lane]:
            box = _box_at(cluster.state.hosts[lane])
            _note_map(cluster, warp, SOURCE, lane, completer_of(cluster, warp, op.delivery, lane))
            _move_rows(cluster, warp, op.coordinates, lane, box, False)
            reader = reader_of(cluster, warp, op.delivery, lane)
            global_memory.finish_async(cluster, warp, Use.READ, reader, reader)
            deliver(cluster, warp, op.delivery, lane, box.pieces)
    return 0


@routine
def store(cluster: Cluster, warp: Warp, op: TensorStore, active: int) -> int:
    if op.reduces and not cluster.has_grid_turn:
        cluster.pause = Pause.GRID_TURN
        return active
    state, issuer = cluster.state, warp.issuer
    lane_addresses(cluster, warp, op.tensor_map, TARGET)
    tiles = lane_addresses(cluster, warp, op.source, SOURCE)
    _find_boxes(cluster, warp, active, TARGET, SOURCE)
    if cluster.pause != Pause.NONE:
        return active
    for lane in range(WARP_SIZE):
        if has_lane(active, lane) and state.hosts[lane]:
            box = _box_at(state.hosts[lane])
            host = locate(state, issuer, lane, tiles[lane], box.pieces.span, BOX_ALIGNMENT, False)
            stage(cluster, warp, host, box.pieces, queue_of(issuer.agent, Role.BULK_COPY))
            if box.packs_six_bits:
                _pack_six_bits(start_of(state.staging), box.pieces.size)
            _note_map(cluster, warp, TARGET, lane, queue_of(issuer.agent, Role.BULK_COPY))
            _move_rows(cluster, warp, op.coordinates, lane, box, True)
            finish_write(cluster, warp, box.reduction)
            if box.sums_floats:
                cluster.outcomes[warp.pc] |= Outcome.SUMMED_FLOATS
    return 0


@routine
def _find_boxes(cluster: Cluster, warp: Warp, active: int, maps: int, tiles: int) -> int:
    """Puts each lane's box into `State.hosts`, or pauses, and returns the last one's size.

    `maps` and `tiles` are rows of `State.lane_addresses`. A lane whose map has no place gets zero.
    """
    state, key, size = cluster.state, cluster.plans.key, 0
    for lane in range(WARP_SIZE):
        state.hosts[lane] = 0
        if not has_lane(active, lane):
            continue
        address = state.lane_addresses[maps, lane]
        host = locate(state, warp.issuer, lane, address, MAP_BYTES, MAP_ALIGNMENT, False)
        if host == void_of(state):
            continue
        key[0], key[1] = warp.pc, state.lane_addresses[tiles, lane] & SWIZZLE_PERIOD - BOX_ALIGNMENT
        copy_bytes(start_of(key) + 16, host, MAP_BYTES)
        state.hosts[lane] = look_up(cluster, 2 + MAP_BYTES // 8, Pause.PLAN)
        if not state.hosts[lane]:
            return 0
        size = _box_at(state.hosts[lane]).pieces.size
    return size


@routine
def _note_map(cluster: Cluster, warp: Warp, maps: int, lane: int, agent: int) -> None:
    """Notes that a copy reads its map, until that agent or the warp's bulk group is awaited."""
    address, queue = (
        cluster.state.lane_addresses[maps, lane],
        queue_of(warp.issuer.agent, Role.BULK_COPY),
    )
    host = locate(cluster.state, warp.issuer, lane, address, MAP_BYTES, MAP_ALIGNMENT, False)
    global_memory.note_bytes(cluster, address, host, MAP_BYTES)
    global_memory.finish_async(cluster, warp, Use.MAP_READ, queue, agent)


@inlined
def _coordinate(warp: Warp, coordinates: Sources, lane: int, axis: int) -> int:
    return int(register(warp, coordinates[axis])[lane] << 32 >> 32)


@inlined
def _im2col_offset(warp: Warp, coordinates: Sources, lane: int, box: Box, axis: int) -> int:
    if not box.offset_limit:
        return 0
    return int(register(warp, coordinates[box.first_axis + len(box.dims) + axis])[lane] & 0xFFFF)


@internal
def _check_coordinates(warp: Warp, coordinates: Sources, lane: int, box: Box, stores: bool) -> None:
    """Reports the coordinates at which an H100 faults, and those that the PTX ISA forbids."""
    issuer, first = warp.issuer, _coordinate(warp, coordinates, lane, 0)
    if first % box.corner_unit:
        report(issuer, _BAD_PADDED_CORNER, value=first, expected=box.corner_unit)
    elif box.first_axis and first * box.bits % (8 * LINE_BYTES):
        report(issuer, _BAD_CORNER, value=first * box.bits // 8)
    if stores:
        for axis in range(len(coordinates)):
            if _coordinate(warp, coordinates, lane, axis) < 0:
                report(issuer, _NEGATIVE, value=min(axis, 1) if box.picks_rows else axis)
    for axis in range(len(box.window_starts)):
        base = _coordinate(warp, coordinates, lane, box.first_axis + axis)
        if not box.window_starts[axis] <= base < box.window_ends[axis]:
            report(issuer, _OUTSIDE_WINDOW, value=base, size=box.first_axis + axis)
        offset = _im2col_offset(warp, coordinates, lane, box, axis)
        if offset and offset >= box.offset_limit:
            report(issuer, _BAD_OFFSET, value=offset, expected=box.offset_limit)


@inlined
def row_offset(warp: Warp, coordinates: Sources, lane: int, box: Box, row: int) -> int:
    """Returns how many bytes into the tensor a row of the box lies, or OUTSIDE."""
    offset, rest = 0, row
    for axis in range(len(box.dims)):
        place = box.first_axis + axis + (row if box.picks_rows else 0)
        index, step = _coordinate(warp, coordinates, lane, place), box.steps[axis]
        if axis < len(box.window_starts):
            # The base slides from the coordinate to the window's end, and then from its start.
            before_the_end = (box.window_ends[axis] - index + step - 1) // step
            if rest < before_the_end:
                index, rest = index + rest * step, 0
            else:
                laps, rest = divmod(rest - before_the_end, box.shape[axis])
                index, rest = box.window_starts[axis] + rest * step, laps + 1
            index += _im2col_offset(warp, coordinates, lane, box, axis)
        elif rest < box.shape[axis]:  # which needs no slow division
            index, rest = index + rest * step, 0
        else:
            index, rest = index + rest % box.shape[axis] * step, rest // box.shape[axis]
        if not 0 <= index < box.dims[axis]:
            return OUTSIDE
        offset += index * box.strides[axis]
    return offset


@internal
def _move_rows(
    cluster: Cluster, warp: Warp, coordinates: Sources, lane: int, box: Box, stores: bool
) -> None:
    """Moves the box between the tensor and the staging area, a row at a time."""
    state, issuer, width = cluster.state, warp.issuer, box.row_bytes
    report_each(issuer, box.cautions)
    _check_coordinates(warp, coordinates, lane, box, stores)
    left = _coordinate(warp, coordinates, lane, 0) * box.bits // 8 if box.first_axis else 0
    start, end = max(0, -left), min(width, box.tensor_row_bytes - left)
    if stores and end > 0 and end % LINE_BYTES and not is_stopped(issuer):  # as on an H100
        report(issuer, _RAGGED, size=-end % LINE_BYTES)
        end += -end % LINE_BYTES
    if is_stopped(issuer):
        return
    ahead = _ROWS_AHEAD * box.strides[0] * box.steps[0] if len(box.dims) else 0
    for row in range(box.rows):
        offset = row_offset(warp, coordinates, lane, box, row)
        address, inside = box.start + offset + left + start, offset != OUTSIDE and start < end
        staged = start_of(state.staging) + row * width
        if not stores and not (inside and end - start == width):
            _fill(staged, width, box.filling)
        if not inside:
            continue
        host = locate(state, issuer, lane, address, end - start, 1, stores)
        _prefetch((host + ahead, end - start))
        if stores:
            put(cluster, box.reduction, host, staged + start, end - start)
            global_memory.note_store(cluster, address, host, end - start, staged + start)
        else:
            global_memory.note_bytes(cluster, address, host, end - start)
            copy_bytes(staged + start, host, end - start)
            if box.reduction.kernel:
                put(cluster, box.reduction, staged + start, host, end - start)


@emitted
def _prefetch(host: Value, size: Value) -> None:
    with loop(0, size, CACHE_LINE_BYTES) as offset:
        (host + offset).prefetch()


@inlined
def _fill(address: int, size: int, pair: int) -> None:
    """Fills memory with two bytes, over and over."""
    target = view(address, size, np.uint8)
    for index in range(size):
        target[index] = pair >> 8 * (index & 1)


@inlined
def _pack_six_bits(address: int, size: int) -> None:
    """Packs the low six bits of each byte, in place and from the lowest bit on."""
    for group in range(size // 4):
        loose, packed = peek(address + 4 * group, 4), 0
        for index in range(4):
            packed |= (loose >> 8 * index & 0x3F) << 6 * index
        for index in range(3):
            poke(address + 3 * group + index, 1, packed >> 8 * index)
