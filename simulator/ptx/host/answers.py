"""What the engine asks of Python: to report a fault, or to prepare or run an instruction."""

import ctypes
from functools import lru_cache
from typing import Any

import numpy as np

from tcsim.fragments.banks import bank_conflicts
from tcsim.fragments.lookup import in_shared
from tcsim.isa.errors import InvalidDescriptor, NotModelled
from tcsim.isa.instructions import MatrixMove
from tcsim.isa.smem_descriptor import SWIZZLE_PERIOD, SmemDescriptor
from tcsim.isa.targets import WARP_SIZE
from tcsim.isa.tensor_map import MAP_BYTES
from tcsim.machine import conflicts, products
from tcsim.machine.findings import Site
from tcsim.machine.mbarriers import MAX_COUNT
from tcsim.machine.state import DELIVERIES_PER_CTA, MAX_MBARRIERS, READ, SWIZZLES
from tcsim.machine.wgmma import UNFENCED
from tcsim.numerics.bundles import Bundle
from tcsim.numerics.kernels.driver import flushing_error
from tcsim.ptx.engine import matrix, records
from tcsim.ptx.engine.bulk import STORES
from tcsim.ptx.engine.calls import Full, Illegal
from tcsim.ptx.engine.operands import SHARED_OFFSET
from tcsim.ptx.engine.records import RANK_SHIFT, SEGMENT_SHIFT
from tcsim.ptx.host import tensor_maps
from tcsim.ptx.host.step import Step
from tcsim.ptx.lowering.copies import label_sum
from tcsim.ptx.result import BankCount

_ILLEGAL = {
    Illegal.DIVERGENT: "runs only in lanes {:#010x}, and all lanes of the warp must run it.",
    Illegal.BARRIER: f"names barrier {{}}; there are {records.NAMED_BARRIERS}.",
    Illegal.THREADS: f"counts {{}} threads; it must be a positive multiple of {WARP_SIZE}.",
    Illegal.COUNT: f"has a count of {{:,}}; an mbarrier counts from 1 to {MAX_COUNT:,}.",
    Illegal.SURPLUS_ARRIVALS: "brings more arrivals than its mbarrier's phase still expects.",
    Illegal.SIZE: "has a size of {:,} bytes, which is too large or no multiple of its unit.",
    Illegal.SOURCE_SIZE: "reads {} bytes, which is more than it copies.",
    Illegal.CTA_MASK: "has the mask {:#b}, which names CTAs that the cluster lacks.",
    Illegal.FOREIGN_MBARRIER: "completes on an mbarrier in CTA {}, which is not where it writes.",
    Illegal.CORNER: "starts {} bytes into a row of the tensor; that must be a multiple of 16.",
    Illegal.NEGATIVE: "has a negative coordinate in dimension {}, which only a load may have.",
    Illegal.NO_WARPGROUP: "needs a warpgroup of four warps, and the CTA has {} in all.",
    Illegal.DESCRIPTORS_DIFFER: "has other descriptors or another scale-d in warp {} than in the "
    "rest of its warpgroup.",
}
_FULL = {
    Full.MBARRIERS: f"A cluster can have about {MAX_MBARRIERS} mbarriers for each CTA.",
    Full.DELIVERIES: f"Copies can complete on {DELIVERIES_PER_CTA} mbarriers in each CTA.",
}


