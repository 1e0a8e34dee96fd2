"""Where each element of an operand lives, and which element lives in each place."""

from tcsim.fragments import iluvatar
from tcsim.fragments.lookup import layout
from tcsim.fragments.spaces import RegisterLocation, SmemLocation, TmemLocation
from tcsim.fragments.table import Layout

__all__ = ["Layout", "RegisterLocation", "SmemLocation", "TmemLocation", "iluvatar", "layout"]
