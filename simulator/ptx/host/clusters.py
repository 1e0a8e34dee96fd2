"""Builds the record of a cluster, with its warps and their register files."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tcsim.isa.errors import InvalidOperand
from tcsim.isa.targets import WARP_SIZE, WARPGROUP_WARPS, Feature
from tcsim.machine.address_space import RANK_SHIFT
from tcsim.machine.agents import AGENTS_PER_CTA
from tcsim.machine.deferred import Deferred
from tcsim.machine.faults import FaultLog, Issuer, new_log
from tcsim.machine.footprints import LINE_BYTES
from tcsim.machine.instructions.deferring import DEFERRED_BYTES
from tcsim.machine.instructions.mma import RegisterAddresses, new_addresses
from tcsim.machine.instructions.wgmma import new_warpgroup
from tcsim.machine.registers import RegisterUse
from tcsim.machine.state import State, new_state
from tcsim.numerics.arrays import Array
from tcsim.numerics.kernels.workspace import workspace_address
from tcsim.numerics.raw import untouched
from tcsim.numerics.records import Record, Records, empty
from tcsim.ptx.engine import flags, lane_log, lane_races, lifetime
from tcsim.ptx.engine.cluster import (
    NAMED_BARRIERS,
    Backlog,
    Cluster,
    Flags,
    LaneCell,
    NamedBarrier,
    Pairing,
    Pieces,
    Scheduler,
    Warp,
    slot_count,
)
from tcsim.ptx.engine.operands import SCALAR_OFFSETS
from tcsim.ptx.engine.plans import new_plans
from tcsim.ptx.geometry import PER_CLUSTER, Geometry
from tcsim.ptx.host.launch import Launch
from tcsim.ptx.lowering.program import Program
from tcsim.ptx.races.handovers import Handovers
from tcsim.ptx.races.journal import new_journal
from tcsim.ptx.text.tokens import as_signed
from tcsim.ptx.unwritten import table_of

_SNAPSHOTS, _LEAST_SNAPSHOTS = 32, 4  # of each warp, in a lone CTA and in a large cluster


class Shape(NamedTuple):
    """All that decides how a cluster's memory is laid out, and what it holds at first."""

    program: Program
    geometry: Geometry
    stopping_grades: int
    counts_banks: bool


def _local_memory(warps: int, thread_bytes: int) -> tuple[Array, Array]:
    """Returns the local memory of each warp, and a flag for each byte that has been written."""
    try:
        local = untouched((warps, WARP_SIZE * thread_bytes), np.uint8)
        return local, untouched((local.size,), np.uint8)
    except (OSError, MemoryError):
        raise InvalidOperand(
            f"The {warps * WARP_SIZE:,} threads of a cluster have {thread_bytes:,} bytes of local "
            f"memory each, for which tcsim needs {2 * warps * WARP_SIZE * thread_bytes:,} bytes. "
            "This process cannot have so many. Use fewer threads, or smaller local arrays."
        ) from None


