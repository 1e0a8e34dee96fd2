"""Where tcsim believes the elements of a product's raw arrays are.

This aims the inputs and explains a mismatch. It cannot hide a wrong layout: the GPU then multiplies
other elements than the simulator does.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tcsim.fragments.lookup import in_shared
from tcsim.fragments.table import Table
from tcsim.hardware.batch import Batch, Variant
from tcsim.hardware.generators import Matrices
from tcsim.isa.formats import Format
from tcsim.isa.instructions import Mma
from tcsim.isa.smem_descriptor import SmemDescriptor
from tcsim.isa.targets import Target
from tcsim.machine import operands
from tcsim.machine.products import Fragment, fragment
from tcsim.numerics.arrays import UNSIGNED, Array

_MATRICES = "a", "b", "c", "metadata", "block_scale_a", "block_scale_b"


class _Place(NamedTuple):
    cases: slice
    storage: Array  # [case, bytes]
    table: Table
    shape: tuple[int, ...]  # parts, rows, columns
    format: Format


def fragment_of(form: Mma, variant: Variant, name: str, target: Target) -> Fragment:
    if name == "metadata":
        return fragment(form, name, target, (variant["selector"],))
    if name.startswith("block_scale"):
        ids = variant[f"byte_id_{name[-1]}"], variant[f"thread_id_{name[-1]}"]
        return fragment(form, name, target, ids)
    return fragment(form, name.upper(), target)


def read_matrices(batch: Batch, target: Target) -> Matrices:
    """Bit patterns, [case, part, row, column]. Volta's quad pairs are four parts."""
    names = [name for name in _MATRICES if name in batch.inputs]
    return {name: np.concatenate(list(map(_read, _places(batch, name, target)))) for name in names}


def read_result(batch: Batch, result: Array, target: Target) -> Array:
    assert isinstance(batch.form, Mma)
    return _read(_in_registers(fragment(batch.form, "D", target), result))


def write_matrices(batch: Batch, matrices: Matrices, target: Target) -> None:
    """Under an irregular descriptor elements may share bytes. A zero then gives way."""
    for name, elements in matrices.items():
        items = np.ascontiguousarray(elements).reshape(len(batch), -1)
        for place in _places(batch, name, target):
            chosen, table = items[place.cases], place.table
            if batch.inputs[name].ndim == 1:
                order = np.argsort(chosen[0] != 0, kind="stable")
                chosen, table = chosen.take(order, axis=1), operands.flattened(table[order])
            operands.scatter(chosen.view(np.uint8), table, place.format, place.storage)


def _read(place: _Place) -> Array:
    elements = operands.gather(place.storage, place.table, place.format)
    return elements.view(UNSIGNED[place.format.itemsize]).reshape(-1, *place.shape)


def _places(batch: Batch, name: str, target: Target) -> Iterator[_Place]:
    form, given = batch.form, batch.inputs[name]
    assert isinstance(form, Mma)
    if given.ndim > 1:
        yield _in_registers(fragment_of(form, batch.variant, name, target), given)
        return
    mn_major = bool(batch.variant.get(f"trans_{name}"))
    for case, word in enumerate(given):
        layout = in_shared(form, name.upper(), SmemDescriptor.decode(word, target), mn_major)
        one, table = slice(case, case + 1), operands.flattened(layout.bit_numbers)
        yield _Place(one, batch.inputs["memory"][one], table, (1, *layout.shape), layout.format)


def _in_registers(part: Fragment, registers: Array) -> _Place:
    shape = part.parts, *part.shape
    return _Place(slice(None), operands.as_items(registers), part.table, shape, part.layout.format)
