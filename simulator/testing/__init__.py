"""For your own tests: assertions, revealing inputs and Hypothesis strategies. See docs/ci.md."""

from importlib import import_module
from typing import Any

from tcsim.explain.diagnosis import diff
from tcsim.testing.revealing import revealing_inputs, revealing_scales

_STRATEGIES = "descriptors", "elements", "instructions", "matrices", "operands"

__all__ = ["assert_bits_equal", "revealing_inputs", "revealing_scales", *_STRATEGIES]


def assert_bits_equal(got: Any, expected: Any, **context: Any) -> None:
    """Fails with a diagnosis. `context` holds the other arguments of `explain.diff`."""
    __tracebackhide__ = True
    diagnosis = diff(got, expected, **context)
    if not diagnosis.ok:
        picture = f"\n{diagnosis.picture()}" * (diagnosis.kind not in ("rounding", "transposed"))
        raise AssertionError(f"{diagnosis}{picture}")


def __getattr__(name: str) -> Any:
    """Only the strategies need Hypothesis."""
    if name in _STRATEGIES:
        return getattr(import_module("tcsim.testing.strategies"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
