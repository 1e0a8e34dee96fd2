"""The compiled kernels against the exact-rational reference, for every rule of every chip."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tcsim
from support.bits import bits, typed
from tcsim.hardware.generators import Draw, generate, generators_for
from tcsim.isa.instruction_descriptor import product_of
from tcsim.isa.targets import COMPUTING_CHIPS, find_target
from tcsim.numerics import batches, reference
from tcsim.numerics.chips import recipe_for
from tcsim.numerics.kernels.driver import multiply_tile
from tcsim.numerics.kernels.plan import plan_for
from tcsim.numerics.kernels.vectors import working_lanes
from tcsim.numerics.kernels.workspace import workspace
from tcsim.numerics.model import model_for
from tcsim.numerics.positions import from_nibbles
from tcsim.numerics.selection import FAMILIES, products

pytestmark = pytest.mark.filterwarnings("ignore::tcsim.UnverifiedWarning")


def distinct_rules():
    """Decoding is apart from adding, so each input type is needed with one partner only."""
    found = {}
    for chip in COMPUTING_CHIPS:
        for form in (form for family in FAMILIES for form in products(family, chip)):
            recipe = recipe_for(form, chip)[0]
            if chip.vendor == "amd":  # whose forms differ mostly in the number of their steps
                recipe = recipe.arithmetic, form.a, form.b, form.sparse and form.d.name == "f32"
            if form.a is form.b or (form.a.name, form.b.name) in {("e2m1", "e5m2"), ("u8", "s8")}:
                found.setdefault(recipe, (form, chip))
    return list(found.values())


def through_matmul(form, chip, operands):
    named = form
    if form.family == "tcgen05":
        named = next(
            x
            for x in tcsim.isa.forms(chip)
            if ".kind" in x.text and x.family == "tcgen05" and x.computes(form)
        )
    tf32 = "truncate" if form.a.name == "tf32" else None
    return tcsim.matmul(
        **operands, target=chip, instruction=named, saturate=form.saturate, tf32=tf32
    )


def through_reference(form, chip, raw, row, column):
    recipe, total = recipe_for(form, chip)[0], int(raw["c"][row, column])
    a, b = raw["a"][row], raw["b"][:, column]
    b = b[raw["metadata"][row]] if form.sparse else b
    for step, start in enumerate(range(0, len(a), recipe.k)):
        left, right = (
            [*x[start:][: recipe.k].tolist(), *[0] * recipe.k][: recipe.k] for x in (a, b)
        )
        blocks = slice(step * form.scales_per_row, (step + 1) * form.scales_per_row)
        scales = ()
        if form.scale:
            scales = raw["block_scale_a"][row, blocks], raw["block_scale_b"][blocks, column]
        total = reference.dot(recipe, left, right, total, *(x.tolist() for x in scales))
    return total


def draw_operands(rng, form, m, n, names, missing):
    """One generator for each step through K, of which the last lacks some elements."""
    steps = [generate(Draw(rng, form, 1, m, n), name) for name in names]
    raw = {"c": steps[0]["c"][0]}
    for name in steps[0].keys() - {"c"}:
        raw[name] = np.concatenate([step[name][0] for step in steps], axis=int(name[-1] != "b"))
    if form.sparse:
        parts = np.split(raw["metadata"], len(steps), axis=1)
        raw["metadata"] = np.hstack(
            [from_nibbles(x, form) + i * form.k for i, x in enumerate(parts)]
        )
    unit = form.k if form.scale else form.group_size if form.sparse else 1
    k = len(names) * form.k - missing % form.k // unit * unit
    raw["b"] = raw["b"][:k]
    for name in raw.keys() & {"a", "metadata"}:
        raw[name] = raw[name][:, : k * form.stored_k // form.k]
    return raw


def assert_agreement(form, chip, raw, places):
    formats = {"a": form.a, "b": form.b, "c": form.c}
    operands = {
        name: values if name == "metadata" else typed(values, formats.get(name, form.scale))
        for name, values in raw.items()
    }
    d = bits(through_matmul(form, chip, operands))
    assert {at: hex(d[at]) for at in places} == {
        at: hex(through_reference(form, chip, raw, *at)) for at in places
    }


@pytest.mark.parametrize(("form", "chip"), distinct_rules(), ids=str)
def test_rule(form, chip):
    names = list(generators_for(form))
    rng = np.random.default_rng(0)
    for name in names:
        raw = draw_operands(rng, form, 4, 3, [name], 0)
        assert_agreement(form, chip, raw, list(np.ndindex(4, 3)))

    @settings(max_examples=8)
    @given(
        seed=st.integers(0, 2**32),
        m=st.integers(1, 9),
        n=st.integers(1, 70),
        mix=st.lists(st.sampled_from(names), min_size=1, max_size=3 if form.c is form.d else 1),
        missing=st.integers(0, 255),
    )
    def ragged(seed, m, n, mix, missing):
        rng = np.random.default_rng(seed)
        raw = draw_operands(rng, form, m, n, mix, missing)
        assert_agreement(
            form, chip, raw, [(m - 1, n - 1), *map(tuple, rng.integers((m, n), size=(4, 2)))]
        )

    ragged()


@pytest.mark.parametrize(
    "text",
    [
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32",
        "mma.sp.sync.aligned.m16n8k32.row.col.f16.f16.f16.f16",
        "mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64.rm",
        "mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0",
    ],
)
def test_across_tiles_and_slabs(text):
    form, chip = tcsim.isa.parse(text), find_target("sm_120a")
    mix = ["near"] * (600 // form.k) + ["wide", "cancel"]
    raw = draw_operands(np.random.default_rng(1), form, 131, 259, mix, 5)
    assert_agreement(form, chip, raw, [(0, 0), (127, 255), (128, 256), (130, 258), (129, 31)])
    few_rows = draw_operands(np.random.default_rng(2), form, 3, 259, mix, 5)  # in thinner slabs
    assert_agreement(form, chip, few_rows, [(0, 0), (1, 255), (2, 258)])


@pytest.mark.parametrize(("block", "scale"), [(32, "ue8m0"), (16, "ue8m0"), (16, "ue4m3")])
def test_k96(block, scale):
    """No matmul chooses it, so the kernels are called as the machine calls them."""
    chip, text = find_target("b300"), "tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale.block"
    idesc = tcsim.isa.InstructionDescriptor(
        kind="mxf4nvf4", m=128, n=8, a_type="e2m1", b_type="e2m1", scale_type=scale, k96=True
    )
    form = product_of(tcsim.isa.parse(f"{text}{block}"), idesc, chip)
    model = model_for(form, chip)
    assert (form.k, form.scales_per_row, model.evidence.level) == (96, 96 // block, "assumed")
    for names in (["near"], ["wide"], ["cancel"], ["near", "wide", "near", "cancel"]):
        raw = draw_operands(np.random.default_rng(0), form, 5, 7, names, 0)
        order = "a", "b", "c", "metadata", "block_scale_a", "block_scale_b"
        narrow = {name: x.astype("u4" if name == "c" else "u1") for name, x in raw.items()}
        inputs, d = [batches.as_bytes(narrow.get(x), ()) for x in order], np.zeros((5, 7), "u4")
        batches.run(model.plan, inputs, d, 96 * len(names), 0)
        for at in np.ndindex(d.shape):
            assert d[at] == through_reference(form, chip, raw, *at)


OTHER_WIDTH = """
import sys
from tcsim.numerics.kernels import vectors

