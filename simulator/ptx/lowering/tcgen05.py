"""tcgen05. The machine's Python functions run all but the fences, waits and commits."""

from typing import Any

import numpy as np

from tcsim.fragments.spaces import COLUMNS
from tcsim.isa.errors import IllegalInstruction, NotModelled
from tcsim.isa.instructions import Control, Instruction, Tcgen05Mma, TmemCopy, TmemMove
from tcsim.machine.state import LOAD, STORE
from tcsim.ptx.engine import barriers, mbarriers
from tcsim.ptx.engine.operands import SHARED_OFFSET
from tcsim.ptx.engine.records import LOW_WORD, SHARED
from tcsim.ptx.host.step import Step
from tcsim.ptx.lowering.builder import Builder, between, exactly, literal
from tcsim.ptx.lowering.matrices import form_of
from tcsim.ptx.lowering.values import Operands
from tcsim.ptx.lowering.words import Words
from tcsim.ptx.text.tree import Address, Group, Operand

_ORDERING = {
    "wait_loads": (barriers.WAIT_ALL, LOAD),
    "wait_stores": (barriers.WAIT_ALL, STORE),
    "fence_before": (barriers.FENCE_BEFORE, 0),
    "fence_after": (barriers.FENCE_AFTER, 0),
}
_DESCRIPTORS = "a", "b", "descriptor"


def lower(build: Builder, words: Words, operands: Operands) -> None:
    match form := form_of(build, words):
        case Tcgen05Mma():
            _product(build, form, operands)
        case TmemMove():
            _move(build, form, operands)
        case TmemCopy():
            place, descriptor = exactly(2, operands)
            _each_lane(
                build, form, address=_place(build, place), descriptor=build.source(descriptor)
            )
        case Control():
            _control(build, form, operands)


def _place(build: Builder, operand: Operand) -> int:
    """The row of a 32-bit address."""
    base, offset, _ = build.address(operand, SHARED)
    return build.compute("add.u32", build.temporary(), base, offset)


def _each_lane(build: Builder, form: Instruction, mask: Any = (), **rows: int) -> None:
    """Every thread that runs it issues one."""

    def action(step: Step) -> None:
        for lane in step.lanes:
            given: dict[str, Any] = {}
            for name, row in rows.items():
                wide = name in (*_DESCRIPTORS, "zero_column_mask")
                given[name] = step.number(row, lane, 64 if wide else 32)
                if name in _DESCRIPTORS:
                    given[name] = step.descriptor(given[name])
            if any(words := [step.number(row, lane) for row in mask]):
                given["disable_output_lane"] = np.array(words, np.uint32)
            step.issue(form, **given)

    build.in_python(action, (), [*rows.values(), *mask])


def _product(build: Builder, form: Tcgen05Mma, operands: Operands) -> None:
    masks = [x for x in operands if isinstance(x, Group)]
    plain = [x for x in operands if not isinstance(x, Group)]
    in_tensor_memory = len(plain) > 1 and isinstance(plain[1], Address)
    names = ["d", "a_tmem" if in_tensor_memory else "a", "b", *["metadata"] * form.sparse, "idesc"]
    names += ["block_scale_a", "block_scale_b"] * bool(form.scales_per_row)
    names += ["enable_input_d", "zero_column_mask" if form.weight_stationary else "scale_input_d"]
    rows = {}
    for name, operand in zip(names, between(len(names) - 1, len(names), plain), strict=True):
        if name in ("d", "a_tmem", "metadata", "block_scale_a", "block_scale_b"):
            rows[name] = _place(build, operand)
        elif operand is not None:
            rows[name] = build.source(operand, "pred" if name == "enable_input_d" else "b64")
    if len(masks) > 1:
        raise IllegalInstruction("It takes one vector, the lanes to leave out.")
    _each_lane(build, form, build.sources(masks[0]) if masks else (), **rows)


def _move(build: Builder, form: TmemMove, operands: Operands) -> None:
    if form.reduces:
        raise NotModelled("tcsim has no model of .red. Load, and then reduce.")
    given = list(exactly(2 + (form.shape == "16x32bx2"), operands))
    registers = given.pop(-1 if form.stores else 0)
    rows = build.sources(registers, "b32") if form.stores else build.results(registers)
    place, _ = _place(build, given[0]), exactly(form.registers, rows, "register")
    split = literal(given[1], range(COLUMNS), "The offset") if given[1:] else None

    def store(step: Step) -> None:
        step.issue(form, address=step.number(place), d=step.read(rows, 32), half_split_offset=split)

    def load(step: Step) -> None:
        step.write(rows, step.issue(form, address=step.number(place), half_split_offset=split))
        step.lend(rows, LOAD)

    if form.stores:
        build.in_python(store, (), rows, aligned=True)
    else:
        build.in_python(load, rows, aligned=True).lends = rows


def _control(build: Builder, form: Control, operands: Operands) -> None:
    if form.action in _ORDERING:
        mode, role = _ORDERING[form.action]
        exactly(0, operands)
        build.emit(barriers.order, mode=mode, size=role)
    elif form.action.startswith("commit"):
        place, *mask = exactly(1 + (form.action == "commit_multicast"), operands)
        sources = [build.source(x) for x in (1, 0, *mask)]
        mode = mbarriers.COMMITS | mbarriers.MULTICASTS * bool(mask)
        build.emit(mbarriers.update, (), sources, [build.address(place, SHARED)], mode=mode)
    elif form.action == "shift":
        _each_lane(build, form, address=_place(build, exactly(1, operands)[0]))
    elif form.action == "relinquish":
        exactly(0, operands)
        build.in_python(lambda step: step.issue(form))
    else:
        _allocation(build, form, *exactly(2, operands))


def _allocation(build: Builder, form: Control, where: Operand, count: Operand) -> None:
    allocates, columns = form.action == "alloc", build.source(count)
    place = _place(build, where) if allocates else build.source(where)

    def action(step: Step) -> bool:
        if not allocates and form.cta_group == 2 and not step.meets_peer():
            return True
        address = step.number(place) & (SHARED_OFFSET if allocates else LOW_WORD)
        step.issue(form, address=address, columns=step.number(columns))
        return False

    build.in_python(action, aligned=True)
