"""Every legal mnemonic, made from one table for each family.

The parser, `matmul`, the probes and the support table all read these. A new instruction is a new
row; a new family is a module and a line in `_FAMILIES`.
"""

from collections.abc import Callable, Iterable
from functools import cache

from tcsim.isa.instructions import Instruction
from tcsim.isa.tables import control, iluvatar, mma, moves, tcgen05, tensor_memory, wgmma, wmma
from tcsim.isa.targets import Target, find_target

_FAMILIES: dict[str, Callable[[], Iterable[Instruction]]] = {
    "wmma": wmma.forms,
    "mma": mma.forms,
    "wgmma": wgmma.forms,
    "tcgen05": lambda: (*tcgen05.forms(), *tensor_memory.moves(), *tensor_memory.copies()),
    "ivcorex": iluvatar.forms,
    "ldmatrix": lambda: moves.forms("ldmatrix"),
    "stmatrix": lambda: moves.forms("stmatrix"),
    "movmatrix": lambda: moves.forms("movmatrix"),
    **dict.fromkeys(("fence", "bar", "barrier", "mbarrier"), tuple),
}
FAMILIES = tuple(_FAMILIES)


@cache
def family_forms(family: str) -> tuple[Instruction, ...]:
    return *_FAMILIES[family](), *control.forms(family)


def forms(target: str | Target | None = None) -> list[Instruction]:
    """The instructions that PTX defines for a target, or for any target."""
    wanted = None if target is None else find_target(target)
    return [
        form
        for family in FAMILIES
        for form in family_forms(family)
        if not form.undefined and (wanted is None or wanted in form.targets)
    ]
