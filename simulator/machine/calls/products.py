"""Calls of mma and wmma.mma, on arrays of registers with any batch axes."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from tcsim.isa.instructions import Mma
from tcsim.isa.pasted import integer
from tcsim.isa.targets import Target
from tcsim.machine import operands
from tcsim.machine.calls.session import Call
from tcsim.machine.faults import FaultLog, Issuer, Operand, is_stopped, new_log
from tcsim.machine.fragments import IN_ARRAYS, Fragment
from tcsim.machine.instructions import mma
from tcsim.numerics import batches, threads
from tcsim.numerics.arrays import Array
from tcsim.numerics.jit import compiled
from tcsim.numerics.kernels.inline import entry_point, matrix_at
from tcsim.numerics.kernels.workspace import workspace_address
from tcsim.numerics.model import model_for
from tcsim.numerics.records import Bytes

SCALE_IDS = "byte_id_a", "thread_id_a", "byte_id_b", "thread_id_b"
_INPUTS = (
    Operand.A,
    Operand.B,
    Operand.C,
    Operand.METADATA,
    Operand.BLOCK_SCALE_A,
    Operand.BLOCK_SCALE_B,
)
_BYTE = np.dtype(np.uint8)


def checked_registers(value: Any, operand: Operand, fragment: Fragment) -> Array:
    """Returns a caller's registers for an operand, as a contiguous array."""
    is_plain = type(value) is np.ndarray and value.dtype is fragment.dtype
    if is_plain and value.shape == fragment.extents:
        return np.ascontiguousarray(value)
    return operands.registers(value, operand.name.lower(), fragment.layout.space)


def batch_of(registers: dict[Operand, Array]) -> tuple[int, ...]:
    return operands.batch_of({operand.name.lower(): x for operand, x in registers.items()})


def multiply(
    call: Call,
    form: Mma,
    *,
    a: Any,
    b: Any,
    c: Any = None,
    metadata: Any = None,
    selector: int = 0,
    block_scale_a: Any = None,
    block_scale_b: Any = None,
    byte_id_a: int = 0,
    thread_id_a: int = 0,
    byte_id_b: int = 0,
    thread_id_b: int = 0,
) -> Array:
    selectors: tuple[int, ...] = (integer(selector, "selector") if form.sparse else 0,)
    if form.scale:
        ids = byte_id_a, thread_id_a, byte_id_b, thread_id_b
        selectors += tuple(map(integer, ids, SCALE_IDS))
    product = _product(form, call.session.target, selectors)
    return product.run(call, (a, b, c, metadata, block_scale_a, block_scale_b))


class _Product:
    """One form on one target, with all that a call would otherwise work out again."""

    def __init__(self, form: Mma, target: Target, selectors: tuple[int, ...]) -> None:
        self._plan = mma.prepare(form, target, selectors, IN_ARRAYS)
        self._model = model_for(form, target)
        self._fragments = mma.fragments_of(form, target, selectors)
        self._inputs = [
            (index, operand, self._fragments[operand])
            for index, operand in enumerate(_INPUTS)
            if operand in self._fragments
        ]
        self._result = result = self._fragments[Operand.D]
        self._cost = result.parts * batches.tiling(*result.shape, form.stored_k)[1]
        self._run_items = _compiled_items()

    def run(self, call: Call, given: tuple[Any, ...]) -> Array:
        """Returns D's registers. `given` has those of each of `_INPUTS`, or None."""
        registers, items, batched = {}, [batches.ABSENT] * len(_INPUTS), False
        for index, operand, fragment in self._inputs:
            if given[index] is not None:
                registers[operand] = array = checked_registers(given[index], operand, fragment)
                items[index] = array.view(_BYTE)  # only item 0 is read, so rows need no joining
                batched |= array.ndim > 2
        if batched:
            d = self._run_batch(call, registers)
        else:
            d = np.zeros(self._result.extents, self._result.dtype)
            issuer = call.session.nameless_issuer()
            addresses = call.session.kept(mma.new_addresses)
            self._run_items(issuer, self._plan, addresses, *items, d.view(_BYTE), 0, 1)
            if issuer.log.count:
                call.deliver(issuer.log)
        if self._model.looks_at_inputs:
            self._warn_unless_order_free(registers, d)
        return d

    def _run_batch(self, call: Call, registers: dict[Operand, Array]) -> Array:
        batch = batch_of(registers)
        d = np.zeros(batch + self._result.extents, self._result.dtype)
        if not d.size:
            return d
        items = [batches.as_bytes(registers.get(operand), batch) for operand in _INPUTS]
        logs: dict[int, FaultLog] = {}

        def run_chunk(first: int, last: int) -> None:
            log = new_log(call.session.issuer.log.stopping)
            issuer, addresses = Issuer(log=log, workspace=workspace_address()), mma.new_addresses()
            results = operands.as_items(d)
            self._run_items(issuer, self._plan, addresses, *items, results, first, last)
            if log.count:
                logs[first] = log

        chunk = max(1, batches.PRODUCTS_PER_CHUNK // self._cost)
        threads.run_chunks(run_chunk, math.prod(batch), chunk, lengthy=False)
        for first in sorted(logs):
            call.deliver(logs[first])
        return d

    def _warn_unless_order_free(self, registers: dict[Operand, Array], d: Array) -> None:
        matrices = [batches.ABSENT] * len(_INPUTS)
        for operand, array in registers.items():
            fragment, storage = self._fragments[operand], batches.as_bytes(array, d.shape[:-2])
            gathered = operands.gather(storage, fragment.table, fragment.layout.format)
            matrices[_INPUTS.index(operand)] = gathered
        self._model.warn_if_unverified(matrices, d, self._result.shape)


_product = lru_cache(maxsize=1024)(_Product)


@compiled
def _run_items(
    issuer: Issuer,
    plan: mma.Plan,
    registers: mma.RegisterAddresses,
    a: Bytes,
    b: Bytes,
    c: Bytes,
    metadata: Bytes,
    scale_a: Bytes,
    scale_b: Bytes,
    d: Bytes,
    first: int,
    last: int,
) -> None:
    """Runs the items of a batch from `first` up to `last`. Each array is [item, bytes]."""
    addresses = registers.addresses
    for item in range(first, last):
        addresses[Operand.A], addresses[Operand.B] = matrix_at(a, item), matrix_at(b, item)
        addresses[Operand.C], addresses[Operand.D] = matrix_at(c, item), matrix_at(d, item)
        addresses[Operand.METADATA] = matrix_at(metadata, item)
        addresses[Operand.BLOCK_SCALE_A] = matrix_at(scale_a, item)
        addresses[Operand.BLOCK_SCALE_B] = matrix_at(scale_b, item)
        mma.run(issuer, plan, registers)
        if is_stopped(issuer):
            return


@cache
def _compiled_items() -> Callable[..., None]:
    records = Issuer, mma.Plan, mma.RegisterAddresses
    return entry_point(_run_items, *records, *[batches.ABSENT] * (len(_INPUTS) + 1), 0, 0)
