"""Whether a tile is read as it was written."""

from dataclasses import replace
from typing import Any

import numpy as np

from tcsim.explain.derive import Reader, differences
from tcsim.explain.report import LayoutReport
from tcsim.explain.written import Addresses, read_written
from tcsim.fragments import shared
from tcsim.fragments.lookup import layout
from tcsim.isa.errors import InvalidOperand
from tcsim.isa.formats import TF32
from tcsim.isa.instruction_descriptor import InstructionDescriptor, product_of
from tcsim.isa.instructions import Instruction, Mma, Tcgen05Mma
from tcsim.isa.parser import parse_statement
from tcsim.isa.pasted import flag, integer
from tcsim.isa.smem_descriptor import SWIZZLE_BYTES, SmemDescriptor
from tcsim.isa.targets import Target, find_target
from tcsim.isa.tensor_map import TensorMap

_STRIDES = {"leading_byte_offset": "LBO", "stride_byte_offset": "SBO"}


def check_layout(
    written: Any, descriptors: Any = None, *, instruction: str | Instruction, operand: str,
    target: str | Target, address: int | None = None, shape: tuple[int, int] | None = None,
    transpose: bool | None = None, idesc: Any = None, first_row: int = 0, read: Any = None,
    origins: Any = None,
) -> LayoutReport:  # fmt: skip
    """Prove that descriptors read a tile as it was written, or derive them. See docs/verify.md.

    written: byte addresses [M or N, K], a function that gives them, a TensorMap, or the text of a
    CuTe or Triton layout. They count from `address`.
    descriptors: one for each step of K. In their place, `read` may be a second description: of
    where ordinary loads look for each element.
    first_row: of the tile, where the operand starts.
    For C, D or an operand in registers, `written` and `origins` are as for `check_fragment`.
    """
    chip, name = find_target(target), str(operand).strip().upper()
    form, literals = parse_statement(instruction, chip)
    described = isinstance(form, Mma | Tcgen05Mma) and form.family in ("wgmma", "tcgen05")
    if read is None and not (described and name in ("A", "B")):
        from tcsim.explain.maps import check_fragment  # its diagnosis loads the compiler

        if descriptors is not None:
            raise InvalidOperand(f"{name} of {form} is not read through descriptors.")
        return check_fragment(
            written, instruction=instruction, operand=operand, target=chip, origins=origins
        )
    idesc = literals.get("idesc") if idesc is None else idesc
    stated = (
        literals.get(f"trans_{name.lower()}") if transpose is None else flag(transpose, "transpose")
    )
    reader, flippable = _reader(form, name, chip, idesc, stated)
    given = _decoded(descriptors, chip)
    if shape is None and callable(written):
        shape = integer(first_row, "first_row") + reader.lines, reader.depth * max(len(given), 1)

    def table_of(description: Any) -> tuple[Addresses, list[str]]:
        return read_written(
            description,
            reader.container_bits,
            address,
            shape,
            is_b=name == "B",
            mn_major=reader.mn_major,
        )

    tile, notes = table_of(written)
    report = LayoutReport(notes=notes, transpose=reader.mn_major)
    if read is not None:
        if given:
            raise InvalidOperand("Give either descriptors or read.")
        _compare_tables(report, name, tile, table_of(read)[0])
        return report
    first, (rows, k) = integer(first_row, "first_row"), tile.shape
    steps = k // reader.depth
    if not 0 <= first <= rows - reader.lines or k % reader.depth or len(given) > steps:
        raise InvalidOperand(
            f"The tile is {rows} x {k} ({'MN'[name == 'B']} x K). "
            f"{form} reads {reader.lines} rows from "
            f"row {first}, and {reader.depth} of K in each of {len(given) or 'its'} steps."
        )
    blocks = np.hsplit(tile[first : first + reader.lines], steps)
    for descriptor in given:  # refuses what the instruction cannot take, and warns of assumptions
        layout(
            form, name, target=chip, idesc=idesc, descriptor=descriptor, transpose=reader.mn_major
        )

    # A tensor map says which dimension is contiguous, but not whether that is K.
    flippable &= not isinstance(written, TensorMap)
    for candidate in (reader, replace(reader, mn_major=not reader.mn_major))[: 1 + flippable]:
        report.descriptors = _derived(candidate, blocks, given)
        if report.descriptors:
            report.transpose = candidate.mn_major
            break
    _judge(
        report,
        name,
        reader,
        tile,
        first,
        blocks,
        given,
        stated is not None or bool(given) or idesc is not None,
    )
    if report.descriptors and max(int(block.max()) for block in blocks) >= chip.shared_bytes:
        report.add(
            "out-of-bounds",
            f"The tile reaches byte {tile.max():#x}; {chip} has {chip.shared_bytes:#x}.",
        )
    return report


