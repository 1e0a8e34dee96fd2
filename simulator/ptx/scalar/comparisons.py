"""PTX ISA, "Comparison and Selection Instructions", with the half precision ones and `testp`."""

from tcsim.isa.formats import F32
from tcsim.numerics.kernels.vectors import I32, LANES, Value
from tcsim.ptx.scalar.floats import flushed
from tcsim.ptx.scalar.lanes import compare, join, split
from tcsim.ptx.scalar.logic import BOOLEAN
from tcsim.ptx.scalar.rounding import least_normal, magnitude, one, widen
from tcsim.ptx.scalar.syntax import Form, syntax
from tcsim.ptx.scalar.types import BITS, INTEGERS, SIGNED, UNSIGNED, pairs

_ORDERED = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OF_UNSIGNED = _ORDERED | {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_UNORDERED = {f"{name}u": symbol for name, symbol in _ORDERED.items()} | {"nan": "uno"}
_OF_FLOATS = _ORDERED | {"num": "ord"} | _UNORDERED
_FLOAT = "|".join(_OF_FLOATS)
_COMBINED = "|".join(BOOLEAN)
_SELECTED = f"{BITS} {INTEGERS} f32 f64"
_WORD_RESULTS = "u32 s32 f32 f16 bf16"

# The modifiers of a comparison, its source types, and the result types that `set` has for them.
_COMPARISONS = (
    ("eq|ne", BITS, _WORD_RESULTS),
    ("|".join(_ORDERED), SIGNED, _WORD_RESULTS),
    ("|".join(_OF_UNSIGNED), UNSIGNED, _WORD_RESULTS),
    (_FLOAT, "f32 f64", _WORD_RESULTS),
    (f"{_FLOAT} ftz", "f32", "u32 s32 f32 f16"),
    (_FLOAT, "f16", "u16 s16 u32 s32 f16 bf16"),
    (f"{_FLOAT} ftz", "f16", "u16 s16 u32 s32 f16"),
    (_FLOAT, "bf16", "u16 s16 u32 s32 bf16"),
    (f"{_FLOAT} {{ftz}}", "f16x2", "u32 s32 f16x2"),
    (_FLOAT, "bf16x2", "u32 s32 bf16x2"),
)


def _holds(form: Form, a: Value, b: Value) -> Value:
    type = form.sources[0]
    if not type.floating:
        symbol = _OF_UNSIGNED[form.choice("|".join(_OF_UNSIGNED))]
        return compare(symbol, a, b, signed=type.signed)
    name = form.choice(_FLOAT)
    x, y = (widen(bits, type.format) for bits in flushed(form, type.format, a, b))
    instruction = a.builder.fcmp_unordered if name in _UNORDERED else a.builder.fcmp_ordered
    return a.wrap(instruction(_OF_FLOATS[name], x.ir, y.ir))


def _combine(form: Form, truth: Value, c: Value | None) -> Value:
    if c is None:
        return truth
    return BOOLEAN[form.choice(_COMBINED)](truth, join(c, c) if truth.lanes > LANES else c)


def set_predicates(form: Form, a: Value, b: Value, c: Value | None = None) -> tuple[Value, Value]:
    truth = _holds(form, a, b)
    p, q = split(truth) if form.type.count == 2 else (truth, ~truth)
    return _combine(form, p, c), _combine(form, q, c)


def set_value(form: Form, a: Value, b: Value, c: Value | None = None) -> Value:
    truth = _combine(form, _holds(form, a, b), c).to(I32)
    if form.type.floating:
        return truth & one(form.type.format)
    if truth.lanes == LANES:
        return truth
    low, high = split(truth)
    return low >> 16 | high << 16


for _modifiers, _types, _results in _COMPARISONS:
    for _operation, _c in (("", ""), (_COMBINED, "pred")):
        _spelling = f"{_modifiers} {_operation}"
        syntax(f"set {_spelling}", pairs(_results, _types), f"T = S S {_c}")(set_value)
        if not _types.endswith("x2"):
            syntax(f"setp {_spelling}", _types, f"pred = T T {_c}")(set_predicates)
        if not _types.endswith("f16"):
            syntax(f"setp {_spelling}", _types, f"pred pred = T T {_c}")(set_predicates)


@syntax("selp", _SELECTED, "T = T T pred")
def select(form: Form, a: Value, b: Value, c: Value) -> Value:
    return c.select(a, b)


@syntax("slct", pairs(_SELECTED, "s32"), "T = T T S")
@syntax("slct {ftz}", pairs(_SELECTED, "f32"), "T = T T S")
def select_by_sign(form: Form, a: Value, b: Value, c: Value) -> Value:
    if form.types[1].floating:
        c = flushed(form, F32, c)[0].bitcast()
    return (c >= 0).select(a, b)


@syntax("testp finite|infinite|number|notanumber|normal|subnormal", "f32 f64", "pred = T")
def classify(form: Form, a: Value) -> Value:
    format = form.type.format
    size = magnitude(a, format)
    subnormal = (size > 0) & (size < least_normal(format))
    return {
        "finite": size < format.infinity,
        "infinite": size.equals(format.infinity),
        "number": size <= format.infinity,
        "notanumber": size > format.infinity,
        "normal": (size < format.infinity) & ~subnormal,
        "subnormal": subnormal,
    }[form.modifiers[0]]
