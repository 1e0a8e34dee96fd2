"""Libraries' tile operations, under their own names. Their instructions' order fixes the bits."""

from tcsim.machine.issued import Issued
from tcsim.tiles import cutlass, kittens, tilelang

__all__ = ["Issued", "cutlass", "kittens", "tilelang"]
