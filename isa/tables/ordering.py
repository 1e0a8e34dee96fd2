"""The fences, waits and barriers that order matrix instructions."""

from tcsim.isa.instructions import Ordering
from tcsim.isa.targets import only, since

_ROWS = (
    Ordering(text="wgmma.fence.sync.aligned", action="register_fence", targets=only(90)),
    Ordering(text="wgmma.commit_group.sync.aligned", action="commit", targets=only(90)),
    Ordering(text="wgmma.wait_group.sync.aligned", action="wait", targets=only(90)),
    Ordering(
        text="fence.proxy.async",
        aliases=("fence.proxy.async.shared::cta", "fence.proxy.async.shared::cluster"),
        action="proxy_fence",
        targets=since(90),
    ),
    Ordering(text="bar.sync", aliases=("bar.cta.sync",), action="barrier", targets=since(70)),
)


def forms(family: str) -> list[Ordering]:
    return [form for form in _ROWS if form.family == family]
