"""A kernel, ready for the engine. Nothing in it changes while it runs."""

from functools import cached_property

import numpy as np

from tcsim.isa.errors import NotModelled
from tcsim.isa.targets import Target
from tcsim.numerics.arrays import Array
from tcsim.numerics.records import Int32s, Records
from tcsim.numerics.routines import Routine, link
from tcsim.ptx.engine import bulk, interpreter, memory
from tcsim.ptx.engine.ops import ALL_LANES, ROW_BYTES, UNGUARDED, Op, OpKind, Outcome, Watch
from tcsim.ptx.lowering import dataflow, definedness, pooling
from tcsim.ptx.lowering.builder import as_rows
from tcsim.ptx.lowering.drafts import ORDER_OF_SUM, Draft
from tcsim.ptx.lowering.operand_table import operand_table
from tcsim.ptx.lowering.scopes import Anchor, Scope
from tcsim.ptx.lowering.variables import aligned, laid_out
from tcsim.ptx.lowering.walker import Walker
from tcsim.ptx.races import audit, cells
from tcsim.ptx.result import Inexact
from tcsim.ptx.scalar import Scalar
from tcsim.ptx.text.names import source_name
from tcsim.ptx.text.tree import Function, Unit

MAX_ROWS = 1 << 17  # so that the bits of a warp's registers can be numbered in 31 bits
_LEAST_DYNAMIC_ALIGNMENT = 16
_ALWAYS_NEEDED = cells.list_written, interpreter.advance, audit.advance
_REASONS = {
    Outcome.LANES_DISAGREED: (
        "lanes store different values at one address, and any of them may remain"
    ),
    Outcome.READ_AN_ABSENT_LANE: "a lane reads from one that takes no part, which gives any value",
    Outcome.SUMMED_FLOATS: ORDER_OF_SUM,
}


