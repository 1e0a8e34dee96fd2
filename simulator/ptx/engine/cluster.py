"""What the interpreter works on: a cluster, and its warps."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.address_space import Mapping
from tcsim.machine.faults import Access, FaultLog, Issuer
from tcsim.machine.footprints import LINE_BYTES
from tcsim.machine.instructions.mbarriers import NO_MBARRIER
from tcsim.machine.instructions.mma import RegisterAddresses
from tcsim.machine.instructions.wgmma import Warpgroup
from tcsim.machine.registers import RegisterUse
from tcsim.machine.shadow import BY_BULK_COPY
from tcsim.machine.state import State
from tcsim.numerics.jit import inlined
from tcsim.numerics.records import Bytes, Code, Int32s, Int64s, Record, Records, empty
from tcsim.ptx.engine.ops import Op
from tcsim.ptx.races.handovers import Handovers
from tcsim.ptx.races.journal import Journal

NOWHERE = -1  # as a pc, or a barrier's number
NEVER = -1  # as a count of events or of turns
NOTHING_HELD, NOTHING_RELEASED = 1 << 62, -1
NAMED_BARRIERS = 16
PLAN_KEY_WORDS = WARP_SIZE + 1

# After the mbarriers' slots of clocks comes one for the cluster's barrier. Then each CTA has
# one for each named barrier, one for exits, and one for its pair.
_CLUSTER_BARRIER, _FIRST_OF_CTAS = range(2)
EXITS, PAIR, _PER_CTA = range(NAMED_BARRIERS, NAMED_BARRIERS + 3)


class Warp(Record):
    """A warp's place in the program. Sets of lanes are masks."""

    # Every round looks at these in every warp, so they lie together.
    live: int  # the lanes that have not exited
    executed: int = 0  # instructions so far
    lap: int = 0  # the instructions in one, while it does nothing but spin on its awaited mbarrier
    lap_holds_at: int = NEVER  # `Scheduler.turns` when that was last known to go on
    idle_at: int = NEVER  # `Scheduler.events` at its last turn, if that completed no instruction
    turn_steps: int = 0  # that a lap or such a turn takes
    oldest_held: int = NOTHING_HELD  # in its last turn; see `turns.hold_back`

    index: int  # in the cluster
    issuer: Issuer
    registers: int  # the address of its register file
    uses: Records[RegisterUse]  # [row]
    register_addresses: RegisterAddresses  # for an mma
    group_issuer: Issuer  # for a wgmma
    warpgroup: Warpgroup

    pc: int = 0  # of the lanes that are present
    pcs: Int64s  # [lane]; it holds only while the warp is diverged
    diverged: bool = False
    launched: int  # the lanes that it started with
    present: int  # those at the current instruction
    stalled: int = 0  # those that have given up the rest of this turn
    polling: int = 0  # those that spin on an mbarrier or a flag

    barrier: int = NOWHERE  # the named barrier at which all of its lanes have arrived
    barrier_threads: int = 0  # that it counted there
    at_barrier: int = 0  # the lanes that have come to a named barrier
    past_barrier: int = 0  # those that it has let go, and that have not left yet
    votes: int = 0  # the lanes whose predicate for bar.red is true
    verdict: int = 0  # the result of bar.red
    at_cluster_barrier: int = 0
    past_cluster_barrier: int = 0
    exchanging: int = 0  # the lanes that wait in a shuffle, a vote or the like
    deferred: int = 0  # those that have put off a commit once
    wgmma_pc: int = NOWHERE  # where it waits for the rest of its warpgroup
    wgmma_done: bool = False  # another warp of the group has run that wgmma for all
    calling_host: int = 0  # the lanes that have paused for Python to run a function
    polled_address: int = 0
    awaited_mbarrier: int = NO_MBARRIER
    awaited_pc: int = NOWHERE  # of its last failed wait
    awaited_phase: int = 0  # in which it does its laps
    lap_of_some: int = 0  # like `lap`, if its other lanes were waiting in an exchange at that wait
    awaited_columns: int = 0  # of tensor memory, while there is no room for them
    has_parted: bool = False  # its lanes have failed to meet at an instruction that expects all
    issuing_lanes: int = 0  # those with tcgen05 work that they have not committed
    gained_registers: int = 0  # for each thread, by setmaxnreg
    grid_wait_stamp: int = 0  # at its first griddepcontrol.wait

    # For `warp_accesses.prefetch_next`.
    last_source: int = 0
    last_target: int = 0

    # For `divergence`.
    barrier_site: int = NOWHERE
    barrier_is_for_all: bool = False  # it is aligned, and has no count
    own_site: int = NOWHERE  # where it stood when it met a warp that stood elsewhere
    met_site: int = NOWHERE
    met_warp: int = 0
    is_out_of_step: bool = False

    # For `flags`. Its snapshots are numbered from 1; these are the latest for each scope.
    cta_release: int = 0
    cluster_release: int = 0
    gpu_release: int = 0
    release_node: int = 0  # for the fences before its last strong write
    fences_in_node: int = 0  # the sum of their snapshots' numbers, to tell when they change
    acquisition: int = 0  # the address of its latest

    # For `lane_races`.
    lane_epoch: int = 0  # a number for the time since its lanes last synchronised, or zero
    has_stored: bool = False  # in that time
    exchanges: int = 0  # shuffles and votes of all its lanes, which no earlier read can outlast
    is_in_table: bool = False  # `Cluster.lane_cells` has had its accesses of that time
    has_raced: bool = False  # in the current instruction, which counts only once
    copies_known_to_all: int = 0  # the stamp of its cp.async that all lanes know to be done

    # For `unwritten`.
    taints: Int64s  # [row]
    tainted_rows: int = 0  # those with an undefined lane
    follows_every_value: bool = False  # and not only those of suspect instructions


