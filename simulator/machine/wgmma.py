"""wgmma.mma_async, and the fence, commit and wait that order it."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from tcsim.fragments.lookup import in_shared
from tcsim.isa.errors import InvalidOperand
from tcsim.isa.instructions import Instruction, Mma
from tcsim.isa.pasted import flag, integer
from tcsim.isa.smem_descriptor import SmemDescriptor
from tcsim.isa.targets import WARPGROUP_WARPS, Target
from tcsim.machine import clocks, operands, products
from tcsim.machine.conflicts import Touch, faults
from tcsim.machine.core import Call
from tcsim.machine.findings import Site
from tcsim.machine.regions import Region, region_of
from tcsim.machine.state import LINE_BYTES, MAX_PENDING_GROUPS, MMA, ORDERED, READ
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
    executed: int = -1  # which of the machine's operations was its last wgmma under `execute`
    # Accumulators that ordinary code has had since the last wgmma.fence.
    unfenced: dict[int, Array] = field(default_factory=dict)
    # The caller's register arrays that pending work reads: name, array, its value at the issue.
    in_use: list[tuple[Pending, str, Array, Array]] = field(default_factory=list)


def _queue(call: Call) -> _Queue:
    return call.core.kept(_Queue, call.first)


class _Setup:
    """What follows from a wgmma's descriptors and immediates. A is None if it is in registers."""

    def __init__(
        self, form: Mma, target: Target, a: Any, b: Any, selector: int, scale_a: int, scale_b: int,
        trans_a: int, trans_b: int,
    ) -> None:  # fmt: skip
        self.negated = {
            "a": _negates(form, scale_a, "scale_a"),
            "b": _negates(form, scale_b, "scale_b"),
        }
        self.regions = {"b": _region(form, "B", b, flag(trans_b, "trans_b"), target)}
        if a is not None:
            self.regions["a"] = _region(form, "A", a, flag(trans_a, "trans_a"), target)
        elif flag(trans_a, "trans_a"):
            raise InvalidOperand("trans_a = 1, but only an A in shared memory can be transposed.")
        self.product = products.product_for(form, target, (integer(selector, "selector"),))
        self._moves = [
            (name, x.table, x.format.bits, x.format.sign_mask * self.negated[name])
            for name, x in self.regions.items()
        ]
        self._lines = np.concatenate([region.lines for region in self.regions.values()])
        self._end = max(region.end for region in self.regions.values())

    def gather(self, call: Call) -> dict[str, Array]:
        memory = call.core.state.memory[None, call.cta * call.core.bytes_per_cta :]
        matrices = {}
        for name, table, bits, flip in self._moves:
            matrices[name] = operands.gather_bits(memory, table, bits, flip)
        return matrices

    def check(self, call: Call) -> None:
        """Both operands at once; and each by itself only to say what is wrong."""
        core, first = call.core, call.first
        origin = call.cta * core.bytes_per_cta // LINE_BYTES
        touch = Touch(self._lines, origin, False, READ, call.agent(MMA), 0, first, call.warps, 0)
        if self._end > core.shared_bytes or any(faults(core.state, touch, core.sites)):
            for name, region in self.regions.items():
                call.check(region, READ, MMA, name.upper())


_setup = lru_cache(maxsize=256, typed=True)(_Setup)


def mma_async(
    call: Call, form: Mma, *, a: Any, b: Any, c: Any = None, metadata: Any = None,
    selector: int = 0, scale_d: int = 1, scale_a: int = 1, scale_b: int = 1, trans_a: int = 0,
    trans_b: int = 0,
) -> Array | Pending:  # fmt: skip
    given = {}
    if not isinstance(a, int) and (isinstance(a, Pending) or as_array(a, "a").size > 1):
        given["a"] = a
    fixed = None if given else a, b, selector, scale_a, scale_b, trans_a, trans_b
    try:
        setup = _setup(form, call.core.target, *fixed)
    except TypeError:  # an array cannot be hashed
        setup = _Setup(form, call.core.target, *fixed)
    if c is not None:
        # Within a warpgroup, wgmmas of one shape may pass an accumulator on without waiting.
        chained = isinstance(c, Pending) and (c._call.core, c._call.first) == (
            call.core,
            call.first,
        )
        chained = chained and (c._form.n, c._form.k) == (form.n, form.k)
        given["c"] = c._registers if chained else c
    if form.sparse:
        given["metadata"] = metadata
    matrices = setup.gather(call)
    if not integer(scale_d, "scale_d"):
        matrices["c"] = ABSENT
    d = setup.product(given, matrices, setup.negated["a"])
    return _start(call, form, setup, {"a": a, "c": c, "metadata": metadata}, d)


def _start(
    call: Call, form: Mma, setup: _Setup, given: dict[str, Any], d: Array
) -> Array | Pending:
    """The result is computed at the issue; whatever could change it afterwards is a finding."""
    state, queue = call.core.state, _queue(call)
    if call.synchronised and queue.executed == call.core.operations - 1:
        # The operation before left nothing to order, and no later one can overtake a finished read.
        setup.check(call)
        queue.unfenced.clear()
        queue.executed += 1
        return d
    arrays = {name: x for name, x in given.items() if isinstance(x, np.ndarray) and x.size > 1}
    if call.synchronised:
        call.synchronise()
        clocks.proxy_fence(state, call.first, call.warps)
        register_fence(call, form)
    elif not queue.fenced or any(id(_owner(array)) in queue.unfenced for array in arrays.values()):
        call.report("missing-wgmma-fence", UNFENCED)
    setup.check(call)
    for region in setup.regions.values():
        call.record(region, READ, MMA)
    pending = Pending(call, form, d)
    state.now[call.agent(MMA)] += 1
    if call.synchronised:
        commit_group(call, form)
        wait_group(call, form, pending=0)
        call.synchronise()
        queue.executed = call.core.operations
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


def _region(form: Mma, operand: str, value: Any, mn_major: bool, target: Target) -> Region:
    if isinstance(value, np.ndarray):
        if value.size != 1:
            raise InvalidOperand(
                f"{operand.lower()} has shape {value.shape}, but must be one 64-bit descriptor."
            )
        value = value.reshape(())
    descriptor = SmemDescriptor.decode(value, target)
    return region_of(in_shared(form, operand, descriptor, mn_major), target)
