"""Targets, instructions and descriptors: what the text and the bits of a kernel mean."""

from tcsim.isa.errors import IllegalInstruction, InvalidDescriptor
from tcsim.isa.instruction_descriptor import InstructionDescriptor
from tcsim.isa.instructions import Instruction
from tcsim.isa.parser import parse
from tcsim.isa.smem_descriptor import SmemDescriptor
from tcsim.isa.tables import forms
from tcsim.isa.tensor_map import TensorMap
from tcsim.isa.zero_column_mask import ZeroColumnMask

__all__ = [
    "IllegalInstruction",
    "Instruction",
    "InstructionDescriptor",
    "InvalidDescriptor",
    "SmemDescriptor",
    "TensorMap",
    "ZeroColumnMask",
    "forms",
    "parse",
]
