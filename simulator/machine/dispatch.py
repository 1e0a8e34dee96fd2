"""Which function runs an instruction, and which operands it takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from inspect import Parameter, signature
from typing import Any

import numpy as np

from tcsim.isa.errors import InvalidOperand, suggestion
from tcsim.isa.instructions import (
    Control,
    Instruction,
    Mma,
    Tcgen05Mma,
    TmemCopy,
    TmemMove,
    WmmaAccess,
)  # fmt: skip
from tcsim.isa.pasted import integer
from tcsim.machine import (
    allocation,
    clocks,
    mbarriers,
    moves,
    products,
    tcgen05,
    tensor_moves,
    wgmma,
    wmma_access,
)  # fmt: skip
from tcsim.machine.core import Call
from tcsim.machine.state import AGENTS_PER_CTA, LOAD, STORE


@dataclass(frozen=True)
class Handler:
    run: Callable[..., Any]
    required: tuple[str, ...]
    optional: tuple[str, ...]
    idle: tuple[str, ...]  # operands of its siblings, which may be given as None or 0

    @cached_property
    def _takes(self) -> frozenset[str]:
        return frozenset(self.required + self.optional)

    def operands(
        self, form: Instruction, given: dict[str, Any], written: Mapping[str, int]
    ) -> dict[str, Any]:
        """What the caller gave, with the literals of a pasted instruction as defaults."""
        if not written and self._takes.issuperset(given):  # the usual case, with nothing to merge
            for name in self.required:
                if given.get(name) is None:
                    break
            else:
                return given
        for name, value in given.items():
            if name in self.required or name in self.optional:
                if name in written and _differs(name, value, written[name]):
                    raise InvalidOperand(
                        f"{name} = {value}, but the instruction's text says {written[name]}."
                    )
            elif name not in self.idle or not (value is None or _number(value) == 0):
                known = self.required + self.optional
                raise InvalidOperand(
                    f"{form} has no operand {name}.{suggestion(name, known)} "
                    f"It takes {', '.join(known) or 'none'}."
                )
        # An operand of its siblings that is given as 0 is left out.
        merged = {name: x for name, x in {**written, **given}.items() if name not in self.idle}
        if stray := [name for name in self.idle if written.get(name)]:
            raise InvalidOperand(f"The text gives {stray[0]}, and {form} has no such operand.")
        for name in self.required:
            if merged.get(name) is None:
                raise InvalidOperand(f"{form} needs the operand {name}.")
        return merged


def _number(value: Any) -> int | None:
    try:
        return integer(value, "")
    except InvalidOperand:
        return None


def _differs(name: str, value: Any, literal: Any) -> bool:
    if isinstance(literal, tuple):
        return not np.array_equal(value, literal)
    number = _number(value)
    if number is not None and name in ("scale_d", "enable_input_d"):
        return bool(number) != bool(literal)
    return bool(number != literal)


@lru_cache(maxsize=4096)
def handler_for(form: Instruction) -> Handler:
    form.require_defined()
    run = _function(form)
    keywords = [p for p in signature(run).parameters.values() if p.kind is Parameter.KEYWORD_ONLY]
    needed, allowed = _particulars(form)
    required = [p.name for p in keywords if p.default is Parameter.empty or needed.get(p.name)]
    idle = [p.name for p in keywords if not (needed | allowed).get(p.name, True)]
    optional = [p.name for p in keywords if p.name not in required + idle]
    return Handler(run, tuple(required), tuple(optional), tuple(idle))


def _particulars(form: Instruction) -> tuple[dict[str, bool], dict[str, bool]]:
    """Of the operands that only some forms have: whether this one needs each, or may take it."""
    if isinstance(form, TmemMove):
        return {"half_split_offset": form.shape == "16x32bx2"}, {}
    if not isinstance(form, Mma | Tcgen05Mma):
        return {}, {}
    scaled = form.scales_per_row > 0
    needed = {"metadata": form.sparse, "block_scale_a": scaled, "block_scale_b": scaled}
    if isinstance(form, Mma):
        return needed, {"selector": form.sparse, **dict.fromkeys(products.SCALE_IDS, scaled)}
    return needed, {
        "disable_output_lane": not (scaled or form.weight_stationary),
        "scale_input_d": form.kind in ("f16", "tf32") and not form.weight_stationary,
        "zero_column_mask": form.weight_stationary,
    }


def _function(form: Instruction) -> Callable[..., Any]:
    match form:
        case Mma():
            return wgmma.mma_async if form.family == "wgmma" else products.mma
        case WmmaAccess():
            return wmma_access.store if form.operand == "D" else wmma_access.load
        case Tcgen05Mma():
            return tcgen05.mma
        case TmemMove():
            return tensor_moves.store if form.stores else tensor_moves.load
        case TmemCopy():
            return tensor_moves.copy
    return _BY_NAME[form.action if isinstance(form, Control) else form.family]


def _for_its_warps(rule: Callable[..., None], *arguments: int) -> Callable[[Call, Control], None]:
    return lambda call, form: rule(call.core.state, *arguments, call.first, call.warps)


def _cluster_barrier(call: Call, form: Control) -> None:
    clocks.barrier(call.core.state, 0, call.core.ctas * AGENTS_PER_CTA)


# Without `warp`, every warp of the CTA runs these.
COLLECTIVE: dict[str, Callable[..., Any]] = {
    "barrier": _for_its_warps(clocks.barrier),
    "cluster_barrier": _cluster_barrier,
    "proxy_fence": _for_its_warps(clocks.proxy_fence),
    "fence_before": _for_its_warps(clocks.fence_before_sync),
    "fence_after": _for_its_warps(clocks.fence_after_sync),
    "wait_loads": _for_its_warps(clocks.wait_all, LOAD),
    "wait_stores": _for_its_warps(clocks.wait_all, STORE),
    "mbarrier_wait": mbarriers.try_wait,
}
_BY_NAME: dict[str, Callable[..., Any]] = {
    "ldmatrix": moves.ldmatrix,
    "stmatrix": moves.stmatrix,
    "movmatrix": moves.movmatrix,
    "wgmma_fence": wgmma.register_fence,
    "commit_group": wgmma.commit_group,
    "wait_group": wgmma.wait_group,
    "mbarrier_init": mbarriers.init,
    "mbarrier_arrive": mbarriers.arrive,
    "commit": mbarriers.commit,
    "commit_multicast": mbarriers.commit_multicast,
    "alloc": allocation.alloc,
    "dealloc": allocation.dealloc,
    "relinquish": allocation.relinquish,
    "shift": tensor_moves.shift,
    **COLLECTIVE,
}
