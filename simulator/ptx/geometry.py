"""The shape of a launch, and the special registers that follow from it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tcsim.isa.errors import InvalidOperand
from tcsim.isa.pasted import integer
from tcsim.isa.targets import (
    MAX_BLOCK,
    MAX_CLUSTER,
    MAX_GRID,
    MAX_WARPS,
    SM_REGISTERS,
    THREAD_REGISTER_COUNTS,
    WARP_SIZE,
    WARPGROUP_WARPS,
    Feature,
    Target,
)
from tcsim.machine.address_space import DRIVER_SEGMENT, SEGMENT_SHIFT, shared_address
from tcsim.ptx.text.tree import Function

Extent = tuple[int, ...]

SM_COUNT, MAX_SM_COUNT = 132, 1024  # the default is an H100's
_RESERVED_BYTES, _RESERVED_IN_USE = 1024, 288  # as an H200 reports them
_LATER_OFFSET_0 = 64  # what ptxas gives %reserved_smem_offset_0 after Hopper


@dataclass(frozen=True)
class Geometry:
    """The extents of a launch. The grid and the cluster count CTAs, and the block threads."""

    grid: Extent
    block: Extent
    cluster: Extent
    explicit_cluster: bool
    dynamic_bytes: int
    shared_bytes: int  # all that a CTA has
    target: Target
    sm_count: int

    @cached_property
    def threads(self) -> int:
        return math.prod(self.block)

    @cached_property
    def warps(self) -> int:
        """The number of warps in a CTA."""
        return -(-self.threads // WARP_SIZE)

    @cached_property
    def ctas(self) -> int:
        """The number of CTAs in a cluster."""
        return math.prod(self.cluster)

    @cached_property
    def clusters(self) -> Extent:
        """The extent of the grid in clusters."""
        return tuple(whole // part for whole, part in zip(self.grid, self.cluster, strict=True))

    @property
    def allocated_bytes(self) -> int:
        """A CTA's own shared memory, in whole units (PTX ISA, "%total_smem_size")."""
        own = self.shared_bytes - self.target.reserved_shared_bytes
        return own + -own % self.target.shared_unit

    @property
    def reserved(self) -> range:
        """The shared addresses that are kept for NVIDIA's own code, such as cooperative groups."""
        start = 0 if self.target.reserved_shared_bytes else self.allocated_bytes
        return range(start, start + _RESERVED_BYTES)

    def addressable(self, special_registers: Iterable[str]) -> range:
        """Returns the shared addresses that a kernel which reads those registers may touch."""
        start, end = self.target.reserved_shared_bytes, self.shared_bytes
        if RESERVED_ADDRESSES.isdisjoint(special_registers):
            return range(start, end)
        return range(0, min(max(end, self.reserved.stop), self.target.shared_bytes))

    def cta_id(self, index: int, rank: Any) -> tuple[Any, ...]:
        """Returns the x, y and z of the CTA with that rank in the cluster with that index."""
        outer, inner = _unravel(index, self.clusters), _unravel(rank, self.cluster)
        return tuple(outer[axis] * self.cluster[axis] + inner[axis] for axis in range(3))

    def special(self, name: str, index: int) -> Any:
        """Returns a special register in one cluster, as an array [rank, warp, lane] or less."""
        return SPECIAL_REGISTERS[name](self, _Thread(index, *self._threads))

    def special_of_cta(self, name: str, index: int, rank: int) -> int:
        """Returns a special register that is the same in all threads of a CTA."""
        return int(SPECIAL_REGISTERS[name](self, _Thread(index, rank, 0, 0)))

    @cached_property
    def _threads(self) -> tuple[Any, ...]:
        return tuple(np.ogrid[: self.ctas, : self.warps, :WARP_SIZE])


def _unravel(number: Any, extent: Extent) -> tuple[Any, ...]:
    return number % extent[0], number // extent[0] % extent[1], number // (extent[0] * extent[1])


