"""Reports of what the hardware would let pass in silence."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tcsim.isa.errors import Error, InvalidOperand, either, suggestion, warn
from tcsim.machine.rules import CUSTOMARY, Rule, Severity
from tcsim.machine.sites import Site

__all__ = ["Finding", "FindingError", "FindingWarning", "Reporter", "Severity", "Site"]


@dataclass(frozen=True)
class Finding:
    """A report of one broken rule, such as a race or a missing fence.

    There is one finding for each rule and pair of source lines. `str` gives its rule, its message
    and the text of those lines. docs/findings.md lists the rules.

    Attributes
    ----------
    rule
        The rule's id, such as "race", which is also how `waive` names it.
    severity
        Either "error" or "warning".
    line
        The line at which it happened: in the PTX, or under `Machine` in the Python program.
    related_lines
        The other lines that are involved, such as the other side of a race.
    message
        A description of the first time that it happened.
    source
        The user's own line that the PTX was compiled from, such as "gemm.cu:41". It is empty
        if there is no line information.
    count
        The number of times that it happened.
    sites
        The operation and the place for `line`, and then for each of `related_lines`.

    Examples
    --------
    >>> from tcsim import Machine
    >>> machine = Machine("h100", on_finding="collect")
    >>> machine.write(0, b"a", warp=0)
    >>> machine.write(0, b"b", warp=1)
    >>> [finding] = machine.findings
    >>> finding.rule, finding.severity
    ('race', 'error')
    """

    rule: str
    severity: Severity
    line: int
    related_lines: tuple[int, ...]
    message: str
    source: str = ""
    count: int = 1
    sites: tuple[Site, ...] = ()

    def __str__(self) -> str:
        times = f" ({self.count:,} times)" if self.count > 1 else ""
        quoted = dict.fromkeys("\n".join(site.quotation()) for site in self.sites)
        return "\n".join([f"{self.rule}: {self.message}{times}", *filter(None, quoted)])

    def as_json(self) -> dict[str, Any]:
        """Returns the fields as plain lists and dicts, with the text of each source line."""
        sites = [site.as_json() for site in self.sites]
        return vars(self) | {"related_lines": list(self.related_lines), "sites": sites}


def identity_of(rule: Rule, site: Site, related: Sequence[Site]) -> Hashable:
    """Returns what is equal for one rule at one pair of source lines, whichever came first."""
    return rule, frozenset(x.own_line or x for x in (site, *related[:1]))


class FindingError(Error):
    """Raised for a finding that is an error, unless findings are collected.

    Attributes
    ----------
    finding : Finding
        The finding, whose text is also the exception's.
    """

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


class FindingWarning(UserWarning):
    """Issued for a finding that is a warning, unless findings are collected.

    Attributes
    ----------
    finding : Finding
        The finding, whose text is also the warning's.
    """

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


_ALL_RULES = frozenset(Rule)
_ERRORS = frozenset(rule for rule in Rule if rule.severity == "error")


class Reporter:
    """Collects findings, and raises or warns as the user chose."""

    def __init__(self, on_finding: str, waive: str | Iterable[str], strict: bool) -> None:
        if not isinstance(on_finding, str) or on_finding not in ("raise", "collect"):
            raise InvalidOperand(f"on_finding = {on_finding!r}: it must be 'raise' or 'collect'.")
        self._waived_rules = {rule for name in _names_in(waive) for rule in _rules_named(name)}
        self._raises, self._strict = on_finding == "raise", bool(strict)
        self.findings: list[Finding] = []
        self.waived: list[Finding] = []
        self._indexes: dict[Hashable, int] = {}  # each finding's place in `findings` or `waived`

    @property
    def raising_rules(self) -> frozenset[Rule]:
        """The rules whose findings raise FindingError."""
        if not self._raises:
            return frozenset()
        errors = _ALL_RULES if self._strict else _ERRORS
        return errors - self._waived_rules if self._waived_rules else errors

    def report(
        self, id: str, site: Site, what: str, *related: Site, fatal: bool = False, count: int = 1
    ) -> None:
        """Adds a finding, or counts it if its lines have one. `what` follows the site's name.

        A `fatal` finding ends a run, so it cannot be waived.
        """
        rule = Rule(id)
        severity, lines = self._severity(rule), tuple(other.line for other in related)
        message, sites = f"{site} {what}", (site, *related)
        finding = Finding(str(rule), severity, site.line, lines, message, site.source, count, sites)
        is_waived = rule in self._waived_rules and not fatal
        kept = self.waived if is_waived else self.findings
        index = self._indexes.setdefault((identity_of(rule, site, related), fatal), len(kept))
        if index == len(kept):
            kept.append(finding)
        else:
            kept[index] = replace(kept[index], count=kept[index].count + count)
        if is_waived:
            return
        if self._raises and severity == "error":
            raise FindingError(finding)
        if self._raises:
            warn(FindingWarning(finding))

    def _severity(self, rule: Rule) -> Severity:
        return "error" if self._strict else rule.severity


def with_customary(waive: str | Iterable[str]) -> list[str]:
    """Returns what a front end waives: the user's rules, and the class "customary"."""
    return [*_names_in(waive), CUSTOMARY]


def _names_in(waive: str | Iterable[str]) -> Iterable[str]:
    if not isinstance(waive, Iterable):
        raise InvalidOperand(f"waive = {waive!r}: give a list of rules.")
    return [waive] if isinstance(waive, str) else waive


def _rules_named(name: object) -> list[Rule]:
    """Returns the rule with that id, or all the rules of the class "customary"."""
    ids = [rule.value for rule in Rule]
    if not isinstance(name, str) or name not in (CUSTOMARY, *ids):
        raise InvalidOperand(
            f"waive: {name!r} is no rule.{suggestion(str(name), [CUSTOMARY, *ids])} Give "
            f"{CUSTOMARY} for that whole class, or a rule: {either(ids)}."
        )
    return [rule for rule in Rule if name in (rule, rule.class_)]
