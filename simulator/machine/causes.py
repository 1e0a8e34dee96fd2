"""What becomes of a fault: a finding, a warning or an exception, and its words.

A cause is declared beside the code that reports it:

    _WRONG_COUNT = illegal("counts {value} threads; it must be a multiple of 32.")
    ...
    report(issuer, _WRONG_COUNT, value=threads)

The names in braces are the fields of `faults.Fault` and the properties of `incidents.Incident`.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from tcsim.isa.errors import Error, UnverifiedWarning, warn
from tcsim.isa.evidence import Evidence
from tcsim.machine.faults import GRADE_BITS, Fault
from tcsim.machine.findings import Reporter, Site, identity_of
from tcsim.machine.rules import Rule
from tcsim.numerics.records import Int64s

Outcome = Rule | type[Warning] | type[Error]
Message = str | Callable[[Fault], str]

# A cause's grade is its rule's number, or one of these.
_RULE_GRADES = {rule: number for number, rule in enumerate(Rule)}
_NEVER_STOPS, _ALWAYS_STOPS = len(Rule), len(Rule) + 1
assert _ALWAYS_STOPS < (1 << GRADE_BITS) - 1

_CAUSES: dict[int, "Cause"] = {}


class Cause(int):
    """One way to go wrong. Compiled code sees only its number.

    The number is a hash of the words, so it is the same in every process that shares cached code.
    """

    outcome: Outcome
    message: Message
    ends_run: bool

    def __new__(
        cls, outcome: Outcome, message: Message, *, ends_run: bool = False, name: str = ""
    ) -> Self:
        """Makes a cause. One whose message is a function needs a `name` that is its alone."""
        ends_run |= isinstance(outcome, type) and issubclass(outcome, Error)
        grade = _RULE_GRADES[outcome] if isinstance(outcome, Rule) else _NEVER_STOPS
        digest = hashlib.sha256(f"{outcome} {name or message}".encode()).digest()
        number = int.from_bytes(digest[:7]) << GRADE_BITS | (_ALWAYS_STOPS if ends_run else grade)
        cause = _CAUSES[number] = super().__new__(cls, number)
        cause.outcome, cause.message, cause.ends_run = outcome, message, ends_run
        return cause


def cause_of(fault: Fault) -> Cause:
    return _CAUSES[fault.cause]


def illegal(message: str) -> Cause:
    """Returns the cause for an operand that PTX forbids, after which a kernel cannot go on."""
    return Cause(Rule.ILLEGAL_OPERAND, message, ends_run=True)


def assumption(evidence: Evidence, subject: str) -> Cause:
    """Returns the cause for a result that rests on an assumption."""
    return Cause(UnverifiedWarning, evidence.caveat(subject))


def causes_of(warnings: Iterable[Warning]) -> Int64s:
    """Returns warnings that preparing a plan raised, so that every run of it can repeat them."""
    escape = str.maketrans({"{": "{{", "}": "}}"})
    return np.array([Cause(type(x), str(x).translate(escape)) for x in warnings], np.int64)


def stopping_grades(reporter: Reporter) -> int:
    """Returns `FaultLog.stopping`: the causes that end a run, and those that would raise."""
    return _grades_of(reporter.raising_rules)


@lru_cache(maxsize=64)
def _grades_of(rules: frozenset[Rule]) -> int:
    return sum(1 << grade for grade in (_ALWAYS_STOPS, *(_RULE_GRADES[rule] for rule in rules)))


@dataclass(frozen=True)
class Notice:
    """A fault in words. It can wait until the thread that called tcsim delivers it."""

    outcome: Outcome
    site: Site
    text: str
    related: tuple[Site, ...] = ()
    ends_run: bool = False

    @property
    def identity(self) -> Hashable:
        """What is equal for notices that say the same, if perhaps of other threads or bytes."""
        if isinstance(self.outcome, Rule):
            return identity_of(self.outcome, self.site, self.related), self.ends_run
        return self.text

    def deliver(self, reporter: Reporter, count: int = 1) -> None:
        """Reports the finding, issues the warning, or raises the exception."""
        if isinstance(self.outcome, Rule):
            reporter.report(
                self.outcome, self.site, self.text, *self.related, fatal=self.ends_run, count=count
            )
        elif issubclass(self.outcome, Warning):
            warn(self.outcome(self.text))
        else:
            raise self.outcome(self.text)
