"""The fences, waits, barriers and allocations that go with matrix instructions."""

from itertools import product

from tcsim.isa.instructions import Control
from tcsim.isa.tables.rows import dotted
from tcsim.isa.tables.tcgen05 import BLACKWELL
from tcsim.isa.targets import Target, only, since

_RELEASE = "release.cta", "release.cluster"
_ACQUIRE = tuple(words.replace("release", "acquire") for words in _RELEASE)


def _row(action: str, targets: frozenset[Target], text: str, *optional: tuple[str, ...]) -> Control:
    """Each `optional` is a choice of qualifiers that change nothing here."""
    choices = product(*(("", *words) for words in optional))
    aliases = tuple(dotted(text, *chosen) for chosen in choices if any(chosen))
    group = int(text.partition("cta_group::")[2][:1] or 0)
    return Control(text=text, targets=targets, aliases=aliases, action=action, cta_group=group)


def _tcgen05(group: str) -> tuple[Control, ...]:
    commit, cluster = f"tcgen05.commit.{group}.mbarrier::arrive::one", ("shared::cluster",)
    return (
        _row("alloc", BLACKWELL, f"tcgen05.alloc.{group}.sync.aligned.b32", ("shared::cta",)),
        _row("dealloc", BLACKWELL, f"tcgen05.dealloc.{group}.sync.aligned.b32"),
        _row("relinquish", BLACKWELL, f"tcgen05.relinquish_alloc_permit.{group}.sync.aligned"),
        _row("shift", only(100, 103, suffixes="a"), f"tcgen05.shift.{group}.down"),
        _row("commit", BLACKWELL, f"{commit}.b64", cluster),
        _row("commit_multicast", BLACKWELL, f"{commit}.multicast::cluster.b64", cluster),
    )


_ROWS = (
    _row("wgmma_fence", only(90), "wgmma.fence.sync.aligned"),
    _row("commit_group", only(90), "wgmma.commit_group.sync.aligned"),
    _row("wait_group", only(90), "wgmma.wait_group.sync.aligned"),
    _row("proxy_fence", since(90), "fence.proxy.async", ("shared::cta", "shared::cluster")),
    _row("barrier", since(70), "bar.sync", ("cta",)),
    _row("cluster_barrier", since(90), "barrier.cluster.wait", ("acquire",), ("aligned",)),
    _row("mbarrier_init", since(80), "mbarrier.init.b64", ("shared",)),
    _row("mbarrier_arrive", since(80), "mbarrier.arrive.b64", ("shared",), _RELEASE),
    _row("mbarrier_wait", since(90), "mbarrier.try_wait.parity.b64", ("shared",), _ACQUIRE),
    *_tcgen05("cta_group::1"),
    *_tcgen05("cta_group::2"),
    _row("wait_loads", BLACKWELL, "tcgen05.wait::ld.sync.aligned"),
    _row("wait_stores", BLACKWELL, "tcgen05.wait::st.sync.aligned"),
    _row("fence_before", BLACKWELL, "tcgen05.fence::before_thread_sync"),
    _row("fence_after", BLACKWELL, "tcgen05.fence::after_thread_sync"),
)


def forms(family: str) -> list[Control]:
    return [form for form in _ROWS if form.family == family]
