"""A matrix product on operands that are gathered from wherever they lie."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from tcsim.fragments.lookup import in_registers
from tcsim.fragments.table import Layout, Table
from tcsim.isa.errors import InvalidOperand, either
from tcsim.isa.evidence import Evidence
from tcsim.isa.instructions import Mma
from tcsim.isa.pasted import integer
from tcsim.isa.targets import Target
from tcsim.machine import operands
from tcsim.machine.core import Call
from tcsim.numerics import batches
from tcsim.numerics.arrays import DTYPES, Array
from tcsim.numerics.model import Model, model_for
from tcsim.numerics.positions import from_nibbles, nibble_table

_QUAD_PAIRS = 4
_PADDING = Evidence(
    "assumed", "PTX wants them zero (e2m1 belongs in bits 2 to 5), and tcsim ignores them"
)


class Fragment:
    """A register operand as the tensor core reads it: [part, row, column].

    Volta's quad pairs each compute a part from their own registers. Later chips have one part, and
    read an element's first copy.
    """

    def __init__(self, layout: Layout, quad_pairs: bool) -> None:
        self.layout = layout
        parts = _by_quad_pair(layout) if quad_pairs else layout.bit_numbers[:1]
        self.parts, self.shape, self.table = len(parts), parts.shape[1:], operands.flattened(parts)
        below = layout.padding[0]
        self._padding = ~((1 << layout.format.bits) - 1 << below) & 0xFF * any(layout.padding)

    def checked(self, value: Any, name: str) -> Array:
        registers = operands.registers(value, name, self.layout.space)
        if self._padding and (registers.view(np.uint8) & self._padding).any():
            _PADDING.warn_if_assumed(f"The effect of the padding bits that are set in {name}")
        return registers

    def gather(self, registers: Array, batch: tuple[int, ...], negate: bool = False) -> Array:
        """[matrix, bytes], for every item of the batch, or for one that all of them share."""
        if registers.shape[:-2] != batch and (registers.ndim > 2 or self.parts > 1):
            registers = np.ascontiguousarray(
                np.broadcast_to(registers, batch + registers.shape[-2:])
            )
        format = self.layout.format
        matrices = operands.gather(operands.as_items(registers), self.table, format, negate)
        return matrices.reshape(-1, matrices.shape[1] // self.parts)


def _by_quad_pair(layout: Layout) -> Table:
    _, count, bits = layout.space.extents
    pair = layout.bit_numbers // (count * bits) // 4 % _QUAD_PAIRS
    parts = []
    for index in range(_QUAD_PAIRS):
        own = np.where(pair == index, layout.bit_numbers, -1).max(axis=0)
        parts.append(own[np.ix_((own >= 0).any(axis=1), (own >= 0).any(axis=0))])
    return np.stack(parts)


@lru_cache(maxsize=1024)
def fragment(form: Mma, operand: str, target: Target, selectors: tuple[int, ...] = ()) -> Fragment:
    layout = in_registers(form, operand, target, selectors)
    return Fragment(layout, form.quad_pairs or target.sm == 70)


def positions(form: Mma, nibbles: Array, layout: Layout) -> Array:
    """From [matrix, nibbles], the dense K index of each stored element, as [matrix, bytes]."""
    groups = nibbles.reshape(len(nibbles), *layout.shape)
    undefined = (nibble_table(form.group_size, form.nibbles)[:, 0] < 0)[groups]
    if undefined.any():
        item, row, group = np.argwhere(undefined)[0].tolist()
        raise InvalidOperand(
            f"metadata: the nibble of row {row}, group {group}, at {layout.locate(row, group)[0]}, "
            f"is {groups[item, row, group]:#06b}. For {form} it must be "
            f"{either(f'{nibble:#06b}' for nibble in form.nibbles)}."
        )
    return batches.as_bytes(from_nibbles(groups, form), (len(groups),))


def multiply(model: Model, inputs: list[Array], shape: tuple[int, ...]) -> Array:
    """D, of that shape, from the gathered A, B, C, positions and both scales."""
    d = np.empty(shape, DTYPES[model.recipe.d])
    if d.size:
        batches.run(model.plan, inputs, d, model.recipe.k, 0)
    model.warn_if_unverified(inputs, d)
    return d


def into_registers(form: Mma, target: Target, inputs: list[Array], batch: tuple[int, ...]) -> Array:
    output = fragment(form, "D", target)
    count = math.prod(batch)
    d = multiply(model_for(form, target), inputs, (count, output.parts, *output.shape))
    result = operands.new_registers(batch, output.layout.space)
    if count:
        matrices = d.reshape(count, -1).view(np.uint8)
        operands.scatter(matrices, output.table, form.d, operands.as_items(result))
    return result


def mma(
    call: Call, form: Mma, *, a: Any, b: Any, c: Any = None, metadata: Any = None,
    selector: int = 0, block_scale_a: Any = None, block_scale_b: Any = None, byte_id_a: int = 0,
    thread_id_a: int = 0, byte_id_b: int = 0, thread_id_b: int = 0,
) -> Array:  # fmt: skip
    """mma, mma.sp and wmma.mma."""
    target = call.core.target
    given = {"a": (fragment(form, "A", target), a), "b": (fragment(form, "B", target), b)}
    if c is not None:
        given["c"] = fragment(form, "C", target), c
    if form.sparse:
        selectors = (integer(selector, "selector"),)
        given["metadata"] = fragment(form, "metadata", target, selectors), metadata
    if form.scale:
        for side, value, byte_id, thread_id in (
            ("a", block_scale_a, byte_id_a, thread_id_a),
            ("b", block_scale_b, byte_id_b, thread_id_b),
        ):
            ids = integer(byte_id, f"byte_id_{side}"), integer(thread_id, f"thread_id_{side}")
            given[f"block_scale_{side}"] = fragment(form, f"block_scale_{side}", target, ids), value
    registers = {name: part.checked(value, name) for name, (part, value) in given.items()}
    batch = operands.batch_of(**registers)
    matrices = {name: part.gather(registers[name], batch) for name, (part, _) in given.items()}
    if form.sparse:
        matrices["metadata"] = positions(form, matrices["metadata"], given["metadata"][0].layout)
    order = "a", "b", "c", "metadata", "block_scale_a", "block_scale_b"
    return into_registers(
        form, target, [matrices.get(name, batches.ABSENT) for name in order], batch
    )
