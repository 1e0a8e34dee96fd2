"""What the hazard rules find, in words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tcsim.isa.errors import NotModelled
from tcsim.isa.targets import MAX_WARPS
from tcsim.machine import hazards
from tcsim.machine.findings import Site
from tcsim.machine.state import (
    AGENTS_PER_CTA,
    ATOMIC,
    DELIVERY,
    LINE_BYTES,
    MAX_ROWS,
    POLL,
    RAW_COPY,
    READ,
    REWRITE,
    SWIZZLE_BITS,
    SWIZZLES,
    WRITE,
    State,
)

_VERBS = dict.fromkeys((READ, POLL), ("reads", "read")) | {ATOMIC: ("updates", "updated")}
_VERBS |= dict.fromkeys((WRITE, REWRITE), ("writes", "wrote"))


class Touch(NamedTuple):
    """The arguments of `hazards.find_conflict`, and the swizzle that a read expects."""

    lines: hazards.Footprint
    origin: int
    in_tensor: bool
    access: int
    agent: int
    follows: int
    first: int
    warps: int
    swizzle: int


def verb_of(access: int, subject: str = "") -> str:
    return _VERBS[access][0] + f" {subject} at" * bool(subject)


def too_many_agents() -> NotModelled:
    return NotModelled(f"Over {MAX_ROWS:,} pairs of a warp and a CTA's memory meet in one cluster.")


def faults(
    state: State, touch: Touch, sites: Sequence[Site]
) -> Iterator[tuple[str, int, str, tuple[Site, ...]]]:
    """For each: the rule, the byte, what is wrong with it, and the other sites."""
    missing, earlier, other, site, byte, last = hazards.find_conflict(state, *touch[:-1])
    if missing != hazards.NOTHING:
        rule, what = _diagnosis(missing, earlier, other, touch.first, sites[site], last - byte + 1)
        yield rule, byte, what, (sites[site],)
    if touch.access not in (READ, POLL):
        return
    if (byte := hazards.first_unwritten(state, touch.lines, touch.origin)) >= 0:
        what = "which nothing has written. A GPU gives whatever was left there."
        yield "unwritten-read", byte, what, ()
    if touch.swizzle <= RAW_COPY:
        return
    if (index := hazards.other_swizzle(state, touch.lines, touch.origin, touch.swizzle)) >= 0:
        line = int(touch.lines[index, 0])
        site, theirs = divmod(int(state.delivered[touch.origin + line]), 1 << SWIZZLE_BITS)
        what = (
            f"with swizzle {SWIZZLES[touch.swizzle]}, but {sites[site]} wrote it with swizzle "
            f"{SWIZZLES[theirs]}. The two must agree."
        )
        yield "swizzle-mismatch", line * LINE_BYTES, what, (sites[site],)


def _diagnosis(
    missing: int, earlier: int, other: int, first: int, site: Site, span: int
) -> tuple[str, str]:
    (does, did), (cta, agent) = _VERBS[earlier], divmod(other, AGENTS_PER_CTA)
    match missing:
        case hazards.THREAD_FENCE:
            return "missing-tcgen05-fence", (
                f"which {site} {did}. The barrier or wait between them needs "
                "tcgen05.fence::before_thread_sync (or a commit) before it, and "
                "tcgen05.fence::after_thread_sync after it."
            )
        case hazards.ASYNC_FENCE:
            return "missing-proxy-fence-after-cp-async", (
                f"which {site} wrote with no fence.proxy.async since. PTX asks for one, "
                "though production compilers leave it out."
            )
        case hazards.PIPELINE:
            return "unordered-tcgen05", (
                f"which the pending {site} {does}. PTX does not keep this pair in issue order."
            )
        case hazards.PROXY_FENCE:
            return "missing-proxy-fence", (
                f"which {site} wrote with no proxy fence since; such bytes span {span:,} bytes "
                "from there. The writers need fence.proxy.async, and then a barrier."
            )
        case hazards.WAIT:
            rule = "pending-operand-rewritten" if earlier == READ else "race"
            on = "its mbarrier" if agent >= DELIVERY * MAX_WARPS else "it"
            return rule, f"which the pending {site} still {does}. Wait for {on} first."
    warp = f"warp {agent % MAX_WARPS}" + f" of CTA {cta}" * (cta != first // AGENTS_PER_CTA)
    return "race", f"which {warp} {did} in {site}, with no barrier in between."