@dataclass
class _Thread:
    cluster: int
    rank: Any
    warp: Any
    lane: Any


_Formula = Callable[[Geometry, _Thread], Any]
_VECTORS: dict[str, _Formula] = {
    "tid": lambda shape, at: _unravel(at.warp * WARP_SIZE + at.lane, shape.block),
    "ntid": lambda shape, at: shape.block,
    "ctaid": lambda shape, at: shape.cta_id(at.cluster, at.rank),
    "nctaid": lambda shape, at: shape.grid,
    "clusterid": lambda shape, at: _unravel(at.cluster, shape.clusters),
    "nclusterid": lambda shape, at: shape.clusters,
    "cluster_ctaid": lambda shape, at: _unravel(at.rank, shape.cluster),
    "cluster_nctaid": lambda shape, at: shape.cluster,
}


def _component(rule: _Formula, axis: int) -> _Formula:
    return lambda shape, at: rule(shape, at)[axis]


def _first_reserved_offset(shape: Geometry) -> int:
    after_hopper = shape.target.has(Feature.CLUSTERS) and not shape.target.has(
        Feature.WARPGROUP_MMA
    )
    return _LATER_OFFSET_0 if after_hopper else shape.reserved.start


VECTOR_REGISTERS = tuple(f"%{name}" for name in _VECTORS)
OWN_WINDOW = "the generic address of the CTA's shared memory"
SPECIAL_REGISTERS: dict[str, _Formula] = {
    **{
        f"%{name}.{letter}": _component(rule, axis)
        for name, rule in _VECTORS.items()
        for axis, letter in enumerate("xyz")
    },
    **{f"%{name}.w": lambda shape, at: 0 for name in _VECTORS},
    "%laneid": lambda shape, at: at.lane,
    "%lanemask_eq": lambda shape, at: 1 << at.lane,
    "%lanemask_lt": lambda shape, at: (1 << at.lane) - 1,
    "%lanemask_le": lambda shape, at: (2 << at.lane) - 1,
    "%lanemask_gt": lambda shape, at: -(2 << at.lane),
    "%lanemask_ge": lambda shape, at: -(1 << at.lane),
    "%cluster_ctarank": lambda shape, at: at.rank,
    "%cluster_nctarank": lambda shape, at: shape.ctas,
    "%is_explicit_cluster": lambda shape, at: shape.explicit_cluster,
    "%dynamic_smem_size": lambda shape, at: shape.dynamic_bytes,
    "%aggr_smem_size": lambda shape, at: shape.shared_bytes,
    "%total_smem_size": lambda shape, at: shape.allocated_bytes,
    "%reserved_smem_offset_begin": lambda shape, at: shape.reserved.start,
    "%reserved_smem_offset_end": lambda shape, at: shape.reserved.start + _RESERVED_IN_USE,
    "%reserved_smem_offset_cap": lambda shape, at: shape.reserved.stop,
    "%reserved_smem_offset_0": lambda shape, at: _first_reserved_offset(shape),
    "%reserved_smem_offset_1": lambda shape, at: shape.reserved.start,
    "%warpid": lambda shape, at: at.warp,
    "%nwarpid": lambda shape, at: 2 * MAX_WARPS,
    "%smid": lambda shape, at: (at.cluster * shape.ctas + at.rank) % shape.sm_count,
    "%nsmid": lambda shape, at: shape.sm_count,
    "%gridid": lambda shape, at: 1,
    # The address of the words in which cooperative groups count a grid's arrivals.
    "%envreg1": lambda shape, at: DRIVER_SEGMENT << SEGMENT_SHIFT >> 32,
    "%envreg2": lambda shape, at: 0,
    OWN_WINDOW: lambda shape, at: shared_address(at.rank, 0),
}
RESERVED_ADDRESSES = {name for name in SPECIAL_REGISTERS if name.startswith("%reserved_smem")}
# A GPU need not give the same. Its driver chooses the last two.
UNSETTLED = (
    "%warpid",
    "%nwarpid",
    "%smid",
    "%nsmid",
    "%gridid",
    "%reserved_smem_offset_end",
    "%reserved_smem_offset_1",
)
PER_CLUSTER = "%ctaid", "%clusterid", "%smid"
# The registers that tell the time, with the bit of it at which each starts.
CLOCKS = dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), 0)
CLOCKS |= dict.fromkeys(("%clock_hi", "%globaltimer_hi"), 32)


