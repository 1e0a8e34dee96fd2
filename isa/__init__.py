"""Targets, instructions and descriptors: what the text and the bits of a kernel mean."""

from tcsim.isa.errors import IllegalInstruction, InvalidDescriptor
from tcsim.isa.instructions import Instruction
from tcsim.isa.parser import parse
from tcsim.isa.smem_descriptor import SmemDescriptor
from tcsim.isa.tables import forms

__all__ = [
    "IllegalInstruction",
    "Instruction",
    "InvalidDescriptor",
    "SmemDescriptor",
    "forms",
    "parse",
]
