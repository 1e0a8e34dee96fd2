"""Where each element of an operand lives, and which element lives in each place."""

from tcsim.fragments import iluvatar, tma
from tcsim.fragments.banks import BankReport, bank_conflicts
from tcsim.fragments.lookup import layout
from tcsim.fragments.pictures import Picture, picture
from tcsim.fragments.spaces import RegisterLocation, SmemLocation, TmemLocation
from tcsim.fragments.table import Layout
from tcsim.fragments.tensor_memory import moves_that_fit

__all__ = [
    "BankReport",
    "Layout",
    "Picture",
    "RegisterLocation",
    "SmemLocation",
    "TmemLocation",
    "bank_conflicts",
    "iluvatar",
    "layout",
    "moves_that_fit",
    "picture",
    "tma",
]
