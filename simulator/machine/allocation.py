"""tcgen05.alloc, dealloc and relinquish_alloc_permit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from tcsim.fragments.spaces import COLUMNS, LANES, TENSOR
from tcsim.fragments.tensor_memory import split_address
from tcsim.isa.errors import InvalidOperand
from tcsim.isa.formats import RAW
from tcsim.isa.instructions import Control
from tcsim.isa.pasted import integer
from tcsim.machine.core import Call, Core
from tcsim.machine.findings import Site
from tcsim.machine.regions import Region
from tcsim.machine.state import LINE_BYTES, TENSOR_BYTES, WRITE, tensor_start

_SIZES = 32, 64, 128, 256, 512


@dataclass
class _Ledger:
    """Of one CTA."""

    held: dict[int, tuple[int, Site]] = field(default_factory=dict)  # by first column: the count
    smallest: tuple[int, Site] | None = None
    relinquished: Site | None = None
    # What its peer has done for the pair, and it may yet repeat: the request, and the result.
    joinable: list[tuple[tuple[object, ...], int]] = field(default_factory=list)


@dataclass
class _Group:
    first: tuple[int, Site] | None = None


@contextmanager
def in_group(call: Call, cta_group: int) -> Iterator[None]:
    """Around an instruction that names a CTA group. One that is refused does not count."""
    if cta_group > call.core.ctas:
        raise InvalidOperand(f"{call.operation} spans two CTAs: make the Machine with ctas=2.")
    kept = call.core.kept(_Group)
    if kept.first and kept.first[0] != cta_group:
        what = f"follows {kept.first[1]}. One kernel has one cta_group throughout."
        call.report("mixed-cta-group", what, kept.first[1])
    yield
    kept.first = kept.first or (cta_group, call.site)


def alloc(call: Call, form: Control, *, columns: int, address: int | None = None) -> int:
    """Returns the tensor-memory address, and also stores it at `address` in shared memory."""
    count, slot = _count(columns), None
    if address is not None:
        size = call.core.target.shared_bytes
        if integer(address, "address") % 4 or not 0 <= address < size:
            raise InvalidOperand(
                f"address = {address} bytes: it must be a multiple of 4 below {size}."
            )
        slot = Region(np.array([8 * int(address)]), RAW[32], call.core.target)
        call.synchronise()
        call.check(slot, WRITE)
    start = _joined(call, form, count)
    if start is None:
        start = _allocate(call, form, count)
    # Under `issue`, each CTA's own call stores its address.
    for cta in _ctas(call, form) if call.synchronised else [call.cta]:
        if slot is not None:
            replace(call, cta=cta).store(slot, np.array([[start]], np.uint32).view(np.uint8))
    return start


def _allocate(call: Call, form: Control, count: int) -> int:
    ledger, ctas = call.core.kept(_Ledger, call.cta), _ctas(call, form)
    if ledger.relinquished:
        call.report("bad-allocation", f"comes after {ledger.relinquished}.", ledger.relinquished)
    if ledger.smallest and count > ledger.smallest[0]:
        fewer, site = ledger.smallest
        what = f"asks for {count} columns after {site} asked for {fewer}. Requests must not grow."
        call.report("bad-allocation", what, site)
    taken = call.core.state.allocated[ctas].reshape(len(ctas), -1, count).any(axis=(0, 2))
    if taken.all():
        held = sum(size for size, _ in ledger.held.values())
        call.report(
            "deadlock",
            f"waits for {count} columns, while this CTA holds {held} of the {COLUMNS}.",
            *(site for _, site in ledger.held.values()),
        )
        return 0
    start = int(taken.argmin()) * count
    call.core.state.allocated[ctas, start : start + count] = True
    for cta in ctas:
        theirs = call.core.kept(_Ledger, cta)
        theirs.held[start] = count, call.site
        if not theirs.smallest or count < theirs.smallest[0]:
            theirs.smallest = count, call.site
    _offer(call, form, start, count)
    return start


def dealloc(call: Call, form: Control, *, address: int, columns: int) -> None:
    core, count, (lane, start) = call.core, _count(columns), split_address(address, "address")
    if _joined(call, form, count, start) is not None:
        return
    held = core.kept(_Ledger, call.cta).held
    if lane or start not in held or held[start][0] != count:
        known = ", ".join(f"{size} at {first:#x}" for first, (size, _) in held.items()) or "none"
        what = f"frees {count} columns at {lane << 16 | start:#x}, but its allocations are {known}."
        call.report("bad-allocation", what)
        return
    cta, lanes, cells = np.ogrid[: form.cta_group, :LANES, start : start + count]
    call.synchronise()
    call.check(Region(TENSOR.numbers(cta, lanes, cells, 0), RAW[32], core.target, TENSOR), WRITE)
    for cta_index in _ctas(call, form):
        ledger = core.kept(_Ledger, cta_index)
        ledger.held.pop(start, None)
        ledger.joinable = [entry for entry in ledger.joinable if entry[1] != start]
        core.state.allocated[cta_index, start : start + count] = False
        if (cta_index, tensor_start(core.target)) not in core.viewed:
            lines = core.state.written.reshape(core.ctas, -1)[
                cta_index, -TENSOR_BYTES // LINE_BYTES :
            ]
            lines.reshape(LANES, -1)[:, start // 4 : (start + count) // 4] = 0
    _offer(call, form, start, count, start)


def relinquish(call: Call, form: Control) -> None:
    for cta in _ctas(call, form):
        call.core.kept(_Ledger, cta).relinquished = call.site


def report_leaks(core: Core) -> None:
    for cta in range(core.ctas):
        for start, (count, site) in core.kept(_Ledger, cta).held.items():
            what = f"took {count} columns at {start:#x} that are never freed. Use tcgen05.dealloc."
            core.reporter.report("tmem-leak", site, what)


def _count(columns: int) -> int:
    if integer(columns, "columns") not in _SIZES:
        raise InvalidOperand(f"columns = {columns}: it must be a power of two from 32 to 512.")
    return int(columns)


def _ctas(call: Call, form: Control) -> list[int]:
    return [call.cta & ~1, call.cta | 1] if form.cta_group == 2 else [call.cta]


def _offer(call: Call, form: Control, result: int, *arguments: int) -> None:
    """Both CTAs of a pair run the instruction. One call does the work; the other's is optional."""
    if form.cta_group == 2:
        call.core.kept(_Ledger, call.cta ^ 1).joinable.append(((form.action, *arguments), result))


def _joined(call: Call, form: Control, *arguments: int) -> int | None:
    joinable = call.core.kept(_Ledger, call.cta).joinable
    for index, (request, result) in enumerate(joinable):
        if request == (form.action, *arguments):
            del joinable[: index + 1]
            return result
    return None