class Program:
    """A kernel's instructions, and the rows of its register file."""

    def __init__(self, unit: Unit, kernel: Function, target: Target, outermost: Scope) -> None:
        walker = Walker(unit, kernel, target, outermost)
        build = walker.build
        if len(build.names) > MAX_ROWS:
            raise NotModelled(
                f"{unit.name}, line {kernel.line}: the kernel has over {MAX_ROWS:,} registers "
                "and constants."
            )
        self.name = source_name(kernel.name)
        self.target, self.drafts, self.row_names = target, build.drafts, build.names
        self.sites = [draft.site for draft in self.drafts]
        self.local_bytes, self.declared_types = walker.local_bytes, build.declared_types
        # The rows that are filled before the kernel starts.
        self.special_rows = build.specials
        self.constant_rows = {row: value for value, row in build.constants.items()}
        self.shared_address_rows, self.dynamic_start = _lay_out_shared_memory(walker)
        filled = {*self.special_rows.values(), *self.constant_rows, *self.shared_address_rows}
        self.rows_to_clear = as_rows(
            sorted(dataflow.rows_read_before_written(self.drafts) - filled)
        )
        self._watched = dataflow.watched_rows(self.drafts, filled)
        self.watched_rows = as_rows(sorted(self._watched))
        self.may_need_grid_turn = any(draft.may_need_grid_turn for draft in self.drafts)
        self.cancels_clusters = any(draft.code is bulk.try_cancel for draft in self.drafts)
        self._label_atomics()
        self.observes_flags = any(map(_observes_a_flag, self.drafts))
        self.is_constant = np.zeros(len(self.row_names), np.uint8)
        self.is_constant[list(filled)] = 1
        declared = self.declared_types.keys() & set(self.rows_to_clear.tolist())
        undefined = definedness.rows_maybe_undefined(self.drafts, declared)
        self.undefined_rows = as_rows(sorted(undefined))
        self._suspect = definedness.rows_reached_from(self.drafts, undefined)

    def _label_atomics(self) -> None:
        read = {row for draft in self.drafts for row in draft.sources}
        for draft in self.drafts:
            if isinstance(draft.operands, memory.Atomic) and not read.isdisjoint(draft.results):
                draft.inexact = "what it returns depends on the order in which threads come"
                draft.operands.is_observed = True

    def inexact(self, outcomes: Array) -> list[Inexact]:
        """Returns the instructions that ran and whose bits a GPU need not match."""
        found = set()
        for pc in (outcomes & self._inexact_outcomes).nonzero()[0].tolist():
            draft, outcome = self.drafts[pc], int(outcomes[pc])
            reasons = [reason for bit, reason in _REASONS.items() if outcome & bit]
            found.add(Inexact(draft.site.line, draft.site.operation, (*reasons, draft.inexact)[0]))
        return sorted(found)

    @cached_property
    def _inexact_outcomes(self) -> Array:
        """The bits of Outcome that make each instruction inexact when it has them."""
        return np.array([-1 if draft.inexact else sum(_REASONS) for draft in self.drafts], np.int64)

    @cached_property
    def _row_offsets(self) -> Int32s:
        """The byte offsets of every instruction's results and sources, and of their holders."""
        rows = as_rows([row for draft in self.drafts for row in (*draft.results, *draft.sources)])
        holders, pooled = as_rows(range(len(self.row_names))), pooling.pooled_rows(self.drafts)
        holders[list(pooled)] = list(pooled.values())
        return np.stack([rows, holders[rows]]) * np.int32(ROW_BYTES)

    @cached_property
    def ops(self) -> Records[Op]:
        """The instructions as the engine holds them. The first use compiles what they need."""
        handlers = dict.fromkeys(x.code for x in self.drafts if isinstance(x.code, Routine))
        link([*handlers, *_ALWAYS_NEEDED])
        ops, row_offsets = Records(Op, len(self.drafts)), self._row_offsets
        columns: dict[str, list[int]] = {name: [0] * len(ops) for name in Op.fields}
        address = row_offsets.ctypes.data
        for pc, draft in enumerate(self.drafts):
            for name, value in (self._fields(draft) | {"rows": address}).items():
                columns[name][pc] = value
            address += row_offsets.itemsize * (len(draft.results) + len(draft.sources))
        for name, values in columns.items():
            ops.column(name)[:] = values
        ops.column("holders")[:] = ops.column("rows") + row_offsets[0].nbytes
        handled = {pc: draft.operands for pc, draft in enumerate(self.drafts) if draft.operands}
        self._operands, addresses = operand_table([*handled.values()])
        ops.column("operands")[[*handled]] = addresses
        return ops

    def _fields(self, draft: Draft) -> dict[str, int]:
        """Returns the fields of a draft's Op that are not zero."""
        fields = {
            "result_count": len(draft.results),
            "source_count": len(draft.sources),
            "guard": draft.guard.row if draft.guard else UNGUARDED,
            "aligned": draft.aligned,
            "company": draft.company,
            "flow": definedness.flow_of(draft),
        }
        if self._suspect:
            rows = *draft.results, *draft.sources, fields["guard"]
            fields["is_suspect"] = not self._suspect.isdisjoint(rows)
        if draft.guard and draft.guard.negated:
            fields["guard_inversion"] = ALL_LANES
        if not self._watched.isdisjoint(draft.results):
            fields["watch"] = Watch.MOVES if draft.moves else Watch.WRITES
        elif not self._watched.isdisjoint(draft.sources):
            fields["watch"] = Watch.READS
        if isinstance(draft.code, Anchor):
            return fields | {"kind": OpKind.BRANCH, "branch_target": draft.code.pc}
        if isinstance(draft.code, Scalar):
            return fields | {"kind": OpKind.SCALAR, "code": draft.code.kernel()}
        return fields | {"kind": OpKind.HANDLED, "code": draft.code.address}


def _observes_a_flag(draft: Draft) -> bool:
    op = draft.operands
    if isinstance(op, memory.Load):
        return bool(op.reach)
    return isinstance(op, memory.Atomic) and op.is_observed


def _lay_out_shared_memory(walker: Walker) -> tuple[dict[int, int], int]:
    """Returns the address in each row of a shared variable, and where dynamic memory starts.

    Variables that the kernel uses lie in the order of their declarations.
    """
    build, used = walker.build, {variable for variable, _ in walker.build.shared}
    declared = sorted(walker.shared_variables, key=lambda variable: variable.line)
    static = [variable for variable in declared if variable in used and not variable.external]
    offsets, end = laid_out(static, build.target.reserved_shared_bytes)
    alignments = [variable.alignment for variable in declared if variable.external]
    dynamic_start = aligned(end, max(_LEAST_DYNAMIC_ALIGNMENT, *alignments)) if alignments else end
    addresses = {
        row: offsets.get(variable, dynamic_start) + offset
        for (variable, offset), row in build.shared.items()
    }
    return addresses, dynamic_start