other = {16: 32, 32: 16}[int(sys.argv[1])]
vectors.working_lanes = lambda: other

from numerics.test_kernels_against_reference import test_across_tiles_and_slabs as check

check("mma.sp.sync.aligned.m16n8k32.row.col.f32.bf16.bf16.f32")
"""


def test_the_vector_width_of_other_cpus(tmp_path):
    """AVX-512 takes 32 columns at a time, and the rest 16. This runs without AVX-512."""
    environment = os.environ | {"TCSIM_CACHE_DIR": str(tmp_path)}
    if working_lanes() == 32:
        environment |= {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command = [sys.executable, "-c", OTHER_WIDTH, str(working_lanes())]
    subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, check=True)


@pytest.mark.parametrize("block_size", [1, 2, 4])
def test_short_blocks_of_fp8_such_as_a_fit_may_find(block_size):
    form, chip = tcsim.isa.parse("wgmma.mma_async.sync.aligned.m64n32k32.f32.e4m3.e4m3"), "sm_90a"
    recipe = recipe_for(form, find_target(chip))[0]
    recipe = replace(recipe, arithmetic=replace(recipe.arithmetic, block_size=block_size))
    a, b = np.random.default_rng(0).integers(0, 0x7F, (2, 32, 32), np.uint8)
    d = np.zeros((32, 32), np.uint32)
    addresses = a.ctypes.data, b.ctypes.data, 0, d.ctypes.data, 0, 0, 0
    assert multiply_tile(plan_for(recipe)[0], workspace(), *addresses, 32, 32, 32, 0, 0, 0)
    assert d[0].tolist() == [reference.dot(recipe, a[0].tolist(), x.tolist(), 0) for x in b.T]


@pytest.mark.parametrize("types", ["e4m3.e4m3", "e5m2.e5m2", "e4m3.e5m2"])
def test_fp8_products_of_either_sign_are_cut_toward_zero(types):
    """C runs through every size at which some bits of the products are cut, and beyond."""
    form = tcsim.isa.parse(f"wgmma.mma_async.sync.aligned.m64n32k32.f32.{types}")
    rng, chip = np.random.default_rng(0), find_target("sm_90a")
    a, b = rng.integers(0, 0x7C, (2, 32, 32)) | rng.integers(0, 2, (2, 32, 32)) << 7
    a[rng.random(a.shape) < np.linspace(0, 1, 32)[:, None]] = 0x80  # ever more zeros in each row
    exponents = rng.permuted(np.tile([*range(-40, 50, 3), -90, 119], (32, 1)), axis=1)
    c = np.float32(rng.choice([-1.25, 1.75], (32, 32)) * 2.0**exponents)
    d = tcsim.matmul(typed(a, form.a), typed(b, form.b), c, target=chip, instruction=form)
    raw = {"a": a, "b": b, "c": bits(c)}
    expected = [through_reference(form, chip, raw, *place) for place in np.ndindex(32, 32)]
    assert bits(d).ravel().tolist() == expected
