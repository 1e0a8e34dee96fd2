"""`Machine`: one instruction at a time, on registers and memory."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Self

import numpy as np

from tcsim.fragments.spaces import COLUMNS, LANES, Registers
from tcsim.fragments.table import Layout
from tcsim.isa.errors import InvalidOperand
from tcsim.isa.formats import U8
from tcsim.isa.instructions import Control, Instruction
from tcsim.isa.parser import parse_statement
from tcsim.isa.pasted import integer
from tcsim.isa.targets import MAX_WARPS, WARPGROUP_WARPS, Target, find_target
from tcsim.machine import allocation, operands, packing
from tcsim.machine.core import Call, Core
from tcsim.machine.dispatch import COLLECTIVE, Handler, handler_for
from tcsim.machine.findings import Finding, Reporter
from tcsim.machine.regions import Region
from tcsim.machine.state import TENSOR_BYTES, tensor_start
from tcsim.numerics.arrays import Array, as_array

MAX_CTAS = 2


class NoSuchMemory(InvalidOperand, AttributeError):
    """Also an AttributeError, so that `hasattr` and debuggers work."""


class Cta:
    """Raw views of one CTA's memories. They are unchecked, and count as written once taken."""

    def __init__(self, core: Core, index: int) -> None:
        self._core, self._index = core, index

    @property
    def smem(self) -> Array:
        """Shared memory, as uint8, from address 0."""
        return self._core.raw_view(self._index, 0, self._core.target.shared_bytes)

    @property
    def tmem(self) -> Array:
        """Tensor memory, as uint32 [lane, column]."""
        target = self._core.target
        if not target.has_tensor_memory:
            raise NoSuchMemory(f"{target} has no tensor memory; sm_100a and sm_103a do.")
        raw = self._core.raw_view(self._index, tensor_start(target), TENSOR_BYTES)
        return raw.view(np.uint32).reshape(LANES, COLUMNS)


