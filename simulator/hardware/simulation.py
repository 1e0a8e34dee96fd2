"""What tcsim says a batch gives. It goes through `Machine.execute`, as users do."""

import warnings
from typing import Any

import numpy as np

from tcsim.hardware.batch import A_IN_SHARED, Batch, is_store, uses_shared
from tcsim.isa.errors import UnverifiedWarning
from tcsim.isa.targets import Target
from tcsim.machine.machine import Machine
from tcsim.numerics.arrays import Array


def simulate(batch: Batch, target: Target) -> Array:
    machine = Machine(target)
    immediates: dict[str, Any] = {k: v for k, v in batch.variant.items() if k != A_IN_SHARED}
    with warnings.catch_warnings(action="ignore", category=UnverifiedWarning):
        if "memory" not in batch.inputs:
            return np.asarray(machine.execute(batch.form, **{**immediates, **batch.inputs}))
        return np.stack([_one(machine, batch, case, immediates) for case in range(len(batch))])


def _one(machine: Machine, batch: Batch, case: int, immediates: dict[str, Any]) -> Array:
    operands = {name: values[case] for name, values in batch.inputs.items()} | immediates
    if uses_shared(batch.form):
        memory = machine.smem[: batch.image_bytes]
        memory[:] = operands.pop("memory")
    else:
        memory = operands["memory"] = operands["memory"].copy()
    registers = machine.execute(batch.form, **operands)
    return np.array(memory if is_store(batch.form) else registers)
