"""Follows NaNs through one replay, by keeping a tag for each byte of every memory.

A traced cluster passes every instruction that handles data through Python. The others pass only
their writes to global memory, whose tags then name the cluster.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from tcsim.isa.errors import Error
from tcsim.machine.address_space import Space
from tcsim.numerics.arrays import Array
from tcsim.numerics.nans import are_nans, shown, values_of
from tcsim.ptx.debugging import products, transfers
from tcsim.ptx.debugging import tags as tagging
from tcsim.ptx.debugging.memory import NO_HOST, Areas
from tcsim.ptx.debugging.product_flow import ProductFlow
from tcsim.ptx.debugging.replay import After, Replays
from tcsim.ptx.debugging.scalar_flow import ScalarFlow
from tcsim.ptx.debugging.steps import LANE_BYTES, ClusterView, ObservedStep, lanes_in
from tcsim.ptx.debugging.tags import NAN_FORMATS, NO_NAN, Batch, Kind, Origin, Origins
from tcsim.ptx.debugging.transfers import Transfer
from tcsim.ptx.engine import bulk, matrices, memory, tcgen05, tensor_copies
from tcsim.ptx.engine import lanes as exchanges
from tcsim.ptx.lowering.drafts import Draft
from tcsim.ptx.lowering.program import Program
from tcsim.ptx.scalar import Scalar
from tcsim.ptx.scalar.types import TYPES

# The fields of operand records that name the registers whose data an instruction passes on.
_DATA_FIELDS = "values", "value", "sources", "replacements"
_SHOWN_UPDATES = 4
_FILL_ONLY_REGISTERS = memory.load, memory.strong_load, exchanges.shuffle, exchanges.poll
_SIGN = 0x80  # in the highest byte


def _may_write_global_memory(draft: Draft) -> bool:
    op = draft.operands
    if isinstance(op, memory.Store | memory.Atomic) or (
        isinstance(op, matrices.Move) and op.plan.stores
    ):
        return op.address.space in (Space.GENERIC, Space.GLOBAL)
    return isinstance(op, bulk.CopyOut | tensor_copies.TensorStore)


def _data_pcs(program: Program) -> frozenset[int]:
    """Returns the instructions through which data may reach memory. Most addresses are none."""
    pcs, fresh, writers = set(), list[int](), defaultdict[int, list[int]](list)
    for pc, draft in enumerate(program.drafts):
        if not (isinstance(draft.code, Scalar) and draft.code.results[0] == "pred"):
            for row in draft.results:
                writers[row].append(pc)
        if transfers.moves_data(draft) or draft.code in products.HANDLERS:
            fresh += draft.lends
            for name in _DATA_FIELDS:
                fresh += np.ravel(getattr(draft.operands, name, [])).tolist()
            if draft.code not in _FILL_ONLY_REGISTERS:
                pcs.add(pc)
    while fresh:
        for pc in writers.pop(fresh.pop(), ()):
            pcs.add(pc)
            if isinstance(program.drafts[pc].code, Scalar):
                fresh += program.drafts[pc].sources
    return frozenset(pcs)


class Trace:
    """The tags of global memory after a replay in which some clusters were traced."""

    def __init__(self, replays: Replays, traced: Collection[int]) -> None:
        self.program, self.traced = replays.launch.program, traced
        self.memory, self.origins = replays.memory.new_areas(), Origins()
        self.flows: dict[int, ScalarFlow] = {}
        self.data_pcs = _data_pcs(self.program)
        drafts = enumerate(self.program.drafts)
        self.writing_pcs = frozenset(pc for pc, x in drafts if _may_write_global_memory(x))
        self._buffers = replays.memory.buffers
        self._has_started = False
        replays.run(self._tracer_for)

    def _tracer_for(self, view: ClusterView) -> "_Tracer":
        if not self._has_started:  # only now does memory hold the inputs again
            self._has_started = True
            for buffer in self._buffers:
                tops = buffer.nan_tops()
                tags = tagging.tags_for(self.memory.read("content", tops), Kind.INPUT, 0)
                if len(tops):
                    self.memory.write("tags", tops, tagging.in_format(tags, buffer.format))
        return _Tracer(self, view)

    def of_inputs(self, pc: int, hosts: Array, content: Array) -> Array:
        """Returns new tags for bytes of global memory that the launch has not written."""
        marks = self.memory.read("tags", hosts)  # which only NaNs have, and with no number
        numbers = self.origins.add(Batch(pc, None, lambda at: Origin(host=hosts[at])), len(hosts))
        return np.where(marks, marks | numbers, tagging.tags_for(content, Kind.INPUT_BITS, numbers))


class _Tracer:
    """Observes one cluster for a trace."""

    def __init__(self, trace: Trace, view: ClusterView) -> None:
        self._trace, self._index, self._is_traced = trace, view.index, view.index in trace.traced
        self.pcs = trace.data_pcs if self._is_traced else trace.writing_pcs
        self._memory = Areas([*trace.memory.all, *view.areas])
        if self._is_traced:
            area, shape = view.register_area, (*view.registers.shape, LANE_BYTES)
            self._register_tags, rows = area.tags.reshape(shape), list(trace.program.constant_rows)
            constants = area.content.reshape(shape)[:, rows]
            self._register_tags[:, rows] = tagging.tags_for(constants, Kind.UNUSED_CONSTANT, 0)

    def before(self, step: ObservedStep) -> After | None:
        draft, trace = step.draft, self._trace
        if isinstance(draft.code, Scalar):
            if step.pc not in trace.flows:
                trace.flows[step.pc] = ScalarFlow(trace.program, step.pc, trace.origins)
            flow, tags = trace.flows[step.pc], self._register_tags[step.warp_index]
            return partial(flow.follow, step, step.registers[flow.rows], tags)
        try:
            if draft.code in products.HANDLERS:
                return self._before_product(step)
            if draft.results or transfers.combines(draft):
                return partial(self._finish, step, self._begin_transfers(step, step.active))
        except Error:  # which ends the run, as it did the first
            return None
        # Its registers stay as they are, and a copy that is held back is tried many times.
        return lambda done: self._finish(step, self._begin_transfers(step, done), done)

    def _before_product(self, step: ObservedStep) -> After | None:
        found = [x for x in products.products_of(step) if x.form.d.is_float]
        flows = [ProductFlow(step, product, self._memory) for product in found]

        def after(done: int) -> None:
            for flow in flows:
                flow.follow(self._trace.origins)
            if step.draft.code is tcgen05.multiply:
                plan = step.plan(step.op.operands, int(lanes_in(done)[0]))
                if plan.shifts_a:
                    self._begin(step, transfers.tensor_copy(step, plan.shift))()

        return after

    def _begin_transfers(self, step: ObservedStep, lanes: int) -> list[Callable[[], None]]:
        if not transfers.moves_data(step.draft):
            return []
        return [self._begin(step, x) for x in transfers.transfers_of(step, lanes_in(lanes))]

    def _finish(self, step: ObservedStep, writes: list[Callable[[], None]], done: int) -> None:
        if self._is_traced:
            for row in step.draft.results:
                self._register_tags[step.warp_index, row, lanes_in(done)] = 0
        for write in writes:
            write()

    def _begin(self, step: ObservedStep, transfer: Transfer) -> Callable[[], None]:
        """Reads the tags that a transfer needs, and returns what writes those of its targets."""
        if transfer.combining:
            return partial(
                self._combine,
                step,
                transfer,
                self._read(step, transfer.targets),
                self._read(step, transfer.sources),
            )
        return partial(self._copy, step, transfer, self._read(step, transfer.sources)[1])

    def _read(self, step: ObservedStep, hosts: Array) -> tuple[Array, Array]:
        """Returns the content and the tags of some bytes, as an instruction reads them."""
        content, everywhere = self._memory.read("content", hosts), self._trace.memory
        is_global = everywhere.contain(hosts)
        if not (self._is_traced or is_global.any()):
            return content, tagging.tags_for(content, Kind.ELSEWHERE, self._index)
        tags = tagging.believed(self._memory.read("tags", hosts), content)
        if is_global.any():
            is_input = is_global & (everywhere.read("writers", hosts) == 0)
            is_input &= tagging.could_top_a_nan(content)
            if is_input.any():
                tags[is_input] = self._trace.of_inputs(step.pc, hosts[is_input], content[is_input])
        return content, tagging.read_by(tags, step.pc)

    def _copy(self, step: ObservedStep, transfer: Transfer, tags: Array) -> None:
        if not tags.any() and (transfer.sources != NO_HOST).all():
            self._write(step, transfer.targets, tags)
            return
        content = self._memory.read("content", transfer.targets)
        filled = tagging.tags_for(content, Kind.CONSTANT, step.pc)
        # A redux or a load of tf32 may clear the sign of a NaN.
        has_arrived = (
            tagging.believed(tags, content) | tagging.believed(tags, content | _SIGN)
        ) != 0
        copied = np.where(has_arrived, tagging.passed_on(tags, content), 0)
        self._write(step, transfer.targets, np.where(transfer.sources == NO_HOST, filled, copied))

    def _write(self, step: ObservedStep, hosts: Array, tags: Array) -> None:
        (self._memory if self._is_traced else self._trace.memory).write("tags", hosts, tags)
        self._trace.memory.write("writers", hosts, step.pc + 1)

    def _combine(
        self,
        step: ObservedStep,
        transfer: Transfer,
        old: tuple[Array, Array],
        given: tuple[Array, Array],
    ) -> None:
        """Tags the results of an atomic or a reduction, in which lanes may share a target."""
        hosts, format = transfer.targets, TYPES[transfer.combining].floating
        content = self._memory.read("content", hosts)
        self._write(step, hosts, tagging.tags_for(content, Kind.BITS, step.pc))
        if format is None or format not in NAN_FORMATS:
            for before, tags in (old, given):
                kept = (before == content) & (tags != 0)
                self._write(step, hosts[kept], tags[kept])
            return
        size = format.itemsize
        new, before, added = (
            x.astype(np.uint8).view(f"<u{size}") for x in (content, old[0], given[0])
        )
        tops, old_tags, given_tags = (x[size - 1 :: size] for x in (hosts, old[1], given[1]))
        received = np.where(are_nans(added, format), given_tags, NO_NAN)
        received = np.where(are_nans(before, format), old_tags, received)
        # Of the lanes that share a target, the first that has a NaN stands for all.
        order = np.argsort(received == NO_NAN, kind="stable")
        order = order[are_nans(new, format)[order]]
        chosen, place = order[np.unique(tops[order], return_index=True)[1]], f"CTA {step.cta}"

        def describe(at: int) -> tuple[str, str]:
            updates = values_of(added[tops == tops[chosen[at]]], format)
            updates = updates[np.argsort(np.isfinite(updates), kind="stable")]
            listed = ", ".join(list(dict.fromkeys(map(shown, updates)))[:_SHOWN_UPDATES])
            held = shown(values_of(before[chosen[at : at + 1]], format)[0])
            return f"{held} in memory and {listed}", place

        bytes = content[size - 1 :: size][chosen]
        tags = self._trace.origins.of_results(step.pc, bytes, format, received[chosen], describe)
        self._write(step, tops[chosen], tags)
