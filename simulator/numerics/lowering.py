"""Short cuts in Numba's lowering, which make tcsim's code quicker to compile and to run.

An array's index is never negative, so nothing is spent on counting one from the end. No references
are counted, since a caller keeps every array alive. And `//` and `%` by a constant power of two are
a shift and a mask, which round down as Python does.
"""

import operator
from typing import Any

from numba.core import lowering, typed_passes, types
from numba.core.compiler_machinery import register_pass

_DIVISIONS = operator.floordiv, operator.mod


def _with_unsigned_index(signature: Any) -> Any:
    """Returns a signature of getitem or setitem, whose integer indexes of an array are unsigned."""
    container, index, *value = signature.args
    if not isinstance(container, types.Array):
        return signature
    if isinstance(index, types.Integer):
        index = types.uintp
    elif isinstance(index, types.BaseTuple) and all(isinstance(x, types.Integer) for x in index):
        index = types.UniTuple(types.uintp, len(index))
    return signature.replace(args=(container, index, *value))


class _Lower(lowering.Lower):  # type: ignore[misc]
    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        return super().lower_getitem(resty, expr, value, index, _with_unsigned_index(signature))

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        return super().lower_setitem(target, index, value, _with_unsigned_index(signature))

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        left, right = self.typeof(expr.lhs.name), self.typeof(expr.rhs.name)
        divisor = right.literal_value if isinstance(right, types.IntegerLiteral) else 0
        is_a_power = divisor > 0 and divisor.bit_count() == 1
        if op not in _DIVISIONS or not is_a_power or resty != types.int64:
            return super().lower_binop(resty, expr, op)
        dividend = self.context.cast(self.builder, self.loadvar(expr.lhs.name), left, resty)
        if op is operator.mod:
            return self.builder.and_(dividend, dividend.type(divisor - 1))
        return self.builder.ashr(dividend, dividend.type(divisor.bit_length() - 1))


@register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = "tcsim_lowering"
    lowering_class = _Lower

    def run_pass(self, state: Any) -> Any:
        state.targetctx = state.targetctx.subtarget(enable_nrt=False)
        return super().run_pass(state)
