"""What may still be using a CTA's shared memory when the CTA ends."""

from tcsim.isa.targets import MAX_WARPS
from tcsim.machine.core import Core
from tcsim.machine.state import (
    AGENTS_PER_CTA,
    BULK,
    COMPLETED,
    MASK_BITS,
    ORDERED,
    SITE_BITS,
    WARP,
)
from tcsim.ptx.engine.records import CTA_SLOTS, NAMED_BARRIERS, SLOTS_PER_CTA

_REMOTE = (
    "reaches the shared memory of the cluster's CTA {}, which may have exited by then. "
    "That CTA must wait for it, as in a last barrier.cluster."
)
_PENDING = (
    "may still be using shared memory when its CTA exits, and the next CTA takes it over. "
    "Wait for the copy first."
)


def report_unawaited(core: Core) -> None:
    """After every warp has exited, so that the order in which they did plays no part."""
    state = core.state
    owners = state.owners[: state.rows]
    exits = CTA_SLOTS + owners["cta"] * SLOTS_PER_CTA + NAMED_BARRIERS
    known = state.barrier_clocks[exits, COMPLETED, ORDERED, owners["agent"]]
    for row in (owners["latest"] > known).nonzero()[0].tolist():
        cta, _, agent, _ = owners[row].item()
        role = agent % AGENTS_PER_CTA // MAX_WARPS
        if role == WARP or role >= BULK:
            site = core.sites[int(state.marks[row].max()) >> MASK_BITS & (1 << SITE_BITS) - 1]
            if role == WARP:
                core.reporter.report("race", site, _REMOTE.format(cta))
            else:
                core.reporter.report("pending-at-exit", site, _PENDING)