class ClusterMemory:
    """Everything that one cluster changes. It is used again for one cluster after another."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.plans: list[Record] = []  # which the cluster's table points to
        program, geometry = shape.program, shape.geometry
        count, rows, log = (
            geometry.ctas * geometry.warps,
            len(program.row_names),
            new_log(shape.stopping_grades),
        )
        self._registers = untouched((geometry.ctas, geometry.warps, rows, WARP_SIZE), np.int64)
        self._local, local_written = _local_memory(count, program.local_bytes)
        self._uses = Records(RegisterUse, count * rows if len(program.watched_rows) else 0)
        self._taints = untouched((count, rows), np.int64)
        self._issuers: list[Issuer] = []
        self._workspace = 0
        self._deferred: list[Deferred] = []
        state, agents = self._new_state(), geometry.ctas * AGENTS_PER_CTA
        self._own_registers = tuple(x for x in program.special_rows if x.startswith(PER_CLUSTER))
        self.cluster = Cluster(
            state=state,
            log=log,
            ops=program.ops,
            outcomes=np.zeros(len(program.ops), np.int64),
            warps=self._new_warps(log),
            warps_per_cta=geometry.warps,
            instruction_limit=0,
            rows_to_clear=program.rows_to_clear,
            watched_rows=program.watched_rows,
            scheduler=Scheduler(),
            plans=new_plans(),
            backlog=Backlog(
                clusters=np.array(geometry.clusters, np.int64),
                cluster_shape=np.array(geometry.cluster, np.int64),
                own_rows=np.array([program.special_rows[x] for x in self._own_registers], np.int32),
            ),
            barriers=Records(NamedBarrier, geometry.ctas * NAMED_BARRIERS),
            pairings=Records(Pairing, 2 * geometry.ctas),
            flags=self._new_flags(state),
            journal=new_journal(agents),
            handovers=Handovers(),
            global_agents=np.zeros(agents, np.int32),
            global_numbers=np.zeros(agents, np.int32),
            follows_a_kernel=False,
            lane_log=lane_log.new_log(),
            lane_cells=Records(LaneCell, lane_races.CAPACITY),
            copiers=untouched((len(state.memory) // LINE_BYTES,), np.int64),
            undefined_rows=program.undefined_rows,
            is_constant=program.is_constant,
            local_memory=self._local.reshape(-1),
            local_written=local_written,
            declared=empty(),
            counts_banks=shape.counts_banks,
            bank_counts=np.zeros((len(program.ops) if shape.counts_banks else 0, 3), np.int64),
            pieces=Pieces(),
            scalar_rows=np.zeros((len(SCALAR_OFFSETS), WARP_SIZE), np.int64),
            scalar_offsets=SCALAR_OFFSETS,
        )
        self.cluster.fresh_warps = self.cluster.warps.words.copy()
        self._fill_constants()

    def serve(self, launch: Launch, handovers: Handovers) -> None:
        """Gives the cluster a launch's arrays and limits."""
        cluster, state = self.cluster, self.cluster.state
        state.mappings, state.recent_mapping.start, state.recent_mapping.end = launch.mappings, 0, 0
        cluster.declared, cluster.handovers = table_of(launch.unwritten), handovers
        cluster.instruction_limit = launch.instruction_limit
        cluster.is_replayed = launch.on_start is not None
        if cluster.is_replayed:  # which looks at each product's result at once
            for deferred in self._deferred:
                deferred.operands = deferred.operands[:0]
        cluster.follows_a_kernel = launch.earlier_output is not None

    def start(self, clusters: range) -> None:
        """Starts the first of those clusters, and lets the engine start the others by itself."""
        backlog, geometry = self.cluster.backlog, self.shape.geometry
        backlog.own_values = _own_values(geometry, self._own_registers, clusters)
        backlog.first_prepared = clusters.start
        lifetime.start_next(self.cluster)

    def registers_of(self, warp: Warp) -> Array:
        """Returns a warp's register file, as [row, lane]."""
        return self._registers[warp.issuer.cta, warp.issuer.warp]  # type: ignore[no-any-return]

    def use_this_thread(self) -> None:
        """Makes products use the calling thread's workspace."""
        if self._workspace != workspace_address():
            self._workspace = workspace_address()
            for issuer in self._issuers:
                issuer.workspace = self._workspace

    def _new_state(self) -> State:
        program, geometry = self.shape.program, self.shape.geometry
        state = new_state(program.target, geometry.ctas, slot_count(geometry.ctas))
        own = geometry.addressable(program.special_rows)
        state.shared_start, state.shared_end = own.start, own.stop
        state.local_bytes = program.local_bytes
        if program.target.has(Feature.TENSOR_MEMORY):
            self._make_room_in(state.deferred)
        state.shadow.footprints_last = True  # the program and `plans` hold them
        return state

    def _make_room_in(self, deferred: Deferred) -> None:
        deferred.operands = untouched((DEFERRED_BYTES,), np.uint8)
        self._deferred.append(deferred)

    def _new_flags(self, state: State) -> Flags:
        geometry = self.shape.geometry
        if not self.shape.program.observes_flags:
            return Flags()
        warps, depth = (
            geometry.ctas * geometry.warps,
            max(_SNAPSHOTS // geometry.ctas, _LEAST_SNAPSHOTS),
        )
        return Flags(
            numbers=np.zeros(2 * flags.CAPACITY, np.int32),
            hosts=np.zeros(flags.CAPACITY + 1, np.int64),
            releases=untouched((flags.CAPACITY + 1, 2, warps), np.int32),
            fences=np.zeros(warps, np.int32),
            snapshots=untouched((warps, depth, *state.clocks.gathering.shape[1:]), np.int32),
        )

    def _new_warps(self, log: FaultLog) -> Records[Warp]:
        geometry, warps = self.shape.geometry, list[Warp]()
        rows = len(self._uses) // (geometry.ctas * geometry.warps)
        for index, (cta, number) in enumerate(np.ndindex(geometry.ctas, geometry.warps)):
            registers = self._registers[cta, number]
            issuer = Issuer(log=log, cta=cta, warp=number, agent=cta * AGENTS_PER_CTA + number)
            issuer.local_memory = self._local[index].ctypes.data
            self._issuers.append(issuer)
            addresses = _addresses_in(registers.ctypes.data, registers.nbytes)
            if number % WARPGROUP_WARPS == 0:
                group_issuer = Issuer(log=log, cta=cta, warp=number, agent=issuer.agent)
                group_issuer.warps = WARPGROUP_WARPS
                self._issuers.append(group_issuer)
                uses = self._uses.part(index * rows, WARPGROUP_WARPS * rows)
                warpgroup = new_warpgroup(addresses, uses, rows)
                if rows and self.shape.program.target.has(Feature.WARPGROUP_MMA):
                    self._make_room_in(warpgroup.deferred)
            lanes = (1 << min(geometry.threads - number * WARP_SIZE, WARP_SIZE)) - 1
            warp = Warp(
                index=index,
                issuer=issuer,
                registers=registers.ctypes.data,
                uses=self._uses.part(index * rows, rows),
                register_addresses=addresses,
                group_issuer=group_issuer,
                warpgroup=warpgroup,
                pcs=np.zeros(WARP_SIZE, np.int64),
                taints=self._taints[index],
                launched=lanes,
                live=lanes,
                present=lanes,
            )
            warps.append(warp)
        return Records.of(Warp, warps)

    def _fill_constants(self) -> None:
        program, geometry = self.shape.program, self.shape.geometry
        values = np.array(list(program.constant_rows.values()), np.int64)
        self._registers[:, :, list(program.constant_rows)] = values[:, None]
        rank = np.arange(geometry.ctas)[:, None, None] << RANK_SHIFT
        for row, address in program.shared_address_rows.items():
            self._registers[:, :, row] = rank + as_signed(address)
        for name, row in program.special_rows.items():
            self._registers[:, :, row] = geometry.special(name, 0)


@lru_cache(maxsize=1024)
def _own_values(geometry: Geometry, names: tuple[str, ...], clusters: range) -> Array:
    """Returns the special registers that tell CTAs apart, as [cluster, register, rank]."""
    ranks = range(geometry.ctas)
    values = [geometry.special_of_cta(x, y, z) for y in clusters for x in names for z in ranks]
    return np.array(values, np.int64).reshape(len(clusters), len(names), len(ranks))


def _addresses_in(register_file: int, warp_bytes: int) -> RegisterAddresses:
    """Returns the addresses of an MMA's operands, which all count from the register file."""
    found = new_addresses()
    found.addresses.fill(register_file)
    found.warp_bytes = warp_bytes
    return found