def _reader(
    form: Instruction, name: str, chip: Target, idesc: Any, transpose: Any
) -> tuple[Reader, bool]:
    """Also whether the other major-ness is legal."""
    ctas = 1
    if isinstance(form, Tcgen05Mma):
        if idesc is None:
            raise InvalidOperand(f"{form} has its shape and types in a descriptor: give idesc.")
        decoded = InstructionDescriptor.decode(idesc, form.kind)
        mn_major = decoded.transpose_a if name == "A" else decoded.transpose_b
        if transpose is not None and bool(transpose) != mn_major:
            raise InvalidOperand(f"transpose = {transpose}, and idesc says otherwise.")
        ctas, transpose = form.cta_group, mn_major
        form = product_of(form, decoded, chip)
    if not isinstance(form, Mma) or name not in ("A", "B"):
        raise InvalidOperand(f"A tile is operand A or B of an MMA, not {name[:20]} of {form}.")
    lines, depth = (form.m, form.stored_k) if name == "A" else (form.n, form.k)
    format = form.format_of(name)
    flippable = form.transposable or (form.family == "tcgen05" and format.bits >= 8)
    if transpose and not flippable and form.family == "wgmma":
        raise InvalidOperand(f"{name} is transposed, which wgmma allows only for f16 and bf16.")
    return Reader(
        lines // ctas, depth, format, form.container_bits, bool(transpose), chip.name
    ), flippable


def _decoded(descriptors: Any, chip: Target) -> list[SmemDescriptor]:
    if descriptors is None:
        return []
    several = (
        hasattr(descriptors, "__iter__")
        and not isinstance(descriptors, str)
        and getattr(descriptors, "ndim", 1) != 0
    )
    words = list(descriptors) if several else [descriptors]
    if not words:
        raise InvalidOperand("descriptors is empty. Leave it out to have them derived.")
    return [SmemDescriptor.decode(word, chip) for word in words]


def _derived(
    reader: Reader, blocks: list[Addresses], given: list[SmemDescriptor]
) -> list[SmemDescriptor]:
    found: list[SmemDescriptor] = []
    for step, block in enumerate(blocks):
        like = given[step] if step < len(given) else found[-1] if found else None
        right = (
            like
            if like and np.array_equal(reader.addresses(like), block)
            else reader.derive(block, like)
        )
        if right is None:
            return []
        found.append(right)
    return found


def _judge(
    report: LayoutReport, name: str, reader: Reader, tile: Addresses, first: int,
    blocks: list[Addresses], given: list[SmemDescriptor], major_is_fixed: bool,
) -> None:  # fmt: skip
    wrong = [i for i, x in enumerate(given) if not np.array_equal(reader.addresses(x), blocks[i])]
    needs = f"{'MN' if report.transpose else 'K'}-major (transpose = {int(report.transpose)})"
    if wrong:
        step = wrong[0]
        read = reader.addresses(given[step])
        line, k = np.argwhere(read != blocks[step])[0].tolist()
        meant = first + line, step * reader.depth + k
        if report.descriptors:
            rule, cause = _cause(report, reader, given, step, needs)
        else:
            rule, cause = "no-descriptor", _no_descriptor(reader, blocks)
        before = (
            f"K steps 0 to {step - 1} are right. " if step > 1 else "K step 0 is right. " * step
        )
        report.add(
            rule,
            f"{before}Step {step}: {_misread(name, tile, meant, int(read[line, k]))}"
            f"{_block_read(name, tile, read, first, step * reader.depth)} {cause} "
            f"{len(wrong)} of {len(given)} steps are wrong.",
        )
    elif not report.descriptors and len(given) < len(blocks):
        report.add("no-descriptor", _no_descriptor(reader, blocks))
    elif report.transpose != reader.mn_major and major_is_fixed:
        report.add("wrong-major", f"The tile is {needs}, and the instruction says otherwise.")
    elif given:
        report.notes.append(
            f"The descriptors read {name} as it was written, in all {len(given)} steps of K."
        )
    if 0 < len(given) < len(blocks):
        what = f"Of the tile's {len(blocks)} steps of K, the first {len(given)} have descriptors."
        report.add("unchecked-steps", what, "warning")
    if report.descriptors and (wrong or len(given) < len(blocks)):
        words = ", ".join(f"{x.encode():#018x}" for x in report.descriptors)
        report.notes.append(f"{name} is {needs}. The descriptors of its steps of K are {words}.")


