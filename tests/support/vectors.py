"""The public dot products, and the instruction that each set was recorded with."""

import re
from typing import NamedTuple

import numpy as np

from support.bits import typed

CARDS = {"v100", "a100", "a2", "ada", "l40s", "h100", "h200", "b200"}


class Rows(NamedTuple):
    """Each is a product of 1 x K and K x 1, as `matmul`'s arguments."""

    name: str
    target: str
    family: str
    operands: dict
    d: np.ndarray


def row_sets(folder):
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as file:
            arrays = dict(file)
        yield from (integer_rows if path.stem.endswith("_i8") else float_rows)(path.stem, arrays)


def float_rows(name, arrays):
    card = name.partition("_")[0]
    types = re.findall(r"_(tf32|b?f16|e\dm\d)(?=_|$)", name) or ["e2m1"]
    operands = {"a": typed(arrays["a"][:, None], types[0])}
    operands["b"] = typed(arrays["b"][..., None], types[-1])
    operands["tf32"] = "truncate"
    if "sa" in arrays:
        scale = "ue4m3" if name.endswith("ue4m3") else "ue8m0"
        operands["block_scale_a"] = typed(arrays["sa"][:, None], scale)
        operands["block_scale_b"] = typed(arrays["sb"][..., None], scale)
    for c, d in (("c", "d"), ("c16", "d16")):
        if c in arrays:
            addend = typed(arrays[c][:, None, None], f"f{8 * arrays[c].itemsize}")
            for target, family in recorded_with(name, card, types[0], d):
                yield Rows(f"{name}/{d}", target, family, operands | {"c": addend}, arrays[d])


def recorded_with(name, card, input_type, result):
    if card not in CARDS:
        return [("b200", "tcgen05"), ("h100", "wgmma")]
    if "mxf8f6f4" in name:  # the family's name alone would mean mxf4 for e2m1
        return [(card, "tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale")]
    if "tcgen05" in name or "directed" in name:
        return [(card, "tcgen05" if card == "b200" else "wgmma")]
    if input_type[0] != "e":
        return [(card, "wmma")]
    return [(card, "wgmma" if card in ("h100", "h200") and result == "d" else "mma")]


def integer_rows(name, arrays):
    for row, d in enumerate(arrays["d"]):
        a, b = (typed(arrays[x][row], "s8" if arrays[f"{x}_signed"][row] else "u8") for x in "ab")
        operands = {"a": a[None, None], "b": b[None, :, None]}
        operands["c"] = typed(arrays["c"][row], "s32").reshape(1, 1, 1)
        operands["saturate"] = bool(arrays["saturate"][row])
        yield Rows(f"{name}/{row}", "b200", "tcgen05", operands, d[None])
