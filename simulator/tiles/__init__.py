"""Libraries' tile operations, under their own names. The order of their instructions fixes the bits."""

from tcsim.machine.issued import Issued
from tcsim.tiles import cutlass, kittens, tilelang

__all__ = ["Issued", "cutlass", "kittens", "tilelang"]