class Machine:
    """The memories of one CTA, or of a pair, and the work that is pending on them.

    on_finding: "raise" makes an error raise FindingError and a warning warn; "collect" only adds
    them to `findings`. waive: rules to ignore. strict: warnings are errors.
    """

    def __init__(
        self, target: str | Target, *, ctas: int = 1, on_finding: str = "raise",
        waive: Iterable[str] = (), strict: bool = False,
    ) -> None:  # fmt: skip
        if not 1 <= integer(ctas, "ctas") <= MAX_CTAS:
            raise InvalidOperand(f"ctas = {ctas}: a machine has one CTA, or a pair.")
        self._core = Core(find_target(target), int(ctas), Reporter(on_finding, waive, strict))
        self.ctas = tuple(Cta(self._core, index) for index in range(ctas))

    def __repr__(self) -> str:
        return f"<Machine {self.target}>"

    @property
    def target(self) -> str:
        return self._core.target.name

    @property
    def findings(self) -> list[Finding]:
        return self._core.reporter.findings

    @property
    def smem(self) -> Array:
        """The first CTA's shared memory: a raw view."""
        return self.ctas[0].smem

    @property
    def tmem(self) -> Array:
        """The first CTA's tensor memory: a raw view."""
        return self.ctas[0].tmem

    def finish(self) -> None:
        """The kernel ends: report tensor memory that was never freed. `with` calls this."""
        allocation.report_leaks(self._core)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.finish()

    def execute(
        self, instruction: str | Instruction, *, cta: int = 0, warp: int | None = None,
        **operands: Any,
    ) -> Any:  # fmt: skip
        """Run an instruction to completion, with the barriers, fences and waits that it needs.

        Returns the registers that it writes, if any. docs/machine.md lists the operands.
        """
        return self._run(instruction, cta, warp, operands, synchronised=True)

    def issue(
        self, instruction: str | Instruction, *, cta: int = 0, warp: int | None = None,
        **operands: Any,
    ) -> Any:  # fmt: skip
        """Run an instruction and nothing else. Asynchronous work stays pending until a wait."""
        return self._run(instruction, cta, warp, operands, synchronised=False)

    def write(
        self, where: int | Layout, data: Any, *, cta: int = 0, warp: int | None = None
    ) -> None:
        """Ordinary stores, checked: an array's bytes at an address, or a matrix into a layout.

        With no `warp`, all warps share the work, between barriers.
        """
        call = self._call("write()", cta, warp, 1, synchronised=warp is None)
        if isinstance(where, Layout):
            matrix = packing.checked_matrix(_in_memory(where), data)
            if matrix.ndim > 2:
                raise InvalidOperand(f"data has shape {matrix.shape}: a layout takes one matrix.")
            call.store(call.region(where), operands.as_items(matrix))
            return
        array = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else as_array(data, "data")
        if array.dtype.hasobject or isinstance(data, list | tuple | int | float | str):
            raise InvalidOperand("data must be bytes or a typed array, so that its bits are clear.")
        if array.size:
            raw = np.ascontiguousarray(array).reshape(1, -1).view(np.uint8)
            call.store(self._span(where, raw.size), raw)

    def read(
        self, where: int | Layout, size: int | None = None, *, cta: int = 0, warp: int | None = None
    ) -> Array:
        """Ordinary loads, checked: `size` bytes at an address, or the matrix in a layout."""
        call = self._call("read()", cta, warp, 1, synchronised=warp is None)
        if isinstance(where, Layout):
            if size is not None:
                raise InvalidOperand("size goes with an address; a layout has its own.")
            return packing.typed(call.load(call.region(_in_memory(where))), where)
        if integer(size, "size") == 0:
            return np.zeros(0, np.uint8)
        return np.array(call.load(self._span(where, integer(size, "size")))[0])

    def _span(self, address: int, size: int) -> Region:
        limit = self._core.target.shared_bytes
        if not (0 <= integer(address, "address") <= limit and 0 <= size <= limit):
            raise InvalidOperand(
                f"address = {address}, size = {size} bytes: {self.target} has {limit} bytes of "
                "shared memory."
            )
        return Region(8 * (int(address) + np.arange(size, dtype=np.int32)), U8, self._core.target)

    def _run(
        self, text: str | Instruction, cta: int, warp: int | None, given: dict[str, Any],
        synchronised: bool,
    ) -> Any:  # fmt: skip
        decode = _decoded if type(text) is str else _decoded.__wrapped__
        form, written, handler, warps, cta_group = decode(text, self._core.target)
        if warps == MAX_WARPS and warp is not None:
            if form.family in ("bar", "barrier"):
                raise InvalidOperand(f"{form} is for every warp of the CTA, so it takes no warp.")
            warps = 1
        call = self._call(form.text, cta, warp, warps, synchronised)
        checked = handler.operands(form, given, written)
        if cta_group:
            with allocation.in_group(call, cta_group):
                return handler.run(call, form, **checked)
        return handler.run(call, form, **checked)

    def _call(self, name: str, cta: int, warp: int | None, warps: int, synchronised: bool) -> Call:
        first = 0 if warp is None else integer(warp, "warp")
        if not 0 <= (index := integer(cta, "cta")) < len(self.ctas):
            raise InvalidOperand(
                f"cta = {cta}, and this machine was made with ctas={len(self.ctas)}."
            )
        if not 0 <= first < MAX_WARPS or first % warps:
            rule = f"the first of a warpgroup: 0, {warps}, ..." if warps > 1 else "from 0 to"
            raise InvalidOperand(f"warp = {warp}: it must be {rule} {MAX_WARPS - warps}.")
        self._core.operations += 1
        return Call(self._core, name, index, first, warps, synchronised)


@lru_cache(maxsize=4096)
def _decoded(
    text: str | Instruction, target: Target
) -> tuple[Instruction, Mapping[str, int], Handler, int, int]:
    """Also its literal operands, the warps that run it unless one is named, and its CTA group."""
    form, written = parse_statement(text, target)
    warps = WARPGROUP_WARPS if form.family == "wgmma" else 1
    if isinstance(form, Control) and form.action in COLLECTIVE:
        warps = MAX_WARPS
    return form, written, handler_for(form), warps, getattr(form, "cta_group", 0)


def _in_memory(layout: Layout) -> Layout:
    if isinstance(layout.space, Registers):
        raise InvalidOperand("That layout is in registers: use tcsim.pack or tcsim.unpack.")
    return layout
