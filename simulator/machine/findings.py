"""Reports of what the hardware would let pass in silence."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tcsim.isa.errors import Error, InvalidOperand, either, suggestion, warn

Severity = Literal["error", "warning"]

# A warning is what production compilers do, what ptxas repairs, or a library's defect.
RULES: dict[str, Severity] = {
    "race": "error",
    "pending-operand-rewritten": "error",
    "missing-proxy-fence": "error",
    "out-of-bounds": "error",
    "misaligned": "error",
    "deadlock": "error",
    "swizzle-mismatch": "error",
    "illegal-operand": "error",
    "trap": "error",
    "instruction-limit": "error",
    "unallocated-tmem": "error",
    "bad-allocation": "error",
    "tmem-leak": "error",
    "wrong-tmem-lanes": "error",
    "mixed-cta-group": "error",
    "collector-misuse": "error",
    "missing-tcgen05-fence": "warning",
    "unordered-tcgen05": "warning",
    "sdk-column-major-assertion": "error",
    "sdk-column-major-ignored": "warning",
    "sdk-dropped-product": "warning",
    "sdk-unsigned-as-signed": "warning",
    "sdk-ldm-ignored": "warning",
    "sdk-tcu-pitch": "warning",
    "sdk-tcu-tile-order": "warning",
    "sdk-lane-mask-ignored": "warning",
    "early-accumulator-read": "warning",
    "missing-proxy-fence-after-cp-async": "warning",
    "missing-wgmma-fence": "warning",
    "pending-at-exit": "warning",
    "ragged-tensor-store": "warning",
    "unordered-arrival": "warning",
    "unwritten-read": "warning",
}


@dataclass(frozen=True)
class Finding:
    """`line` is where it happened, and `related_lines` are the other places involved."""

    rule: str
    severity: Severity
    line: int
    related_lines: tuple[int, ...]
    message: str
    source: str = ""  # the file and line that the PTX was compiled from, if it says

    def __str__(self) -> str:
        return f"{self.rule}: {self.message}"


class FindingError(Error):
    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


class FindingWarning(UserWarning):
    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


@dataclass(frozen=True)
class Site:
    """An operation, and the place in the user's program that asked for it."""

    operation: str
    file: str
    line: int
    source: str = ""

    def __str__(self) -> str:
        return f"{self.operation} at {self.file}:{self.line}" + f" ({self.source})" * bool(
            self.source
        )


class Reporter:
    """Collects findings, and raises or warns as the user chose."""

    def __init__(self, on_finding: str, waive: str | Iterable[str], strict: bool) -> None:
        if on_finding not in ("raise", "collect"):
            raise InvalidOperand(f"on_finding = {on_finding!r}: it must be 'raise' or 'collect'.")
        if not isinstance(waive, Iterable):
            raise InvalidOperand(f"waive = {waive!r}: give a list of rules.")
        self._waived = [waive] if isinstance(waive, str) else list(waive)
        for rule in self._waived:
            if not isinstance(rule, str) or rule not in RULES:
                raise InvalidOperand(
                    f"waive: {rule!r} is no rule.{suggestion(str(rule), RULES)} "
                    f"A rule is {either(RULES)}."
                )
        self._raises, self._strict = on_finding == "raise", bool(strict)
        self.findings: list[Finding] = []
        self._seen: set[tuple[str, Site, tuple[Site, ...]]] = set()

    def report(self, rule: str, site: Site, what: str, *related: Site, fatal: bool = False) -> None:
        """`what` goes on from the site's name. A loop adds the same finding only once.

        What is `fatal` ends a run, so it cannot be waived.
        """
        if rule in self._waived and not fatal:
            return
        severity: Severity = "error" if self._strict else RULES[rule]
        lines = tuple(other.line for other in related)
        finding = Finding(rule, severity, site.line, lines, f"{site} {what}", site.source)
        if (rule, site, related) not in self._seen:
            self._seen.add((rule, site, related))
            self.findings.append(finding)
        if self._raises and severity == "error":
            raise FindingError(finding)
        if self._raises:
            warn(FindingWarning(finding))