class NamedBarrier(Record):
    arrived: int  # a mask of warps
    threads: int  # that the latest arrival counted
    true_votes: int
    voters: int
    latest_site: int  # of an arrival
    opening_site: int  # of the arrival that opened it last


class Pairing(Record):
    """How far a CTA has come in the tcgen05.allocs, or the deallocs, of its pair."""

    arrivals: int
    waiting: bool


class Flags(Record):
    """The flags that the cluster's warps have released through, numbered from 1."""

    count: int = 0
    numbers: Int32s = empty()  # a hash table, by host address
    hosts: Int64s = empty()  # [flag]
    # [flag, whether for other CTAs, warp]: the number of the warp's latest snapshot there
    releases: Annotated[Int32s, 3] = empty()
    snapshots: Annotated[Int32s, 4] = empty()  # [warp, number in a ring, clock, column]
    fences: Int32s = empty()  # [warp]: the snapshot of its last fence before the current write


class LaneCell(Record):
    """The lanes that have used eight bytes, with a byte for each. See `lane_races`."""

    epoch: int
    place: int  # the address, over eight
    writers: int
    readers: int
    exchanges: int  # `Warp.exchanges` when it was last used
    write_site: int
    read_site: int


class LaneAccess(Record):
    """An access by some lanes of a warp."""

    lanes: int
    size: int
    access: Access
    by_whole_warp: bool
    site: int
    exchanges: int  # `Warp.exchanges` at that time


class LaneLog(Record):
    """One warp's latest accesses, which `Cluster.lane_cells` has not had yet. See `lane_log`."""

    entries: Records[LaneAccess]
    addresses: Annotated[Int64s, 2]  # [entry, lane]
    visits: NDArray[np.uint16]  # [region]
    warp: int = 0  # its index
    count: int = 0
    screened: int = 0  # so many of the entries are known not to meet


class Plans(Record):
    """A hash table of the plans that Python has prepared for this cluster."""

    key: Int64s  # what is being looked up; its first word stands for the instruction
    key_length: int = 0
    keys: Annotated[Int64s, 2]  # [entry, word]
    addresses: Int64s  # [entry]
    count: int = 0
    buckets: Int32s  # an entry's index plus one, or zero


class Pause(Code):
    """What an instruction needs from Python before it can run."""

    NONE = 0
    PLAN = 1
    BANK_COUNT = 2
    GRID_TURN = 3
    PRINT = 4
    FAILED_ASSERT = 5


class Scheduler(Record):
    """Where the round of turns stands, and what has been happening."""

    next_warp: int = 0
    turn_left: int = 0  # instructions, if that warp's turn was interrupted
    steps: int = 0  # since Python last had a look
    turns: int = 0  # counts the times that a warp has really run; nothing changes in between
    events: int = 0  # counts what has happened that could let a waiting warp go on
    idle_rounds: int = 0  # since the last event
    stuck_rounds: int = 0  # the same, but a flag that is polled may yet change
    repeated_polls: int = 0  # of one place in global memory
    # Instructions that would complete an mbarrier's phase; see `turns.hold_back`.
    oldest_held: int = NOTHING_HELD
    held_rounds: int = 0
    released: int = NOTHING_RELEASED


