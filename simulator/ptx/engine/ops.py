"""Instructions as the interpreter holds them, and the types of their operands."""

from enum import Enum, auto
from typing import Annotated

from tcsim.isa.targets import WARP_SIZE
from tcsim.machine.address_space import Space
from tcsim.numerics.records import Code, Int32s, Int64s, Record

ALL_LANES = (1 << WARP_SIZE) - 1
LOW_WORD = (1 << 32) - 1
LANE_BITS = 64  # a register is a row of lanes, of each of which only the low bits count
ROW_BYTES = LANE_BITS // 8 * WARP_SIZE
UNGUARDED = -1


class Direction(Enum):
    """Marks the fields of an operand record that name registers, so that lowering can list them."""

    READ = auto()
    WRITTEN = auto()


# A register is named by its row in the warp's register file. Constants have rows too.
Source = Annotated[int, Direction.READ]
Sources = Annotated[Int32s, Direction.READ]
Result = Annotated[int, Direction.WRITTEN]
Results = Annotated[Int32s, Direction.WRITTEN]


class OpKind(Code):
    SCALAR = 0
    BRANCH = 1
    HANDLED = 2


class Watch(Code):
    """Whether an instruction has a register that asynchronous work may be using."""

    NONE = 0
    READS = 1  # only among its sources
    WRITES = 2
    MOVES = 3  # and it only copies that register's bits


class Company(Code):
    """The lanes that should run an instruction together, though it can run without them."""

    ANY = 0
    WHOLE_WARP = 1
    LIVE_LANES = 2


class Flow(Code):
    """What an instruction makes of operands that nothing wrote. See `unwritten.follow`."""

    DEFINED = 0  # its results count as defined
    FROM_ANY = 1  # its results are undefined if any source is
    FROM_ALL = 2  # or if all are, since it may use only some bits of each
    FROM_CHOSEN = 3  # or if the one is that its last source chooses
    FROM_LAST = 4  # each is undefined if its place among the last sources is
    STORED = 5
    REPLACED = 6  # it stores, and what it replaces need not be defined
    BY_HANDLER = 7


class Op(Record):
    """What the interpreter needs of every instruction."""

    kind: OpKind
    guard: int  # the row of its predicate, or UNGUARDED
    watch: Watch
    is_suspect: bool  # a register that the kernel may never write can have flowed into it
    code: int  # the address of its scalar kernel or its handler
    # The addresses of int32 byte offsets: those of its results, and then of its sources.
    holders: int  # of the rows that hold their values; see `lowering.pooling`
    rows: int
    result_count: int
    source_count: int
    operands: int  # the address of its handler's record
    guard_inversion: int  # ALL_LANES if the guard is negated, else zero
    aligned: bool  # all lanes of the warp must run it together
    company: Company
    flow: Flow
    branch_target: int


class Outcome(Code):
    """The bits of what is noted about each instruction as it runs."""

    RAN = 1
    LANES_DISAGREED = 2  # they stored different values at one address
    READ_AN_ABSENT_LANE = 4
    SUMMED_FLOATS = 8  # in an order that is not fixed
    RAN_BEYOND_LANE_0 = 16


OUTCOME_BITS = len(Outcome)  # above them is a bit for each warp of a CTA that has run it


class NoOperands(Record):
    pass


class Address(Record):
    """An operand in square brackets."""

    base: Source
    offset: int
    space: Space
    narrow: bool = False  # the base is a register of 32 bits


class PlanKey(Record):
    """The registers whose values, such as descriptors, decide which plan an instruction runs."""

    rows: Sources
    masks: Int64s  # of the bits that count in each
