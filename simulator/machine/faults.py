"""How compiled code tells Python that something is wrong: it appends a `Fault` to a log.

Python reads the log when the instruction returns. A fault names its `causes.Cause`, which says
what becomes of it.
"""

import numpy as np

from tcsim.numerics.jit import inlined, internal
from tcsim.numerics.raw import mixed
from tcsim.numerics.records import Code, Int64s, Record, Records
from tcsim.numerics.routines import routine

NO_SITE = -1
GRADE_BITS = 6  # the low bits of a cause, which choose a bit of `FaultLog.stopping`
_CAPACITY, _SEEN_CAPACITY = 64, 1 << 12


class Access(Code):
    """What an instruction does to memory."""

    READ = 0
    WRITE = 1
    ATOMIC = 2  # an atomic update or a strong store, which may meet another one, or a POLL
    POLL = 3  # a strong load
    REWRITE = 4  # a store of what is there already, which may meet another warp's store


class Operand(Code):
    """Which matrix of a product is meant."""

    NONE = 0
    A = 1
    B = 2
    C = 3
    D = 4
    METADATA = 5
    BLOCK_SCALE_A = 6
    BLOCK_SCALE_B = 7


class Fault(Record):
    """One thing that went wrong. A cause fills only the fields that its message uses."""

    cause: int
    entry: int  # its index in `FaultLog.seen`
    site: int  # the number of the instruction
    warp: int  # the agent that issued it
    lane: int
    access: Access
    operand: Operand
    address: int  # a generic address
    byte: int  # an offset in the cluster's shared and tensor memory
    size: int  # in bytes
    register_row: int
    value: int  # the number that breaks the rule
    expected: int  # the number that it is held against
    other_site: int  # the earlier instruction that is involved
    other_agent: int
    other_access: Access
    wait_site: int  # a wait that did not cover the other instruction


class FaultLog(Record):
    """The faults that Python has not read yet."""

    faults: Records[Fault]
    count: int = 0
    stopping: int  # a bit for each grade of cause that ends the run, or refuses the instruction
    stopped: bool = False
    reports: int = 0  # of all faults so far, logged or not
    seen: Int64s  # a hash set of the causes and sites so far, so that a loop logs each only once
    seen_count: int = 0
    repeats: Int64s  # [entry]: how often such a fault has come again since it was logged


class Issuer(Record):
    """The warp that runs an instruction, or the first of several that run it together."""

    log: FaultLog
    cta: int = 0  # its rank in the cluster
    warp: int = 0  # its number in the CTA
    agent: int = 0
    warps: int = 1
    site: int = NO_SITE
    local_memory: int = 0  # the host address of lane 0's
    workspace: int = 0  # the address of the running thread's scratch space for products


def new_log(stopping: int) -> FaultLog:
    seen, repeats = np.zeros((2, _SEEN_CAPACITY), np.int64)
    return FaultLog(faults=Records(Fault, _CAPACITY), stopping=stopping, seen=seen, repeats=repeats)


def is_crowded(log: FaultLog) -> bool:
    """Returns whether the log must forget its faults, to have room for as many as it can hold."""
    return 2 * (log.seen_count + _CAPACITY) > len(log.seen)


def forget_faults(log: FaultLog) -> None:
    """Makes the log as new, so that faults which it has seen are logged again."""
    if log.seen_count:
        log.seen.fill(0)
    log.count = log.seen_count = 0
    log.stopped = False


@inlined
def is_stopped(issuer: Issuer) -> bool:
    """Returns whether a fault has refused the instruction, which must then change nothing."""
    return issuer.log.stopped


@routine
def report(
    issuer: Issuer,
    cause: int,
    lane: int = 0,
    access: Access = Access.READ,
    operand: Operand = Operand.NONE,
    address: int = 0,
    byte: int = 0,
    size: int = 0,
    register_row: int = 0,
    value: int = 0,
    expected: int = 0,
    other_site: int = NO_SITE,
    other_agent: int = 0,
    other_access: Access = Access.READ,
    wait_site: int = NO_SITE,
) -> None:
    """Logs a fault of the issuer's instruction. The parameters are the fields of `Fault`."""
    log = issuer.log
    if log.stopped:
        return
    log.reports += 1
    log.stopped = log.stopping >> (cause & (1 << GRADE_BITS) - 1) & 1 != 0
    key = mixed(mixed(mixed(0, cause), issuer.site), other_site)
    entry = _entry_for(log.seen, key)
    if log.stopped:
        log.count = min(log.count, len(log.faults) - 1)  # there is always room for this one
    elif log.seen[entry]:
        log.repeats[entry] += 1
        return
    elif log.count == len(log.faults):
        return
    log.seen[entry], log.repeats[entry] = key, 0
    log.seen_count += 1
    fault = log.faults[log.count]
    log.count += 1
    fault.entry = entry
    fault.cause, fault.site, fault.warp, fault.lane = cause, issuer.site, issuer.agent, lane
    fault.access, fault.operand, fault.address, fault.byte = access, operand, address, byte
    fault.size, fault.register_row, fault.value = size, register_row, value
    fault.expected, fault.other_site, fault.other_agent = expected, other_site, other_agent
    fault.other_access, fault.wait_site = other_access, wait_site


@internal
def _entry_for(seen: Int64s, key: int) -> int:
    """Returns the index at which the hash set has a key, or would put it."""
    entry = key % len(seen)
    while seen[entry] not in (0, key):
        entry = (entry + 1) % len(seen)
    return entry


@inlined
def report_each(issuer: Issuer, causes: Int64s) -> None:
    """Logs causes that need no details, such as the assumptions that a plan rests on."""
    for index in range(len(causes)):
        report(issuer, causes[index])
