"""The two ends of every bulk copy: into `State.staging`, and from there to shared memory.

A copy happens when it is issued. Whatever could tell the difference is a finding.
"""

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine import lane_vectors
from tcsim.machine.accesses import locate, touch_as_copy, void_of
from tcsim.machine.address_space import in_rank, rank_of
from tcsim.machine.agents import Role, queue_of
from tcsim.machine.causes import illegal
from tcsim.machine.faults import Access, report
from tcsim.machine.footprints import (
    LINE_BYTES,
    STRIPE_BYTES,
    STRIPE_LINES,
    fill_with_stripes,
    filling,
)
from tcsim.machine.instructions import mbarriers
from tcsim.machine.instructions.mbarriers import NO_MBARRIER
from tcsim.machine.state import State
from tcsim.numerics.jit import inlined
from tcsim.numerics.kernels.inline import emitted
from tcsim.numerics.kernels.vectors import I8, I32, I64, Value, branches, loop
from tcsim.numerics.raw import copy_bytes, start_of
from tcsim.numerics.records import Int32s, Record
from tcsim.numerics.routines import routine
from tcsim.ptx.engine import global_memory
from tcsim.ptx.engine.cluster import Cluster, Pieces, Warp
from tcsim.ptx.engine.operands import OLD, OPERAND, combine, lane_addresses, word_of
from tcsim.ptx.engine.ops import Address, Source
from tcsim.ptx.engine.turns import hold_back, note_progress
from tcsim.ptx.races.journal import Use

# The rows of `State.lane_addresses` that a copy's operands go to.
TARGET, SOURCE, MBARRIER = range(3)

_FOREIGN_MBARRIER = illegal(
    "completes on an mbarrier in CTA {value}, which is not where it writes."
)


class Reduction(Record):
    """How what is copied combines with what is there."""

    kernel: int = 0  # the address of a scalar kernel, or zero to overwrite
    size: int = 0  # of an element, in bytes


class Delivery(Record):
    """Where in the cluster a copy into shared memory goes, and where it completes."""

    target: Address
    mbarrier: Address
    cta_mask: Source
    multicast: bool = False  # to the CTAs of the mask
    to_all_ctas: bool = False
    in_pairs: bool = False  # the mbarrier may be in either CTA of the target's pair
    reduction: Reduction


@inlined
def _offset_of(offsets: Int32s, index: int) -> int:
    return int(offsets[index]) if len(offsets) else index * LINE_BYTES


