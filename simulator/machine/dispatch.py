"""Which function runs an instruction, and which operands it takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from inspect import Parameter, signature
from typing import Any

from tcsim.isa.errors import InvalidOperand, NotModelled, suggestion
from tcsim.isa.instructions import Instruction, MatrixMove, Mma, Ordering, WmmaAccess
from tcsim.machine import hazards, moves, products, wgmma, wmma_access
from tcsim.machine.core import Call

_SCALE_IDS = "byte_id_a", "thread_id_a", "byte_id_b", "thread_id_b"


@dataclass(frozen=True)
class Handler:
    run: Callable[..., Any]
    required: tuple[str, ...]
    optional: tuple[str, ...]
    idle: tuple[str, ...]  # operands of its siblings, which may be given as None or 0

    def operands(
        self, form: Instruction, given: dict[str, Any], written: Mapping[str, int]
    ) -> dict[str, Any]:
        """What the caller gave, with the literals of a pasted instruction as defaults."""
        for name, value in given.items():
            if name in self.required or name in self.optional:
                if name in written and _differs(name, value, written[name]):
                    raise InvalidOperand(
                        f"{name} = {value}, but the instruction's text says {written[name]}."
                    )
            elif name not in self.idle or not (value is None or (_is_scalar(value) and value == 0)):
                known = self.required + self.optional
                raise InvalidOperand(
                    f"{form} has no operand {name}.{suggestion(name, known)} "
                    f"It takes {', '.join(known) or 'none'}."
                )
        merged = {**written, **given} if written else given
        for name in self.required:
            if merged.get(name) is None:
                raise InvalidOperand(f"{form} needs the operand {name}.")
        return merged


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int) or getattr(value, "shape", None) == ()


def _differs(name: str, value: Any, literal: int) -> bool:
    if not _is_scalar(value):
        return True
    return bool(value) != bool(literal) if name == "scale_d" else bool(value != literal)


@lru_cache(maxsize=4096)
def handler_for(form: Instruction) -> Handler:
    form.require_defined()
    run = _function(form)
    keywords = [p for p in signature(run).parameters.values() if p.kind is Parameter.KEYWORD_ONLY]
    required = [p.name for p in keywords if p.default is Parameter.empty]
    idle: list[str] = []
    if isinstance(form, Mma):
        scales = ["block_scale_a", "block_scale_b"]
        required += ["metadata"] * form.sparse + scales * bool(form.scale)
        idle += ["metadata", "selector"] * (not form.sparse)
        idle += [*scales, *_SCALE_IDS] * (not form.scale and form.family != "wgmma")
    optional = [p.name for p in keywords if p.name not in required + idle]
    return Handler(run, tuple(required), tuple(optional), tuple(idle))


def _function(form: Instruction) -> Callable[..., Any]:
    match form:
        case Mma():
            return wgmma.mma_async if form.family == "wgmma" else products.mma
        case MatrixMove():
            return _MOVES[form.family]
        case WmmaAccess():
            return wmma_access.store if form.operand == "D" else wmma_access.load
        case Ordering():
            return _wait if form.action == "wait" else _order
    raise NotModelled(f"{form}: tcsim has its arithmetic, in matmul, but cannot execute it.")


_MOVES: dict[str, Callable[..., Any]] = {
    "ldmatrix": moves.ldmatrix,
    "stmatrix": moves.stmatrix,
    "movmatrix": moves.movmatrix,
}


def _wait(call: Call, form: Ordering, *, pending: int) -> None:
    wgmma.wait_group(call, pending)


def _order(call: Call, form: Ordering) -> None:
    match form.action:
        case "register_fence":
            wgmma.register_fence(call)
        case "commit":
            wgmma.commit_group(call)
        case "proxy_fence":
            hazards.proxy_fence(call.core.state, call.first, call.warps)
        case "barrier":
            hazards.barrier(call.core.state, call.first, call.warps)
