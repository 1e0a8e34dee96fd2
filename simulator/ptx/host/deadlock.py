"""Says what each warp of a cluster is waiting for."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.findings import Site
from tcsim.machine.state import PHASE
from tcsim.ptx.engine import barriers
from tcsim.ptx.engine.operands import SHARED_OFFSET
from tcsim.ptx.engine.records import LOW_WORD, RANK_SHIFT
from tcsim.ptx.host.cluster import Cluster


def report(cluster: Cluster) -> None:
    """At the expect_tx whose bytes do not add up, if there is one; else at the first wait."""
    sites, warps = cluster.program.sites, cluster.run.warps
    waiting: dict[tuple[int, int, str], list[int]] = defaultdict(list)
    for warp in warps[warps["live"] != 0]:
        for pc, what in _waits(cluster, warp):
            waiting[int(warp["cta"]), pc, what].append(int(warp["number"]))
    lines = [
        f"{_warps(numbers)} of {cluster.cta_name(cta)}, in {sites[pc]}: {what}"
        for (cta, pc, what), numbers in waiting.items()
    ]
    awaited = warps["awaited"][(warps["live"] != 0) & (warps["awaited_at"] != 0)].tolist()
    involved: list[Site] = []
    for slot in filter(None, dict.fromkeys(awaited)):
        lines += _mbarrier(cluster, slot)
        _, pending, _, outstanding = cluster.core.state.mbarriers[slot].tolist()
        entries = sorted(_ledger(cluster, slot), key=lambda entry: entry[2] < 0)
        involved += [sites[pc] for pc, _, _ in entries if outstanding and not pending]
    first, *related = dict.fromkeys([*involved, *(sites[pc] for _, pc, _ in waiting)])
    what = "\n  ".join(("leads to a deadlock: no warp can go on.", *lines))
    cluster.core.reporter.report("deadlock", first, what, *related, fatal=True)


def _warps(numbers: list[int]) -> str:
    return f"Warp{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def _waits(cluster: Cluster, warp: Any) -> Iterator[tuple[int, str]]:
    live, polling = int(warp["live"]), int(warp["awaited_at"]) - 1
    lanes: dict[int, int] = defaultdict(int)
    for lane, pc in enumerate(warp["pcs"].tolist()):
        if live >> lane & 1:
            lanes[pc] |= 1 << lane
    for pc, mask in sorted(lanes.items()):
        draft = cluster.program.drafts[pc]
        if polling >= 0 and pc == polling + 1:
            slot = int(warp["awaited"])
            yield polling, f"waiting for {_name(cluster, slot) if slot else 'no valid mbarrier'}."
        elif mask != live:
            yield pc, f"lanes {mask:#010x} are waiting for other lanes of their warp."
        elif draft.code is barriers.named:
            number = int(warp["barrier"]) - 1
            arrived = (
                WARP_SIZE * int(cluster.run.barriers[warp["cta"], number]["warps"]).bit_count()
            )
            row = cluster.registers[warp["index"], draft.sources[1]]
            threads = int(row[(live & -live).bit_length() - 1]) & LOW_WORD
            if threads == barriers.EVERY_THREAD:
                threads = WARP_SIZE * cluster.launch.geometry.warps
            yield pc, f"barrier {number} has {arrived} of its {threads} threads."
        elif draft.code is barriers.cluster_wait:
            warps = cluster.run.warps
            late = (warps["live"] & ~warps["cluster_arrived"] != 0).sum()
            yield pc, f"{late} of the cluster's {len(warps)} warps have not arrived."
        else:
            yield (
                pc,
                f"waiting for {'the rest of the warpgroup' if warp['meeting'] else 'the pair'}.",
            )


def _name(cluster: Cluster, slot: int) -> str:
    address = int(cluster.run.mbarriers[slot]["address"])
    owner = cluster.cta_name((address & LOW_WORD) >> RANK_SHIFT)
    return f"the mbarrier at shared byte {address & SHARED_OFFSET:#x} of {owner}"


def _ledger(cluster: Cluster, slot: int) -> list[list[int]]:
    notes = cluster.run.mbarriers[slot]
    current = notes["phase"] == cluster.core.state.mbarriers[slot, PHASE]
    return notes["ledger"][: notes["entries"] * current].tolist()  # type: ignore[no-any-return]


def _mbarrier(cluster: Cluster, slot: int) -> Iterator[str]:
    expected, pending, phase, outstanding = cluster.core.state.mbarriers[slot].tolist()
    entries = _ledger(cluster, slot)
    announced = sum(size for _, _, size in entries if size > 0)
    yield (
        f"T{_name(cluster, slot)[1:]} is in phase {phase}, with {expected - pending} of {expected} "
        f"arrivals; {announced} bytes expected, {announced - outstanding} delivered, "
        f"{outstanding} outstanding."
    )
    for pc, cta, size in entries:
        verb = "expected" if size > 0 else "delivered"
        site = cluster.program.sites[pc]
        yield f"  {abs(size)} bytes {verb} by {site} in {cluster.cta_name(cta)}."