@routine
def _copy_pieces(state: State, pieces: Pieces, host: int, from_staging: bool) -> None:
    """Copies between the staging area and the pieces, which lie from a host address on."""
    offsets, step, staged = pieces.offsets, pieces.piece_bytes, start_of(state.staging)
    if step == LINE_BYTES and len(offsets):
        _copy_lines((host, offsets, pieces.size // LINE_BYTES, staged, from_staging))
        return
    count, size = (1, pieces.size) if step == LINE_BYTES else (pieces.size // step, step)
    for index in range(count):
        place = host + _offset_of(offsets, index)
        target, source = (place, staged) if from_staging else (staged, place)
        copy_bytes(target, source, size)
        staged += size


@emitted
def _copy_lines(
    host: Value, offsets: Value, count: Value, staged: Value, from_staging: Value
) -> None:
    with branches(from_staging > 0) as cases:
        for case, to_host in zip(cases, (True, False), strict=True):
            with case, loop(0, count, unrolled=STRIPE_LINES) as index:
                place = host + (offsets + index * 4).load(I32, 0).to(I64)
                own = staged + index * LINE_BYTES
                target, source = (place, own) if to_host else (own, place)
                target.store(source.load(I8, LINE_BYTES))


@routine
def _find_footprint(state: State, pieces: Pieces, host: int) -> None:
    """Fills `State.footprint` with the pieces, if that host address lies in shared memory."""
    first, offsets, step = host - start_of(state.memory), pieces.offsets, pieces.piece_bytes
    if not 0 <= first < len(state.memory):
        return
    if pieces.size == pieces.span and not (first | pieces.size) % STRIPE_BYTES:
        fill_with_stripes(state.footprint, first // STRIPE_BYTES, pieces.size // STRIPE_BYTES)
    else:
        count = pieces.size // step
        _fill_footprint((state.footprint.location, first, offsets, len(offsets), count, step))


@emitted
def _fill_footprint(
    footprint: Value, first: Value, offsets: Value, given: Value, count: Value, size: Value
) -> None:
    with filling(footprint, size) as add:
        with loop(0, count.min(given)) as index:
            add(first + (offsets + index * 4).load(I32, 0).to(I64))
        with loop(given, count) as index:
            add(first + index * LINE_BYTES)


@routine
def stage(cluster: Cluster, warp: Warp, host: int, pieces: Pieces, agent: int) -> None:
    """Fills the staging area from a host address. An agent reads it, if it is shared memory."""
    state = cluster.state
    _copy_pieces(state, pieces, host, False)
    _find_footprint(state, pieces, host)
    touch_as_copy(state, warp.issuer, state.footprint, Access.READ, agent, pieces.writer)


@inlined
def put(cluster: Cluster, reduction: Reduction, target: int, source: int, size: int) -> None:
    """Copies bytes from one host address to another, or combines them with what is there."""
    if reduction.kernel:
        _combine(cluster, reduction, target, source, size)
    else:
        copy_bytes(target, source, size)


@routine
def _combine(cluster: Cluster, reduction: Reduction, target: int, source: int, size: int) -> None:
    rows, each = cluster.scalar_rows, reduction.size
    for start in range(0, size, WARP_SIZE * each):
        count = min(WARP_SIZE, (size - start) // each)
        lane_vectors.widen((target + start, each, count, rows[OLD]))
        lane_vectors.widen((source + start, each, count, rows[OPERAND]))
        combine(cluster, reduction.kernel, (1 << count) - 1)
        lane_vectors.narrow((rows[OLD], each, count, target + start))


@routine
def completer_of(cluster: Cluster, warp: Warp, delivery: Delivery, lane: int) -> int:
    """Returns the agent of the mbarrier that a delivery names, or else the warp itself."""
    state, issuer = cluster.state, warp.issuer
    if delivery.multicast and not word_of(warp, delivery.cta_mask, lane) >> issuer.cta & 1:
        return issuer.agent
    index = mbarriers.find(state, issuer, lane, state.lane_addresses[MBARRIER, lane])
    return issuer.agent if index == NO_MBARRIER else mbarriers.delivery_agent(state, issuer, index)


@inlined
def reader_of(cluster: Cluster, warp: Warp, delivery: Delivery, lane: int) -> int:
    """Returns the agent that reads a delivery's source.

    Any of a multicast's mbarriers tells that it has, so that read counts as done at once.
    """
    return warp.issuer.agent if delivery.multicast else completer_of(cluster, warp, delivery, lane)


@inlined
def finish_write(cluster: Cluster, warp: Warp, reduction: Reduction) -> None:
    """Ends a bulk copy's or a bulk reduction's access to global memory."""
    queue = queue_of(warp.issuer.agent, Role.BULK_WRITE)
    use = Use.ATOMIC if reduction.kernel else Use.WRITE
    global_memory.finish_async(cluster, warp, use, queue, queue)


@routine
def is_held_back(cluster: Cluster, warp: Warp, delivery: Delivery, active: int, size: int) -> bool:
    """Finds a delivery's addresses, and returns whether the scheduler makes it wait."""
    lane_addresses(cluster, warp, delivery.target, TARGET)
    lane_addresses(cluster, warp, delivery.mbarrier, MBARRIER)
    several = delivery.multicast or delivery.to_all_ctas
    return hold_back(cluster, warp, MBARRIER, active, several, 0, -size)


@routine
def deliver(cluster: Cluster, warp: Warp, delivery: Delivery, lane: int, pieces: Pieces) -> None:
    """Writes the staged bytes to one CTA or several, and completes them on the mbarriers."""
    state = cluster.state
    target, mbarrier = state.lane_addresses[TARGET, lane], state.lane_addresses[MBARRIER, lane]
    note_progress(cluster)
    if not (delivery.multicast or delivery.to_all_ctas):
        _deliver_to(cluster, warp, delivery, lane, pieces, target, mbarrier)
        return
    mask = (1 << state.ctas) - 1
    if delivery.multicast:
        mask = mbarriers.checked_mask(state, warp.issuer, word_of(warp, delivery.cta_mask, lane))
    for cta in range(state.ctas):
        if mask >> cta & 1:
            rank = cta & ~1 | rank_of(mbarrier) & 1 if delivery.in_pairs else cta
            there, signalled = in_rank(target, cta), in_rank(mbarrier, rank)
            _deliver_to(cluster, warp, delivery, lane, pieces, there, signalled)


@routine
def _deliver_to(
    cluster: Cluster,
    warp: Warp,
    delivery: Delivery,
    lane: int,
    pieces: Pieces,
    target: int,
    mbarrier: int,
) -> None:
    state, issuer, reduction, step = (
        cluster.state,
        warp.issuer,
        delivery.reduction,
        pieces.piece_bytes,
    )
    host = locate(state, issuer, lane, target, pieces.span, pieces.alignment, True)
    either_of_the_pair = 1 if delivery.in_pairs else 0
    if host != void_of(state) and (rank_of(target) ^ rank_of(mbarrier)) & ~either_of_the_pair:
        report(issuer, _FOREIGN_MBARRIER, value=rank_of(mbarrier))
        return
    index = mbarriers.find(state, issuer, lane, mbarrier)
    for piece in range(pieces.size // step if reduction.kernel else 0):
        place = host + _offset_of(pieces.offsets, piece)
        put(cluster, reduction, place, start_of(state.staging) + piece * step, step)
    if not reduction.kernel:
        _copy_pieces(state, pieces, host, True)
    if index != NO_MBARRIER:
        _find_footprint(state, pieces, host)
        access = Access.ATOMIC if reduction.kernel else Access.WRITE
        agent = mbarriers.delivery_agent(state, issuer, index)
        touch_as_copy(state, issuer, state.footprint, access, agent, pieces.writer)
        mbarriers.deliver(state, issuer, index, pieces.size)
