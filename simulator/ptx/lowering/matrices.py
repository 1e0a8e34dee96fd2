"""mma, wmma, wgmma and the moves of matrices.

The frequent forms get the machine's layout tables, recast for the register file. The others go to
the machine's own Python functions.
"""

import itertools
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tcsim.fragments import moves, wmma
from tcsim.fragments.lookup import in_registers
from tcsim.fragments.table import Layout, Table
from tcsim.isa.errors import IllegalInstruction
from tcsim.isa.formats import F64
from tcsim.isa.instructions import Control, Instruction, MatrixMove, Mma, WmmaAccess
from tcsim.isa.parser import parse
from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.state import MMA
from tcsim.numerics.model import model_for
from tcsim.ptx.engine import barriers, matrix
from tcsim.ptx.engine.records import GENERIC, OWN_SHARED, ROW_BYTES
from tcsim.ptx.host.step import Step
from tcsim.ptx.lowering import copies
from tcsim.ptx.lowering.builder import Builder, between, exactly, literal
from tcsim.ptx.lowering.values import Operands
from tcsim.ptx.lowering.words import SPACES, Words
from tcsim.ptx.text.tree import Group, Operand

_KINDS = itertools.count()


class Held(NamedTuple):
    """A matrix in registers."""

    layout: Layout
    rows: Sequence[int]

    def places(self, rows_per_warp: int, copies: bool = False, flip: int = 0) -> matrix.Places:
        warp, register, rest = _split(self.layout, copies)
        row = np.array(self.rows, np.int32)[register] + warp * rows_per_warp
        return _places(row * (8 * ROW_BYTES) + rest, self.layout, flip)


class Issue(NamedTuple):
    """What a product's descriptors and metadata mean."""

    form: Mma
    transposed: tuple[bool, bool]
    metadata: Layout | None


@lru_cache(maxsize=256)
def _split(layout: Layout, copies: bool) -> tuple[Table, Table, Table]:
    numbers = layout.bit_numbers[: None if copies else 1].ravel()
    thread, register, bit = (
        x.astype(np.int32) for x in np.unravel_index(numbers, layout.space.extents)
    )
    return thread // WARP_SIZE, register, thread % WARP_SIZE * 64 + bit


def _places(table: Any, layout: Layout, flip: int = 0) -> matrix.Places:
    return matrix.Places(
        table=np.ascontiguousarray(table, np.int32).ravel(), elements=layout.bit_numbers[0].size,
        bits=layout.format.bits, flip=flip,
    )  # fmt: skip


def form_of(build: Builder, words: Words) -> Instruction:
    form = parse(".".join((words.first, *words.left)), build.target)
    words.left.clear()
    form.require_defined()
    return form


def _held(
    build: Builder, form: Instruction, name: str, operand: Operand, *selectors: int,
    written: bool = False,
) -> Held:  # fmt: skip
    layout = in_registers(form, name, build.target, selectors)
    _, count, bits = layout.space.extents
    rows = build.results(operand) if written else build.sources(operand, f"b{bits}")
    return Held(layout, exactly(count, rows, "register"))


def lower(build: Builder, words: Words, operands: Operands) -> None:
    space = SPACES.get(next((word for word in words.left if word in SPACES), ""), GENERIC)
    match form := form_of(build, words):
        case Control(action="wgmma_fence"):
            build.emit(barriers.order, mode=barriers.REGISTER_FENCE)
        case Control():
            copies.group(build, form.action, MMA, operands)
        case Mma():
            (_warpgroup if form.family == "wgmma" else _warp)(build, form, operands)
        case MatrixMove(family="movmatrix"):
            target, origin = exactly(2, operands)
            d = _held(build, form, "D", target, written=True)
            _by_machine(build, form, d, {"a": _held(build, form, "A", origin)}, {})
        case MatrixMove() | WmmaAccess():
            _move(build, form, space, operands)


def _by_machine(
    build: Builder, form: Instruction, d: Held, given: dict[str, Held], numbers: dict[str, int]
) -> None:
    def action(step: Step) -> None:
        operands: dict[str, Any] = {name: step.number(row) for name, row in numbers.items()}
        for name, held in given.items():
            operands[name] = step.read(held.rows, held.layout.space.extents[-1])
        step.write(d.rows, step.issue(form, **operands))

    sources = [row for held in given.values() for row in held.rows]
    build.in_python(action, d.rows, sources, aligned=True)


def _metadata(build: Builder, form: Mma, operands: Operands) -> Held:
    return _held(build, form, "metadata", operands[0], literal(operands[1], form.selectors, "f"))