class Answers(Step):
    """Each public method is named after an `Ask`, and takes its three numbers."""

    def _site(self, pc: int) -> Site:
        return self.cluster.program.sites[pc]

    def conflict(self, footprint: int, count: int, origin: int) -> None:
        access, agent, first, warps, swizzle = self.cluster.run.request[4:9].tolist()
        content = bytearray(ctypes.string_at(footprint, 8 * count))
        lines = np.frombuffer(content, np.int32).reshape(count, 2)
        lines[:, 0] += origin  # so that the bytes are counted from the first CTA's
        touch = conflicts.Touch(lines, 0, False, access, agent, 0, first, warps, swizzle)
        verb, several = conflicts.verb_of(access), self.call.core.ctas > 1
        self.call.check_order(touch, verb, several)

    def _access(self, lane: int, address: int) -> str:
        """Who reaches for which place."""
        memory, run = self.cluster.launch.memory, self.cluster.run
        # An address just before an array is nearer to it than to the array before.
        number, offset = divmod(address + (1 << SEGMENT_SHIFT - 1), 1 << SEGMENT_SHIFT)
        offset -= 1 << SEGMENT_SHIFT - 1
        if number in (records.SHARED, records.NOT_OWN):
            rank, limit = (
                offset >> RANK_SHIFT,
                f"whose own are {run.shared_start:#x} to {run.shared_bytes - 1:#x}",
            )
            if not 0 <= rank < self.call.core.ctas:
                limit = "which the cluster lacks"
            elif number == records.NOT_OWN:
                limit = "which only .shared::cluster reaches"
            owner = f"CTA {rank}" if rank or self.call.core.ctas > 1 else "the CTA"
            place = f"shared byte {offset & SHARED_OFFSET:#x} of {owner}, {limit}"
        elif number == records.LOCAL:
            place = f"local byte {offset} of {run.local_bytes}"
        elif number == records.NOT_GLOBAL:
            place = "shared or local memory, as if it were global"
        elif 0 < number < len(memory.names):
            _, start, end, _ = memory.segments[number].item()
            place = f"byte {offset - start:,} of {memory.names[number]}, which has {end - start:,}"
        else:
            place = f"address {address % (1 << 64):#x}, where there is no array"
        return f"in thread {self.cluster.thread_name(self.index, lane)} starts at {place}"

    def out_of_bounds(self, lane: int, address: int, size: int) -> None:
        self.call.report("out-of-bounds", f"{self._access(lane, address)}; it spans {size} bytes.")

    def misaligned(self, lane: int, address: int, alignment: int) -> None:
        what = (
            f"{self._access(lane, address)}; the address must be a multiple of {alignment} bytes."
        )
        self.call.report("misaligned", what)

    def read_only(self, lane: int, address: int, _: int) -> None:
        self.call.report("out-of-bounds", f"{self._access(lane, address)} and is read-only.")

    def no_mbarrier(self, address: int, *_: int) -> None:
        self.call.report(
            "race",
            f"finds no mbarrier at shared byte {address & SHARED_OFFSET:#x}: it has not been "
            "initialised before a barrier, or it has been invalidated or overwritten.",
        )

    def illegal(self, what: int, value: int, _: int) -> None:
        self.stop("illegal-operand", _ILLEGAL[Illegal(what)].format(value))

    def full(self, what: int, *_: int) -> None:
        if what == Full.SUBNORMALS:
            raise flushing_error()
        raise conflicts.too_many_agents() if what == Full.AGENTS else NotModelled(_FULL[Full(what)])

    def early_read(self, row: int, pc: int, writes: int) -> None:
        verb, name = "writes" if writes else "reads", self.cluster.program.names[row]
        self.call.report(
            "early-accumulator-read",
            f"{verb} {name}, a result of the pending {self._site(pc)}. "
            "Wait for it first. ptxas puts a wait here itself, and so does tcsim.",
            self._site(pc),
        )

    def rewritten(self, row: int, pc: int, _: int) -> None:
        if pc in self.cluster.launch.overwritten:  # its other registers would say nothing new
            return
        self.cluster.launch.overwritten.add(pc)
        related = [self._site(pc)]
        mend = "Wait for it first."
        if last_wait := int(self.warp["last_wait"]):
            related.append(self._site(last_wait - 1))
            mend = f"The last wait, {related[1]}, left it pending."
        name = self.cluster.program.names[row]
        what = f"writes {name}, which the pending {related[0]} still reads. {mend}"
        self.call.report("pending-operand-rewritten", what, *related)

    def unordered(self, pc: int, number: int, _: int) -> None:
        other = self._site(pc)
        rule, place = (
            ("unordered-arrival", "an mbarrier") if number < 0 else ("race", f"barrier {number}")
        )
        what = (
            f"arrives at {place}, and nothing orders it after the arrivals that completed it "
            f"before, such as {other}. Which warps meet there depends on timing: check its count."
        )
        self.call.report(rule, what, other)

    def miscounted(self, pc: int, number: int, twice: int) -> None:
        fault = "a second time" if twice else "with another count of threads"
        what = f"arrives at barrier {number} {fault}, while {self._site(pc)} is still open there."
        self.call.report("race", what, self._site(pc))

    def unfenced(self, *_: int) -> None:
        self.call.report("missing-wgmma-fence", UNFENCED)

    def ragged(self, surplus: int, *_: int) -> None:
        self.call.report(
            "ragged-tensor-store",
            f"writes {surplus} bytes past the end of each row of the tensor, since it stores 16 "
            "bytes at a time. Make dims[0] a multiple of 16 bytes, or keep nothing there.",
        )

    def _keep(self, bundle: Bundle) -> int:
        self.cluster.prepared.append(bundle)
        return bundle.address

    def tile(self, _: int, word: int, operand: int) -> int:
        core, issue, name = self.call.core, self.draft.form, "AB"[operand]
        descriptor = SmemDescriptor.decode(self.descriptor(word), core.target)
        layout = in_shared(issue.form, name, descriptor, issue.transposed[operand])
        region = self.call.region(layout)
        if region.end > core.shared_bytes:
            verb = conflicts.verb_of(READ, name)
            self.call.report("out-of-bounds", core.past_the_end(verb, region.end))
        places = matrix.Places(
            table=region.table, elements=region.table.size, bits=layout.format.bits
        )
        swizzle = SWIZZLES.index(descriptor.swizzle)
        return self._keep(matrix.Tile(places=places, lines=region.lines, swizzle=swizzle))

    def tensor_map(self, kind: int, _: int, host: int) -> int:
        tensor_map, type = tensor_maps.decode(ctypes.string_at(host, MAP_BYTES))
        rank, operation = len(self.draft.sources) - 1, self.draft.form
        if rank != len(tensor_map.dims):
            raise InvalidDescriptor(
                f"It has {rank} coordinates, and the tensor map has rank {len(tensor_map.dims)}."
            )
        label_sum(self.draft, operation, type)
        place, stores = kind % SWIZZLE_PERIOD, bool(self.draft.fields["mode"] & STORES)
        return self._keep(tensor_maps.box_of(tensor_map, type, place, stores, operation))

    def positions(self, *_: int) -> int:
        issue, matrices = self.draft.form, self.cluster.run.matrices
        nibbles = matrices[matrix.METADATA, : issue.metadata.bit_numbers[0].size]
        found = products.positions(issue.form, nibbles[None], issue.metadata)[0]
        matrices[matrix.POSITIONS, : found.size] = found
        return 1

    def banks(self, lanes: int, size: int, writes: int) -> None:
        form, addresses = self.draft.form, self.cluster.run.addresses[0]
        taking_part = (lanes >> np.arange(WARP_SIZE) & 1 == 1) & (
            addresses >> SEGMENT_SHIFT == records.SHARED
        )
        offsets = np.where(taking_part, addresses & SHARED_OFFSET & -(size or 16), -1)
        if size:
            counted = _wavefronts("store" if writes else "load", offsets.tobytes(), min(size, 16))
        elif isinstance(form, MatrixMove) and form.element_bits == 16:
            counted = _wavefronts(form, np.maximum(offsets, 0).tobytes(), None)
        else:
            return
        banks, line = self.cluster.launch.banks, self.draft.site.line
        before = banks.get(line, (0, 0, 0))
        banks[line] = BankCount(before[0] + 1, before[1] + counted[0], before[2] + counted[1])

    def execute(self, active: int, *_: int) -> int:
        self.active = active
        assert self.draft.action
        return active if self.draft.action(self) is True else 0


@lru_cache(maxsize=4096)
def _wavefronts(access: Any, addresses: bytes, size: int | None) -> tuple[int, int]:
    report = bank_conflicts(access, np.frombuffer(addresses, np.int64), size)
    return report.wavefronts, len(report.phases)
