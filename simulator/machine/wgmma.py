"""wgmma.mma_async, and the fence, commit and wait that order it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tcsim.fragments.lookup import in_shared
from tcsim.isa.errors import InvalidOperand
from tcsim.isa.instructions import Instruction, Mma
from tcsim.isa.pasted import flag, integer
from tcsim.isa.smem_descriptor import SmemDescriptor
from tcsim.isa.targets import WARPGROUP_WARPS
from tcsim.machine import clocks, operands, products
from tcsim.machine.core import Call
from tcsim.machine.findings import Site
from tcsim.machine.regions import Region
from tcsim.machine.state import MAX_PENDING_GROUPS, MMA, ORDERED, READ
from tcsim.numerics.arrays import Array, as_array
from tcsim.numerics.batches import ABSENT

UNFENCED = (
    "uses registers that other code has touched, with no wgmma.fence in between. "
    "ptxas would add one."
)


class Pending:
    """The accumulator of a wgmma that `issue` has started. It can be the next wgmma's `c`."""

    def __init__(self, call: Call, form: Mma, registers: Array) -> None:
        self._call, self._form, self._registers = call, form, registers
        self._site, self._stamp = call.site, int(call.core.state.now[call.agent(MMA)])

    @property
    def done(self) -> bool:
        """Whether a wait has covered it."""
        call = self._call
        return bool(call.core.state.clocks[ORDERED, call.first, call.agent(MMA)] >= self._stamp)

    def result(self) -> Array:
        """The registers. Reading them before the wait is a finding."""
        issuer = self._call
        if not self.done:
            Call(issuer.core, "result()", issuer.cta, issuer.warp, issuer.warps, False).report(
                "early-accumulator-read",
                f"reads the accumulator of the pending {self._site}. Commit it and wait for it "
                "first; ptxas would serialise the wgmmas instead.",
                self._site,
            )
        _queue(issuer).unfenced[id(_owner(self._registers))] = self._registers
        return self._registers

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.result(), dtype, copy=copy)


@dataclass
class _Queue:
    fenced: bool = False
    # Accumulators that ordinary code has had since the last wgmma.fence.
    unfenced: dict[int, Array] = field(default_factory=dict)
    # The caller's register arrays that pending work reads: name, array, its value at the issue.
    in_use: list[tuple[Pending, str, Array, Array]] = field(default_factory=list)


def _queue(call: Call) -> _Queue:
    return call.core.kept(_Queue, call.first)


def mma_async(
    call: Call, form: Mma, *, a: Any, b: Any, c: Any = None, metadata: Any = None,
    selector: int = 0, scale_d: int = 1, scale_a: int = 1, scale_b: int = 1, trans_a: int = 0,
    trans_b: int = 0,
) -> Array | Pending:  # fmt: skip
    target = call.core.target
    negated = {"a": _negates(form, scale_a, "scale_a"), "b": _negates(form, scale_b, "scale_b")}
    regions = {"b": _region(call, form, "B", b, flag(trans_b, "trans_b"))}
    given = {}
    if isinstance(a, Pending) or np.size(as_array(a, "a")) > 1:
        if flag(trans_a, "trans_a"):
            raise InvalidOperand("trans_a = 1, but only an A in shared memory can be transposed.")
        given["a"] = products.fragment(form, "A", target), a
    else:
        regions["a"] = _region(call, form, "A", a, flag(trans_a, "trans_a"))
    if c is not None:
        # Within a warpgroup, wgmmas of one shape may pass an accumulator on without waiting.
        chained = isinstance(c, Pending) and (c._call.core, c._call.first) == (
            call.core,
            call.first,
        )
        chained = chained and (c._form.n, c._form.k) == (form.n, form.k)
        given["c"] = products.fragment(form, "C", target), c._registers if chained else c
    if form.sparse:
        selectors = (integer(selector, "selector"),)
        given["metadata"] = products.fragment(form, "metadata", target, selectors), metadata
    registers = {name: part.checked(value, name) for name, (part, value) in given.items()}
    batch = operands.batch_of(**registers)

    matrices = {name: call.gather(region, negated[name]) for name, region in regions.items()}
    for name, (part, _) in given.items():
        matrices[name] = part.gather(registers[name], batch, negated.get(name, False))
    picks = ABSENT
    if form.sparse:
        picks = products.positions(form, matrices["metadata"], given["metadata"][0].layout)
    addend = matrices.get("c", ABSENT) if integer(scale_d, "scale_d") else ABSENT
    inputs = [matrices["a"], matrices["b"], addend, picks, ABSENT, ABSENT]
    d = products.into_registers(form, target, inputs, batch)
    return _start(call, form, regions, {"a": a, "c": c, "metadata": metadata}, d)


