"""Compiles ahead of time what a first launch or product would wait for."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tcsim.isa.errors import held_warnings
from tcsim.isa.targets import Target, find_target
from tcsim.numerics.arrays import DTYPES
from tcsim.numerics.product import matmul
from tcsim.numerics.routines import every_routine, link
from tcsim.numerics.selection import FAMILIES, products
from tcsim.ptx.case import read_case
from tcsim.ptx.module import Module

_USUAL_INPUTS = "f16", "bf16", "tf32", "e4m3", "s8"
_EMPTY_KERNEL = ".version 8.0\n.target sm_80\n.address_size 64\n.entry empty() { ret; }"


def warm_up(
    targets: Sequence[str], cases: Sequence[Path], progress: Callable[[int, int], None]
) -> None:
    """Compiles the executor, the targets' usual products, and whatever the cases' kernels need."""
    steps: list[Callable[[], object]] = [
        partial(link, every_routine()),
        partial(Module(_EMPTY_KERNEL).launch, 1, 1, []),
        *(partial(_multiply, find_target(target)) for target in targets),
        *(partial(read_case(folder).run, on_finding="collect") for folder in cases),
    ]
    with held_warnings():  # they are about results, which nobody sees
        for done, step in enumerate(steps, 1):
            step()
            progress(done, len(steps))


def _multiply(chip: Target) -> None:
    """Runs one product of each usual type, in each family of instructions that has it."""
    for family in FAMILIES:
        inputs = {x.a for x in products(family, chip) if x.a is x.b and not (x.sparse or x.scale)}
        for format in inputs:
            if format.name in _USUAL_INPUTS:
                matrix = np.ones((64, 64), DTYPES[format])
                matmul(matrix, matrix, target=chip, instruction=family)
