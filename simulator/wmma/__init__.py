"""wmma as CUDA C++ spells it."""

from tcsim.wmma.corex import CorexWarp
from tcsim.wmma.fragment import Fragment
from tcsim.wmma.warp import Warp

__all__ = ["CorexWarp", "Fragment", "Warp"]