def _start(
    call: Call, form: Mma, regions: dict[str, Region], given: dict[str, Any], d: Array
) -> Array | Pending:
    """The result is computed at the issue; whatever could change it afterwards is a finding."""
    state, queue = call.core.state, _queue(call)
    arrays = {name: x for name, x in given.items() if isinstance(x, np.ndarray) and x.size > 1}
    if call.synchronised:
        call.synchronise()
        clocks.proxy_fence(state, call.first, call.warps)
        register_fence(call, form)
    elif not queue.fenced or any(id(_owner(array)) in queue.unfenced for array in arrays.values()):
        call.report("missing-wgmma-fence", UNFENCED)
    for name, region in regions.items():
        call.check(region, READ, MMA, name.upper())
    for region in regions.values():
        call.record(region, READ, MMA)
    pending = Pending(call, form, d)
    state.now[call.agent(MMA)] += 1
    if call.synchronised:
        commit_group(call, form)
        wait_group(call, form, pending=0)
        call.synchronise()
        return d
    queue.in_use += [(pending, name, array, array.copy()) for name, array in arrays.items()]
    return pending


def rewrite_registers(call: Call, old: Array | Pending, new: Array | Pending) -> None:
    """Ordinary code puts `new` into the registers that held `old`."""
    queue = _queue(call)
    users = (
        [old]
        if isinstance(old, Pending)
        else [x for x, _, used, _ in queue.in_use if _owner(used) is _owner(old)]
    )
    for work in [work for work in users if not work.done][-1:]:
        call.report(
            "pending-operand-rewritten",
            f"changes registers that the pending {work._site} uses. Wait for it first.",
            work._site,
        )
    if not isinstance(new, Pending):
        queue.unfenced[id(_owner(new))] = new


def _owner(array: Array) -> object:
    """A slice stands for the same registers as its whole array."""
    return array if array.base is None else array.base


def register_fence(call: Call, form: Instruction) -> None:
    queue = _queue(call)
    queue.fenced = True
    queue.unfenced.clear()


def commit_group(call: Call, form: Instruction) -> None:
    clocks.commit_group(call.core.state, call.agent(MMA), call.agent(MMA))


def wait_group(call: Call, form: Instruction, *, pending: int) -> None:
    if not 0 <= integer(pending, "pending") < MAX_PENDING_GROUPS:
        raise InvalidOperand(
            f"pending = {pending} groups: it must be 0 to {MAX_PENDING_GROUPS - 1}."
        )
    agent = call.agent(MMA)
    clocks.wait_group(call.core.state, agent, agent, int(pending), call.first, WARPGROUP_WARPS)
    queue = _queue(call)
    changed: list[tuple[str, Site, list[int]]] = []
    in_use, queue.in_use = queue.in_use, []
    for entry in in_use:
        work, name, array, original = entry
        if (array != original).any():
            changed.append((name, work._site, np.argwhere(array != original)[0].tolist()))
        elif not work.done:
            queue.in_use.append(entry)
    for name, site, index in changed:
        call.report(
            "pending-operand-rewritten",
            f"finds that {name}{index} was changed while {site} was pending. "
            "Wait for that wgmma before rewriting its registers.",
            site,
        )


def _negates(form: Mma, scale: int, name: str) -> bool:
    legal = (1, -1) if form.negatable else (1,)
    if integer(scale, name) not in legal:
        raise InvalidOperand(
            f"{name} = {scale}: for {form.a} it must be {' or '.join(map(str, legal))}."
        )
    return scale == -1


def _region(call: Call, form: Mma, operand: str, value: Any, mn_major: bool) -> Region:
    if isinstance(value, np.ndarray):
        if value.size != 1:
            raise InvalidOperand(
                f"{operand.lower()} has shape {value.shape}, but must be one 64-bit descriptor."
            )
        value = value.reshape(())
    descriptor = SmemDescriptor.decode(value, call.core.target)
    return call.region(in_shared(form, operand, descriptor, mn_major))