def _cause(
    report: LayoutReport, reader: Reader, given: list[SmemDescriptor], step: int, needs: str
) -> tuple[str, str]:
    theirs, right = given[step], report.descriptors[step]
    fields, mend = differences(theirs, right), f"The right descriptor is {right.encode():#018x}."
    if report.transpose != reader.mn_major:
        return "wrong-major", f"The tile is {needs}. {mend}"
    if "swizzle" in fields:
        return (
            "swizzle-mismatch",
            f"The tile has the swizzle {right.swizzle}, not {theirs.swizzle}. {mend}",
        )
    if "base_offset" in fields and "start_address" not in fields:
        period = 8 * SWIZZLE_BYTES[right.swizzle]
        return "wrong-base-offset", (
            f"The swizzle's pattern starts at {128 * right.base_offset} mod {period} bytes, so "
            f"base_offset must be {right.base_offset}. A tile at a multiple of {period} bytes "
            f"needs none. {mend}"
        )
    if strides := [field for field in fields if field in _STRIDES]:
        causes = []
        for field in strides:
            has, wants = getattr(theirs, field), getattr(right, field)
            unit = ", since the field counts 16-byte units" * (
                16 * wants % (1 << 18) == has or 16 * has == wants
            )
            causes.append(f"{_STRIDES[field]} is {has} bytes and must be {wants}{unit}.")
        swapped = (theirs.leading_byte_offset, theirs.stride_byte_offset) == (
            right.stride_byte_offset,
            right.leading_byte_offset,
        )
        return f"wrong-{_STRIDES[strides[0]].lower()}", " ".join(
            [*causes, *["They are swapped."] * swapped, mend]
        )
    if step == 0:
        return (
            "wrong-start",
            f"It starts at byte {theirs.start_address:#x}, and the tile at "
            f"{right.start_address:#x}. {mend}",
        )
    moved, should = (x.start_address - given[0].start_address for x in (theirs, right))
    return "wrong-k-step", (
        f"From step 0 the descriptor moved by {moved} bytes ({moved // 16:#x}), and it should move "
        f"by {should} bytes ({should // 16:#x}). {mend}"
    )


def _no_descriptor(reader: Reader, blocks: list[Addresses]) -> str:
    bits = reader.container_bits
    k = reader.depth * len(blocks)
    width = next(x for x in (128, 64, 32) if k * bits // 8 % x == 0)
    count, row = width.bit_length() - 5, 8 * width // bits
    needs = "its 16-byte pieces are not where any swizzle and strides put them"
    if blocks[0][0, 0] % 16 or blocks[0].min() >= 1 << 18:
        needs = "it must start at a multiple of 16 bytes, below 2^18"
    elif (
        reader.format is TF32
        and reader.target.startswith("sm_90")
        and blocks[0][1, 0] - blocks[0][0, 0] == 4
    ):
        needs = "wgmma takes only f16 and bf16 MN-major"
    return (
        f"No descriptor reads this tile: {needs}. This K-major layout would do, at a multiple of "
        f"{8 * width} bytes: Sw<{count},4,3> o smem_ptr[{bits}b](unset) o "
        f"({reader.lines},({row},{k // row})):({row},(1,{row * reader.lines}))."
    )


def _at(name: str, row: object, k: object) -> str:
    return f"{name}[{row}, {k}]"


def _misread(name: str, tile: Addresses, meant: tuple[int, int], address: int) -> str:
    there = np.argwhere(tile == address)
    holds = _at(name, *there[0]) if len(there) else "no element of the tile"
    return (
        f"{_at(name, *meant)} is at byte {tile[meant]:#x}, and is read from {address:#x}, "
        f"which holds {holds}."
    )


def _block_read(name: str, tile: Addresses, read: Addresses, row: int, k: int) -> str:
    """If what is read is a whole other block of the tile."""
    lines, depth = read.shape
    for top, left in np.argwhere(tile == read[0, 0])[:1].tolist():
        if np.array_equal(tile[top : top + lines, left : left + depth], read):
            got, meant = (
                _at(name, f"{r}:{r + lines}", f"{c}:{c + depth}")
                for r, c in ((top, left), (row, k))
            )
            return f" The step reads {got} in place of {meant}."
    return ""


def _compare_tables(report: LayoutReport, name: str, tile: Addresses, read: Addresses) -> None:
    if read.shape != tile.shape:
        raise InvalidOperand(
            f"written is {tile.shape} and read is {read.shape}; they must be one shape."
        )
    wrong = np.argwhere(read != tile)
    if not len(wrong):
        report.notes.append(f"Every element of {name} is read from where it was written.")
        return
    meant, start, cause = (int(wrong[0, 0]), int(wrong[0, 1])), int(tile.min()) // 128 * 128, ""
    for width in (128, 64, 32):
        for absolute, relative, who in ((tile, read, "writer"), (read, tile, "reader")):
            plain = shared.swizzled(absolute, width)
            if not cause and np.array_equal(shared.swizzled(plain, width, start >> 7), relative):
                cause = (
                    f" The {who} swizzles the absolute address, as TMA and descriptors do, and "
                    f"the other the offset in the tile. The tile is at {start % (8 * width)} mod "
                    f"{8 * width} bytes, so the pattern starts {start % (8 * width) // width} "
                    f"row(s) in. Align it to {8 * width} bytes."
                )
    report.add(
        "misaligned" if cause else "layout-mismatch",
        f"{len(wrong):,} of {tile.size:,} elements are read from the wrong place. "
        f"{_misread(name, tile, meant, int(read[meant]))}{cause}",
    )
