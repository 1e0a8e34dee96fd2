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
from tcsim.machine import operands, pipeline
from tcsim.machine.core import Call
from tcsim.numerics import batches
from tcsim.numerics.arrays import UNSIGNED, Array
from tcsim.numerics.model import Model, model_for
from tcsim.numerics.positions import from_nibbles, nibble_table

SCALE_IDS = "byte_id_a", "thread_id_a", "byte_id_b", "thread_id_b"

_BYTE = UNSIGNED[1]
_INDEX = {name: index for index, name in enumerate(pipeline.INPUTS)}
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
        threads, count, bits = layout.space.extents
        self.extents, self.dtype = (threads, count), UNSIGNED[bits // 8]  # of the registers
        below = layout.padding[0]
        self._padding = ~((1 << layout.format.bits) - 1 << below) & 0xFF * any(layout.padding)

    def checked(self, value: Any, name: str) -> Array:
        registers: Array = value
        if not (
            type(value) is np.ndarray and value.dtype is self.dtype and value.shape == self.extents
        ):
            registers = operands.registers(value, name, self.layout.space)
        if self._padding and (registers.ravel().view(np.uint8) & self._padding).any():
            _PADDING.warn_if_assumed(f"The effect of the padding bits that are set in {name}")
        return registers

    def gather(self, registers: Array, batch: tuple[int, ...], negate: bool = False) -> Array:
        """[item, bytes], for every item of the batch, or for one that all of them share."""
        storage = batches.as_bytes(registers, batch)
        return operands.gather(storage, self.table, self.layout.format, negate)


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
    d = np.empty(shape, model.dtype)
    if d.size:
        batches.run(model.plan, inputs, d, model.recipe.k, 0)
    model.warn_if_unverified(inputs, d)
    return d


class Product:
    """An instruction whose D is in registers, ready to run."""

    def __init__(self, form: Mma, target: Target, selectors: tuple[int, ...]) -> None:
        self._form, self._model = form, model_for(form, target)
        wanted: dict[str, tuple[str, tuple[int, ...]]] = {"a": ("A", ()), "c": ("C", ())}
        if form.family != "wgmma":
            wanted["b"] = "B", ()
        if form.sparse:
            wanted["metadata"] = "metadata", selectors[:1]
        if form.scale:
            wanted["block_scale_a"] = "block_scale_a", selectors[1:3]
            wanted["block_scale_b"] = "block_scale_b", selectors[3:]
        self._inputs = {name: fragment(form, x, target, ids) for name, (x, ids) in wanted.items()}
        self._output = fragment(form, "D", target)
        every = *map(self._inputs.get, pipeline.INPUTS), self._output
        self._tables = [
            operands.coarsened(x.table, x.layout.format.bits) if x else None for x in every
        ]
        self._places = pipeline.places_of(self._tables, self._output.parts)
        m, n = self._output.shape
        self._sizes = m, n, self._output.parts
        self._run = pipeline.runner()
        self._cost = self._output.parts * batches.tiling(m, n, form.stored_k)[1]

    def __call__(
        self, given: dict[str, Any], matrices: dict[str, Array], negate_a: bool = False
    ) -> Array:
        """D, from the caller's registers and from matrices, which take the place of their like."""
        registers, batched = {}, False
        for name, value in given.items():
            registers[name] = array = self._inputs[name].checked(value, name)
            batched |= array.ndim > 2
        batch = operands.batch_of(registers) if batched else ()
        inputs, in_registers = [batches.ABSENT] * len(_INDEX), 0
        for name, matrix in matrices.items():
            inputs[_INDEX[name]] = matrix
        for name, array in registers.items():
            if name in matrices:
                continue
            index = _INDEX[name]
            if name == "metadata":
                part = self._inputs[name]
                inputs[index] = positions(self._form, part.gather(array, batch), part.layout)
            elif self._model.looks_at_inputs or (negate_a and name == "a"):
                inputs[index] = self._inputs[name].gather(array, batch, negate_a)
            else:
                inputs[index] = batches.as_bytes(array, batch) if batched else _alone(array)
                in_registers |= 1 << index

        output = self._output
        d = np.zeros(batch + output.extents, output.dtype)
        if d.size:
            items, count = (operands.as_items(d), math.prod(batch)) if batched else (_alone(d), 1)
            arguments = self._places, in_registers, *inputs, items, *self._sizes
            batches.in_chunks(self._run, self._model.plan, arguments, count, self._cost)
        self._model.warn_if_unverified(inputs, d, output.shape)
        return d


def _alone(registers: Array) -> Array:
    """As bytes. Only the first item of a batch is asked for, so its rows need not be joined."""
    return np.ascontiguousarray(registers).view(_BYTE)


@lru_cache(maxsize=1024)
def product_for(form: Mma, target: Target, selectors: tuple[int, ...]) -> Product:
    """`selectors` are the metadata's, then the byte and thread ids of A's scales and of B's."""
    return Product(form, target, selectors)


def mma(
    call: Call, form: Mma, *, a: Any, b: Any, c: Any = None, metadata: Any = None,
    selector: int = 0, block_scale_a: Any = None, block_scale_b: Any = None, byte_id_a: int = 0,
    thread_id_a: int = 0, byte_id_b: int = 0, thread_id_b: int = 0,
) -> Array:  # fmt: skip
    """mma, mma.sp and wmma.mma."""
    given, selectors = {"a": a, "b": b}, [0]
    if c is not None:
        given["c"] = c
    if form.sparse:
        given["metadata"], selectors[0] = metadata, integer(selector, "selector")
    if form.scale:
        given |= {"block_scale_a": block_scale_a, "block_scale_b": block_scale_b}
        ids = byte_id_a, thread_id_a, byte_id_b, thread_id_b
        selectors += map(integer, ids, SCALE_IDS)
    return product_for(form, call.core.target, tuple(selectors))(given, {})
