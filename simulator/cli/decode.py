"""tcsim decode"""

import re
import sys
from dataclasses import asdict
from typing import Annotated, Any

import typer

from tcsim.cli import output
from tcsim.isa import pasted
from tcsim.isa.errors import InvalidDescriptor, InvalidOperand
from tcsim.isa.instructions import Mma
from tcsim.isa.parser import describe_targets, parse_statement
from tcsim.isa.smem_descriptor import SmemDescriptor, likely_target
from tcsim.isa.targets import TARGETS, find_target

Result = tuple[dict[str, Any], list[str]]


def decode(
    text: Annotated[
        list[str],
        typer.Argument(help="A descriptor, an instruction or a CuTe atom; - reads stdin."),
    ],
    target: Annotated[str | None, typer.Option(help=output.TARGET_HELP)] = None,
    as_json: output.Json = False,
) -> None:
    """Explain a descriptor or an instruction."""
    if stray := [word for word in text if re.match("--[a-z]", word)]:
        raise InvalidOperand(f"decode has no option {stray[0][:40]}. See tcsim decode --help.")
    joined = " ".join(text)
    if joined == "-":
        joined = sys.stdin.buffer.read(4 * pasted.MAX_TEXT + 4).decode("utf-8-sig", "replace")
    is_number = re.match(r"[\s\"'`\ufeff]*[-+]?[0-9]", pasted.without_comments(joined))
    output.finish(as_json, *(_descriptor if is_number else _instruction)(joined, target))


def _descriptor(text: str, target: str | None) -> Result:
    word = pasted.word(text, "descriptor", 64, InvalidDescriptor)
    descriptor = SmemDescriptor.decode(word, target or likely_target(word))
    return {"descriptor": f"{word:#018x}", **asdict(descriptor)}, [descriptor.explain()]


def _instruction(text: str, target: str | None) -> Result:
    from tcsim import support

    form, immediates = parse_statement(text, None if target is None else find_target(target))
    data: dict[str, Any] = {"instruction": form.text, "family": form.family}
    data["targets"] = [name for name, known in TARGETS.items() if known in form.targets]
    rows = [("targets", describe_targets(form.targets))]
    if form.undefined:
        data["undefined"] = form.undefined
        rows.append(("not modelled", f"ptxas accepts it, but {form.undefined}"))
    elif isinstance(form, Mma):
        data |= {"m": form.m, "n": form.n, "k": form.k, "sparse": form.sparse}
        data |= {name.lower(): form.format_of(name).name for name in "ABCD"}
        stored = f", of which {form.stored_k} columns are stored" * form.sparse
        rows += [
            ("A", f"{form.m} x {form.k} {form.a}{stored}"),
            ("B", f"{form.k} x {form.n} {form.b}"),
        ]
        rows += [(name, f"{form.m} x {form.n} {form.format_of(name)}") for name in "CD"]
    if immediates:
        data["operands"] = dict(immediates)
        rows.append(("operands", ", ".join(f"{name} = {x}" for name, x in immediates.items())))
    if not form.undefined:
        chip = support.usual_target(form) if target is None else find_target(target)
        data["target"] = chip.name
        for subject, (what, evidence) in support.facts(form, chip).items():
            data[subject] = {"rule": what, "evidence": evidence.level, "source": evidence.source}
            basis = f"{evidence.level}: {evidence.source}"
            rows.append((f"{subject} on {chip}", f"{what} ({basis})" if what else basis))
    return data, [form.text, *(f"  {line}" for line in output.table(rows))]
