"""mbarriers, and the tcgen05.commit that arrives on them."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from tcsim.isa.errors import InvalidOperand
from tcsim.isa.formats import U8
from tcsim.isa.instructions import Control
from tcsim.isa.pasted import flag, integer
from tcsim.isa.targets import Target
from tcsim.machine import clocks
from tcsim.machine.core import Call
from tcsim.machine.regions import Region
from tcsim.machine.state import MAX_MBARRIERS, READ

_BYTES = 8
CONTENT = np.frombuffer(b"mbarrier", np.uint8)[None]  # its real bits are opaque
MAX_COUNT = (1 << 20) - 1


@dataclass
class _Directory:
    slots: dict[tuple[int, int], int] = field(default_factory=dict)  # by CTA and address
    failed_wait: tuple[int, int, int] | None = None  # when, on which slot, by which warp


def init(call: Call, form: Control, *, address: int, count: int) -> None:
    slots, size = call.core.kept(_Directory).slots, call.core.target.shared_bytes
    address = integer(address, "address")
    if address % _BYTES or not 0 <= address < size:
        raise InvalidOperand(f"address = {address} bytes: it must be a multiple of 8 below {size}.")
    if not 1 <= integer(count, "count") <= MAX_COUNT:
        raise InvalidOperand(f"count = {count} arrivals: it must be from 1 to {MAX_COUNT:,}.")
    if (call.cta, address) not in slots and len(slots) == MAX_MBARRIERS:
        raise InvalidOperand(f"One machine holds {MAX_MBARRIERS} mbarriers.")
    call.store(_word(address, call.core.target), CONTENT)
    slot = slots.setdefault((call.cta, address), len(slots))
    call.core.state.mbarriers[slot] = count, count, 0, 0
    call.core.state.barrier_clocks[slot] = 0


def arrive(call: Call, form: Control, *, address: int) -> None:
    """One arrival, as from the warp's elected thread."""
    _arrive(call, _slot(call, call.cta, address), commits=False)


def commit(call: Call, form: Control, *, address: int) -> None:
    _arrive(call, _slot(call, call.cta, address), commits=True)


def commit_multicast(call: Call, form: Control, *, address: int, cta_mask: int) -> None:
    if not 0 <= integer(cta_mask, "cta_mask") < 1 << call.core.ctas:
        raise InvalidOperand(
            f"cta_mask = {cta_mask:#b}, and this machine has ctas={call.core.ctas}."
        )
    slots = [_slot(call, cta, address) for cta in range(call.core.ctas) if cta_mask >> cta & 1]
    for slot in slots:
        _arrive(call, slot, commits=True)


def _arrive(call: Call, slot: int, commits: bool) -> None:
    clocks.announce(call.core.state, slot, call.first, commits)
    clocks.count_down(call.core.state, slot, 1, 0)


def try_wait(call: Call, form: Control, *, address: int, parity: int) -> bool:
    core, slot, wanted = call.core, _slot(call, call.cta, address), int(flag(parity, "parity"))
    if clocks.try_wait(core.state, slot, wanted, call.first, call.warps):
        return True
    # Nothing else runs meanwhile, so a second try straight after the first is an endless loop.
    directory = core.kept(_Directory)
    again = directory.failed_wait == (core.operations - 1, slot, call.first)
    directory.failed_wait = core.operations, slot, call.first
    if again or call.synchronised:
        expected, pending, phase, _ = core.state.mbarriers[slot].tolist()
        call.report(
            "deadlock",
            f"waits for phase {phase} of the mbarrier at shared byte {address:#x}, which has "
            f"{expected - pending} of its {expected} arrivals, and no other is on its way.",
        )
    return False


def _slot(call: Call, cta: int, address: int) -> int:
    slot = call.core.kept(_Directory).slots.get((cta, integer(address, "address")))
    if slot is None:
        raise InvalidOperand(
            f"address = {address:#x}: CTA {cta} has no mbarrier there. Run mbarrier.init first."
        )
    word, there = _word(int(address), call.core.target), replace(call, cta=cta)
    if not np.array_equal(there.gather(word), CONTENT):
        call.report(
            "race", f"uses the mbarrier at shared byte {address:#x}, which has been overwritten."
        )
    elif cta == call.cta:
        call.synchronise()
        call.check(word, READ)  # against its initialisation
    return slot


@lru_cache(maxsize=MAX_MBARRIERS)
def _word(address: int, target: Target) -> Region:
    return Region(8 * (address + np.arange(_BYTES)), U8, target)