class Backlog(Record):
    """The clusters that are yet to run in this one's place, which it may cancel and take over."""

    next_index: int = 0
    step: int = 1
    end: int = 0
    clusters: Int64s  # the grid's extent in clusters
    cluster_shape: Int64s
    # What Python has worked out for some clusters, from the one with `first_prepared` on: the
    # registers that tell CTAs apart, and their values.
    first_prepared: int = 0
    own_rows: Int32s
    own_values: Annotated[Int64s, 3] = empty()  # [cluster, register, rank]


class Pieces(Record):
    """How the bytes that a bulk copy has staged lie in shared memory, from its address on."""

    size: int = 0  # of all that is staged
    piece_bytes: int = LINE_BYTES  # that go to each line; packed elements may leave a gap
    offsets: Int32s = empty()  # of each piece; with none, they follow one another
    span: int = 0  # from the first byte to the end of the last piece
    alignment: int = LINE_BYTES
    writer: int = BY_BULK_COPY  # an index of shadow.WRITERS


class Cluster(Record):
    index: int = 0  # in the grid
    state: State
    log: FaultLog
    ops: Records[Op]
    outcomes: Int64s  # [pc]: bits of ops.Outcome
    warps: Records[Warp]
    fresh_warps: Annotated[Int64s, 2] = empty()  # their words, as they are at the start
    has_run: bool = False  # some cluster has, in this place
    executed: int = 0  # the instructions of those that have finished since Python last looked
    warps_per_cta: int
    instruction_limit: int  # of a warp
    rows_to_clear: Int32s  # registers that might be read before they are written
    watched_rows: Int32s

    scheduler: Scheduler
    pause: Pause = Pause.NONE
    has_grid_turn: bool = False  # see `turns.lacks_grid_turn`
    plans: Plans
    backlog: Backlog

    barriers: Records[NamedBarrier]  # [cta, number]
    pairings: Records[Pairing]  # [cta, whether it frees]
    flags: Flags

    journal: Journal
    handovers: Handovers  # the launch's, which only a cluster that has the grid's turn may use
    has_acquisitions: bool = False
    global_agents: Int32s  # those that have used global memory, in the order of their numbers
    global_agent_count: int = 0
    global_numbers: Int32s  # [agent]: its number plus one, or zero
    map_releases: int = 0
    has_acquired_a_map: bool = False
    is_replayed: bool = False  # so that every instruction must really run
    follows_a_kernel: bool  # as a dependent launch

    lane_log: LaneLog
    lane_cells: Records[LaneCell]
    warps_in_table: int = 0  # see `Warp.is_in_table`
    lane_epochs: int = 0
    copiers: Int64s  # [line of shared memory]: which lane's cp.async wrote it last, and when

    undefined_rows: Int32s  # registers that some path reads before any writes them
    is_constant: Bytes  # [row]
    local_memory: Bytes  # of all threads
    local_written: Bytes  # whether each of those bytes is
    # The arrays that were declared unwritten, by host address. Each maps to such flags.
    declared: Records[Mapping]

    counts_banks: bool
    bank_counts: Annotated[Int64s, 2]  # [pc]: accesses, wavefronts, and their ideal number

    # Scratch space, for a plain bulk copy and for a scalar kernel that a handler calls.
    pieces: Pieces
    scalar_rows: Annotated[Int64s, 2]
    scalar_offsets: Int32s


@inlined
def slot_count(ctas: int) -> int:
    """Returns how many slots of clocks the engine needs."""
    return _FIRST_OF_CTAS + ctas * _PER_CTA


@inlined
def cluster_barrier_slot(cluster: Cluster) -> int:
    return len(cluster.state.mbarriers) + _CLUSTER_BARRIER


@inlined
def cta_slot(cluster: Cluster, cta: int, number: int) -> int:
    """Returns the slot of a CTA's named barrier, or of its EXITS or its PAIR."""
    return len(cluster.state.mbarriers) + _FIRST_OF_CTAS + cta * _PER_CTA + number