def _warp(build: Builder, form: Mma, operands: Operands) -> None:
    exactly(4 + 2 * form.sparse + 4 * bool(form.scale), operands)
    d, numbers = _held(build, form, "D", operands[0], written=True), {}
    given = {
        name: _held(build, form, name.upper(), x)
        for name, x in zip("abc", operands[1:4], strict=True)
    }
    if form.sparse:
        given["metadata"] = _metadata(build, form, operands[4:])
        numbers["selector"] = build.source(operands[5])
    for side, first in (("a", -4), ("b", -2)) if form.scale else ():
        name = f"block_scale_{side}"
        given[name] = _held(build, form, name, operands[first], 0, 0)
        ids = exactly(2, build.sources(operands[first + 1]), "selector")
        numbers[f"byte_id_{side}"], numbers[f"thread_id_{side}"] = ids
    checks_values = form.kind or (form.d is F64 and build.target.sm != 90)
    if form.quad_pairs or build.target.sm == 70 or checks_values:
        _by_machine(build, form, d, given, numbers)
        return
    sources = [row for held in given.values() for row in held.rows]
    _product(build, Issue(form, (False, False), None), {**given, "d": d}, d.rows, sources, (0, 0))


def _warpgroup(build: Builder, form: Mma, operands: Operands) -> None:
    in_registers = len(operands) > 1 and isinstance(operands[1], Group)
    transposes = (2 - in_registers) * form.transposable
    d, a, b, *rest = exactly(4 + 2 * form.sparse + 2 * form.negatable + transposes, operands)
    given = {"d": _held(build, form, "D", d, written=True)}
    given["c"] = _held(build, form, "C", d)
    if in_registers:
        given["a"] = _held(build, form, "A", a)
    if form.sparse:
        given["metadata"], rest = _metadata(build, form, rest), rest[2:]
    scales = [literal(x, (1, -1), "A scale") for x in rest[1:3]] or [1, 1]
    *_, trans_a, trans_b = 0, 0, *(literal(x, (0, 1), "A transpose") for x in rest[3:])
    inputs = [row for name in ("a", "metadata") if name in given for row in given[name].rows]
    sources = [
        build.source(rest[0], "pred"),
        build.source(0 if in_registers else a),
        build.source(b),
    ]
    flips = form.a.sign_mask * (scales[0] < 0), form.b.sign_mask * (scales[1] < 0)
    issue = Issue(form, (bool(trans_a), bool(trans_b)), None)
    _product(build, issue, given, (), [*sources, *inputs], flips, inputs)
    build.drafts[-1].lends = [*inputs, *given["d"].rows]


@cache
def _tile_kind(form: Mma, transposed: tuple[bool, bool]) -> int:
    return next(_KINDS)


def _product(
    build: Builder, issue: Issue, given: dict[str, Held], results: Sequence[int],
    sources: Sequence[int], flips: tuple[int, int], inputs: Sequence[int] = (),
) -> None:  # fmt: skip
    form, model = issue.form, model_for(issue.form, build.target)

    def product(rows_per_warp: int) -> matrix.Product:
        flip = dict(zip("ab", flips, strict=True))
        places = {
            name: given[name].places(rows_per_warp, flip=flip.get(name, 0))
            if name in given
            else matrix.Places(flip=flip.get(name, 0))
            for name in ("a", "b", "c", "d", "metadata")
        }
        return matrix.Product(
            plan=model.plan, m=form.m, n=form.n, k=form.stored_k, inputs=np.array(inputs, np.int32),
            outputs=np.array(given["d"].rows, np.int32),
            tile_kind=_tile_kind(form, issue.transposed), **places,
        )  # fmt: skip

    draft = build.emit(matrix.multiply, results, sources, aligned=True, target=product)
    draft.form = issue._replace(metadata=given["metadata"].layout if form.sparse else None)
    build.cautions[model.subject] = model.evidence


def _move(build: Builder, form: MatrixMove | WmmaAccess, space: int, operands: Operands) -> None:
    strided = isinstance(form, WmmaAccess)
    name = form.operand if isinstance(form, WmmaAccess) else "D"
    stores = form.family == "stmatrix" or (strided and name == "D")
    first, second, stride = between(2, 3, operands if strided else exactly(2, operands))
    place, registers = (first, second) if stores else (second, first)
    held, strides = _held(build, form, name, registers, written=not stores), []
    layout, bits = held.layout, held.layout.format.bits
    if isinstance(form, WmmaAccess):
        table, line_bytes = (
            wmma.in_memory(form, form.default_stride),
            form.default_stride * bits // 8,
        )
        lines, table = table.size // form.default_stride, table * bits
        strides = [build.source(form.default_stride if stride is None else stride)]
    else:
        if space not in (GENERIC, OWN_SHARED):
            raise IllegalInstruction("It works on the CTA's own shared memory.")
        lines, line_bytes = layout.shape[0], moves.ROW_BYTES
        table = 8 * line_bytes * np.arange(lines)[:, None] + bits * np.arange(layout.shape[1])

    def move(rows_per_warp: int) -> matrix.Move:
        return matrix.Move(
            memory=_places(table, layout), registers=held.places(rows_per_warp, copies=True),
            lines=lines, line_bytes=line_bytes, strided=strided, padded=any(layout.padding),
        )  # fmt: skip

    results, sources = ((), [*held.rows, *strides]) if stores else (held.rows, strides)
    addresses = [build.address(place, space)]
    build.emit(matrix.move, results, sources, addresses, aligned=True, target=move).form = form
    build.cautions[f"The layout of {form}"] = layout.evidence
