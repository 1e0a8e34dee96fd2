"""A bit-accurate simulator of tensor-core MMA instructions.

Names load on first use, so decoding a descriptor imports neither Numba nor ml_dtypes.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tcsim.isa.errors import (
    Error,
    FileError,
    IllegalInstruction,
    InvalidDescriptor,
    InvalidOperand,
    NotModelled,
    PrecisionWarning,
    UnknownTarget,
    UnverifiedWarning,
)

if TYPE_CHECKING:
    from tcsim import fragments, hardware, isa, scaling, sparse, tiles, wmma
    from tcsim.machine.findings import Finding, FindingError, FindingWarning
    from tcsim.machine.machine import Machine
    from tcsim.machine.packing import pack, unpack
    from tcsim.numerics.conversions import convert
    from tcsim.numerics.product import matmul
    from tcsim.numerics.threads import set_threads

__all__ = [
    "Error",
    "FileError",
    "Finding",
    "FindingError",
    "FindingWarning",
    "IllegalInstruction",
    "InvalidDescriptor",
    "InvalidOperand",
    "Machine",
    "NotModelled",
    "PrecisionWarning",
    "UnknownTarget",
    "UnverifiedWarning",
    "convert",
    "fragments",
    "hardware",
    "isa",
    "matmul",
    "pack",
    "scaling",
    "set_threads",
    "sparse",
    "tiles",
    "unpack",
    "wmma",
]

_HOMES = {
    **dict.fromkeys(("Finding", "FindingError", "FindingWarning"), "machine.findings"),
    **dict.fromkeys(("pack", "unpack"), "machine.packing"),
    "Machine": "machine.machine",
    "convert": "numerics.conversions",
    "matmul": "numerics.product",
    "set_threads": "numerics.threads",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("tcsim")
    if name in _HOMES:
        globals()[name] = getattr(import_module(f"tcsim.{_HOMES[name]}"), name)
        return globals()[name]
    if name in __all__:
        return import_module(f"tcsim.{name}")
    raise AttributeError(f"module 'tcsim' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
