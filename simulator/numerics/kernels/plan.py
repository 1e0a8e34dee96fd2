"""Compiles the kernels that a recipe needs, and lists them in a record that the driver reads."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from inspect import signature
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from tcsim.isa.formats import BF16
from tcsim.isa.instructions import Signs
from tcsim.numerics import machine_code
from tcsim.numerics.arithmetic import (
    ComplementSum,
    DoubleChain,
    IntegerSum,
    Recipe,
    SingleChain,
    TreeSum,
    WidenedFp8,
)
from tcsim.numerics.kernels import coding, floors, steps
from tcsim.numerics.kernels.coding import Reading
from tcsim.numerics.kernels.vectors import CACHE_LINE_BYTES, I64, Value, has_fma, working_lanes
from tcsim.numerics.kernels.workspace import SLAB
from tcsim.numerics.machine_code import MachineCode

KERNEL_ARGUMENTS = 8
NARROW_COLUMNS = 8  # the N of mma.sync
TOWARD_ZERO, NEAREST_EVEN = 0, 1
_LLVM_ROUNDING = {"toward_zero": TOWARD_ZERO, "nearest_even": NEAREST_EVEN, "up": 2, "down": 3}

_DECODERS = "decode_a", "decode_b", "decode_scale_a", "decode_scale_b"
_KERNELS = *_DECODERS, "pick", "load", "advance", "store"
_SIZES = ("input_bytes", "c_bytes", "d_bytes", "accumulator_bytes")
_OTHERS = "k", "slab", "spread", "scales", "rounding", "lanes", "row_group", "abandoned"
PLAN = np.dtype([(name, np.int64) for name in (*_KERNELS, *_SIZES, *_OTHERS)])
Plan = NDArray[np.void]  # one PLAN record


@cache
def kernel_address(emit: Callable[..., Value | None], *constants: Any) -> int:
    """Compiles what `emit` writes for these leading arguments, and returns its address.

    Its remaining parameters become the kernel's arguments, which are 64-bit integers.
    """
    name = f"{emit.__module__}.{emit.__name__}{constants}"

    def compiled(symbol: str) -> MachineCode:
        module, used = machine_code.new_module(), len(signature(emit).parameters) - len(constants)
        words = [I64] * max(used, KERNEL_ARGUMENTS)
        function = ir.Function(module, ir.FunctionType(I64, words), symbol)
        function.attributes.alignstack = CACHE_LINE_BYTES  # or a spilt vector may straddle lines
        builder = ir.IRBuilder(function.append_basic_block())
        result = emit(*constants, *(Value(builder, x) for x in function.args[:used]))
        builder.ret(I64(0) if result is None else result.ir)
        return machine_code.to_cache(symbol, machine_code.compile_module(symbol, module))

    symbol = f"kernel.{emit.__name__}.{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return machine_code.load(symbol, lambda x: machine_code.from_cache(x) or compiled(x))


def _reading(recipe: Recipe) -> Reading:
    match recipe.arithmetic:
        case WidenedFp8():
            return Reading.AS_F16
        case TreeSum():
            return Reading.FLUSHED_TO_PLUS
        case ComplementSum() if recipe.a is BF16:
            return Reading.FLUSHED
    return Reading.PLAIN


@cache
def plan_for(recipe: Recipe, is_narrow: bool = False) -> Plan:
    """Returns the recipe's kernels. With `is_narrow`, they take NARROW_COLUMNS at a time.

    Those are quicker for a product that has no more columns than that.
    """
    lanes = NARROW_COLUMNS if is_narrow else working_lanes()
    rule, reading, signs = recipe.arithmetic, _reading(recipe), recipe.signs
    length = steps.step_length(rule, recipe.k)
    rounding = rule.rounding if isinstance(rule, DoubleChain) else "nearest_even"
    # Recipes that differ only in what the kernel does not read share it.
    if isinstance(rule, DoubleChain):
        rule = DoubleChain()
    elif isinstance(rule, SingleChain):
        rule = SingleChain()
    elif isinstance(rule, IntegerSum):
        rule = replace(rule, block_size=length)
    of_a = Signs(negates_even=signs.negates_even, negates_odd=signs.negates_odd)
    of_c = Signs(absolute_c=signs.absolute_c, negates_c=signs.negates_c)
    scales = recipe.scale, Reading.PLAIN, Signs()
    adds_floors = floors.suits(recipe) and not is_narrow and has_fma()
    if adds_floors:
        decode_a = kernel_address(floors.decode, recipe.a, True, lanes)
        decode_b = kernel_address(floors.decode, recipe.b, False, lanes)
        rounding = "toward_zero"
    else:
        decode_a = kernel_address(coding.decode, recipe.a, reading, of_a, True)
        decode_b = kernel_address(coding.decode, recipe.b, reading, Signs(), False)
    fields = {
        "decode_a": decode_a,
        "decode_b": decode_b,
        "decode_scale_a": kernel_address(coding.decode, *scales, True) if recipe.scale else 0,
        "decode_scale_b": kernel_address(coding.decode, *scales, False) if recipe.scale else 0,
        "pick": kernel_address(coding.pick) if recipe.sparse else 0,
        "load": kernel_address(coding.load, recipe.c, of_c),
        "advance": kernel_address(
            steps.advance, rule, length, recipe.sparse, recipe.scales_per_row, lanes, adds_floors
        ),
        "store": kernel_address(coding.store, recipe.d, recipe.nan),
        "input_bytes": recipe.a.itemsize,
        "c_bytes": recipe.c.itemsize,
        "d_bytes": recipe.d.itemsize,
        "accumulator_bytes": max(recipe.d.itemsize, 4),
        "k": recipe.k,
        "slab": floors.SLAB if adds_floors else SLAB,
        "spread": 2 if recipe.sparse else 1,  # rows of B for each stored element of A
        "scales": recipe.scales_per_row,
        "rounding": _LLVM_ROUNDING[rounding],
        "lanes": lanes,
        "row_group": steps.row_group(adds_floors),
        "abandoned": False,  # set in a copy, to stop the threads that run it
    }
    return np.array([tuple(fields[name] for name in PLAN.names or ())], PLAN)
