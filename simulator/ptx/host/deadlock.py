"""Says what each warp of a deadlocked cluster is waiting for."""

from collections import defaultdict
from collections.abc import Iterator

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.address_space import rank_of, shared_offset
from tcsim.machine.causes import Notice
from tcsim.machine.incidents import allocations_of
from tcsim.machine.instructions.allocation import NO_ROOM
from tcsim.machine.instructions.mbarriers import NO_MBARRIER
from tcsim.machine.rules import Rule
from tcsim.machine.state import TRANSFERS_PER_MBARRIER, Transfer
from tcsim.ptx.engine import barriers, register_pool, tcgen05
from tcsim.ptx.engine.cluster import NAMED_BARRIERS, NOWHERE, Cluster, Warp
from tcsim.ptx.engine.interpreter import ONLY_SOME_LANES
from tcsim.ptx.host.launch import Launch
from tcsim.ptx.host.wording import cta_name

_CAUSES = register_pool.set_registers, tcgen05.alloc, tcgen05.dealloc


def notice(launch: Launch, cluster: Cluster, index: int) -> Notice:
    """Returns the finding for the cluster with that index, in which no warp can go on."""
    return _Deadlock(launch, cluster, index).notice()


class _Deadlock:
    def __init__(self, launch: Launch, cluster: Cluster, index: int) -> None:
        self._launch, self._cluster, self._index = launch, cluster, index
        self._sites, self._drafts = launch.program.sites, launch.program.drafts
        self._warps = [warp for warp in cluster.warps if warp.live]

    def notice(self) -> Notice:
        """Returns the finding that describes the deadlock.

        Its site is an expect_tx whose bytes do not add up, or else the first wait.
        """
        if cause := self._skipped_by_some_lanes() or self._no_room_in_tensor_memory():
            return cause
        waiting: dict[tuple[int, int, str], list[int]] = defaultdict(list)
        for warp in self._warps:
            for pc, lanes in _lanes_by_pc(warp).items():
                waiting[warp.issuer.cta, *self._wait(warp, pc, lanes)].append(warp.issuer.warp)
        lines = [
            f"{_warp_names(numbers)} of {self._cta(cta)}, in {self._sites[pc]}: {what}"
            for (cta, pc, what), numbers in waiting.items()
        ]
        # What others wait for at a barrier comes before that barrier.
        involved = [self._sites[pc] for _, pc, _ in waiting if self._drafts[pc].code in _CAUSES]
        awaited = [warp.awaited_mbarrier for warp in self._warps if warp.awaited_pc != NOWHERE]
        for index in dict.fromkeys(x for x in awaited if x != NO_MBARRIER):
            lines += self._describe_mbarrier(index)
            mbarrier = self._cluster.state.mbarriers[index]
            if mbarrier.outstanding_bytes and not mbarrier.pending:
                announced_first = sorted(self._transfers(index), key=lambda x: x.size < 0)
                involved += [self._sites[transfer.site] for transfer in announced_first]
        first, *related = dict.fromkeys([*involved, *(self._sites[pc] for _, pc, _ in waiting)])
        what = "\n  ".join(("leads to a deadlock: no warp can go on.", *lines))
        return Notice(Rule.DEADLOCK, first, what, tuple(related), ends_run=True)

    def _skipped_by_some_lanes(self) -> Notice | None:
        """Returns the finding for an aligned instruction that lanes have branched around.

        It is the same finding as if a predicate had left those lanes out.
        """
        for warp in self._warps:
            places = _lanes_by_pc(warp)
            for pc, lanes in places.items():
                if self._drafts[pc].aligned and lanes != warp.live and pc == min(places):
                    what = str(ONLY_SOME_LANES.message).format(value=lanes)
                    return Notice(ONLY_SOME_LANES.outcome, self._sites[pc], what, ends_run=True)
        return None

    def _no_room_in_tensor_memory(self) -> Notice | None:
        """Returns the finding for a tcgen05.alloc that waits for columns which nobody frees."""
        for warp in self._warps:
            if warp.awaited_columns:
                held = list(allocations_of(self._cluster.state, warp.issuer.cta))
                columns = sum(size for _, size, _ in held)
                what = str(NO_ROOM.message).format(value=warp.awaited_columns, expected=columns)
                holders = tuple(dict.fromkeys(self._sites[site] for _, _, site in held))
                pc = min(_lanes_by_pc(warp))
                return Notice(NO_ROOM.outcome, self._sites[pc], what, holders, ends_run=True)
        return None

    def _wait(self, warp: Warp, pc: int, lanes: int) -> tuple[int, str]:
        """Returns where those lanes of a warp wait, and for what."""
        draft, warps = self._drafts[pc], self._cluster.warps
        if warp.awaited_pc != NOWHERE and pc == warp.awaited_pc + 1:
            valid = warp.awaited_mbarrier != NO_MBARRIER
            name = f"the {self._mbarrier(warp.awaited_mbarrier)}" if valid else "no valid mbarrier"
            return warp.awaited_pc, f"waiting for {name}."
        if lanes != warp.live:
            return pc, f"lanes {lanes:#010x} are waiting for other lanes of their warp."
        if draft.code is barriers.named:
            barrier = self._cluster.barriers[warp.issuer.cta * NAMED_BARRIERS + warp.barrier]
            arrived = WARP_SIZE * barrier.arrived.bit_count()
            return (
                pc,
                f"barrier {warp.barrier} has {arrived} of its {warp.barrier_threads} threads.",
            )
        if draft.code is barriers.cluster_wait:
            late = sum(1 for other in warps if other.live & ~other.at_cluster_barrier)
            return pc, f"{late} of the cluster's {len(warps)} warps have not arrived."
        if isinstance(draft.operands, register_pool.SetRegisters):
            most = register_pool.most_registers(self._cluster, warp, draft.operands.at_entry)
            return pc, (
                f"waiting for {draft.operands.count} registers a thread. It started with "
                f"{draft.operands.at_entry}, and the other warps leave it at most {most}."
            )
        if draft.code in (tcgen05.alloc, tcgen05.dealloc):
            return pc, "waiting for a warp of the pair's other CTA, which must run it too."
        return pc, "waiting for the rest of the warpgroup."

    def _cta(self, rank: int) -> str:
        return cta_name(self._launch, self._index, rank)

    def _mbarrier(self, index: int) -> str:
        address = self._cluster.state.mbarriers[index].address
        return (
            f"mbarrier at shared byte {shared_offset(address):#x} of {self._cta(rank_of(address))}"
        )

    def _transfers(self, index: int) -> list[Transfer]:
        state, first = self._cluster.state, index * TRANSFERS_PER_MBARRIER
        return [state.transfers[first + n] for n in range(state.mbarriers[index].transfer_count)]

    def _describe_mbarrier(self, index: int) -> Iterator[str]:
        mbarrier, transfers = self._cluster.state.mbarriers[index], self._transfers(index)
        announced = sum(transfer.size for transfer in transfers if transfer.size > 0)
        outstanding, arrived = mbarrier.outstanding_bytes, mbarrier.expected - mbarrier.pending
        yield (
            f"The {self._mbarrier(index)} is in phase {mbarrier.phase}, with {arrived} of "
            f"{mbarrier.expected} arrivals; {announced} bytes expected, {announced - outstanding} "
            f"delivered, {outstanding} outstanding."
        )
        for transfer in transfers:
            verb, site = (
                "expected" if transfer.size > 0 else "delivered",
                self._sites[transfer.site],
            )
            yield f"  {abs(transfer.size)} bytes {verb} by {site} in {self._cta(transfer.cta)}."


def _lanes_by_pc(warp: Warp) -> dict[int, int]:
    """Returns the mask of a warp's live lanes at each pc, in rising order."""
    lanes: dict[int, int] = defaultdict(int)
    for lane, pc in enumerate(warp.pcs.tolist() if warp.diverged else [warp.pc] * WARP_SIZE):
        if warp.live >> lane & 1:
            lanes[pc] |= 1 << lane
    return dict(sorted(lanes.items()))


def _warp_names(numbers: list[int]) -> str:
    return f"{'Warps' if len(numbers) > 1 else 'Warp'} {', '.join(map(str, numbers))}"