def _extent(value: Any, name: str, limits: Extent) -> Extent:
    if type(value) is int and 1 <= value <= limits[0]:  # the usual case, which NumPy would slow
        return value, 1, 1
    sizes = list(value) if isinstance(value, list | tuple) or np.ndim(value) == 1 else [value]
    extent = (*(integer(size, name) for size in sizes), 1, 1)[:3]
    if not 1 <= len(sizes) <= 3 or not all(
        1 <= x <= most for x, most in zip(extent, limits, strict=True)
    ):
        raise InvalidOperand(
            f"{name} = {value!r:.80}: it must be one to three integers, from 1 up to {limits}."
        )
    return extent


def registers_at_entry(kernel: Function) -> int:
    """Returns what ptxas gives a thread of a kernel with setmaxnreg, or zero if unsettled."""
    step, block = THREAD_REGISTER_COUNTS.step, kernel.extent("reqntid") or kernel.extent("maxntid")
    if most := kernel.extent("maxnreg"):
        return most[0] + -most[0] % step
    if not (block and (ctas := kernel.extent("minnctapersm"))):
        return 0
    threads = math.prod(block) + -math.prod(block) % (WARPGROUP_WARPS * WARP_SIZE)
    count = SM_REGISTERS // max(threads * ctas[0], 1)
    return min(count - count % step, THREAD_REGISTER_COUNTS[-1])


def shape_of(
    kernel: Function, target: Target, grid: Any, block: Any, cluster: Any
) -> tuple[Extent, Extent, Extent, bool]:
    """Returns the first four fields of a Geometry, if the chip and the kernel allow them."""
    grid, block = _extent(grid, "grid", MAX_GRID), _extent(block, "block", MAX_BLOCK)
    subject, required = f"{kernel.name}, at line {kernel.line},", kernel.extent("reqnctapercluster")
    most = min(math.prod(kernel.extent("maxntid") or MAX_BLOCK), MAX_WARPS * WARP_SIZE)
    if math.prod(block) > most:
        raise InvalidOperand(f"block = {block}: {subject} can have at most {most} threads.")
    if kernel.required_block not in (None, block):
        raise InvalidOperand(f"block = {block}: {subject} requires {kernel.required_block}.")
    explicit = bool(cluster is not None or required)
    if not explicit and "explicitcluster" in kernel.tuning:
        raise InvalidOperand(f"{subject} is declared .explicitcluster, so it needs a cluster.")
    cluster = _extent(required or 1 if cluster is None else cluster, "cluster", MAX_GRID)
    if required not in (None, cluster):
        raise InvalidOperand(f"cluster = {cluster}: {subject} requires {required}.")
    limit = MAX_CLUSTER if target.has(Feature.CLUSTERS) else 1
    most = min([limit, *kernel.tuning.get("maxclusterrank", ())])
    if math.prod(cluster) > most:
        raise InvalidOperand(f"cluster = {cluster}: on {target}, {subject} can have {most} CTAs.")
    if "blocksareclusters" in kernel.tuning:
        grid = tuple(count * size for count, size in zip(grid, cluster, strict=True))
    if any(whole % part for whole, part in zip(grid, cluster, strict=True)):
        raise InvalidOperand(f"grid = {grid} CTAs is no multiple of cluster = {cluster}.")
    return grid, block, cluster, explicit
