"""Products that update their accumulators in place, against the exact-rational reference.

Such a product stops at the first rows with an extreme C, and another path does the rest. So these
tests put one extreme value in an early row, in a late one, or nowhere.
"""

import numpy as np
import pytest

import tcsim
from support import blackwell as bw
from support.bits import bits, typed
from support.kernels import descriptor, source
from tcsim.fragments import layout
from tcsim.hardware.generators import Draw, generate, generators_for
from tcsim.isa.instruction_descriptor import product_of
from tcsim.isa.targets import find_target
from tcsim.numerics import reference
from tcsim.numerics.chips import recipe_for
from tcsim.ptx import Module

pytestmark = pytest.mark.filterwarnings("ignore::tcsim.UnverifiedWarning")

MMA = "mma.sync.aligned.m16n8k{k}.row.col.f32.{a}.{b}.f32"
MMAS = [
    ("sm_80", MMA.format(k=16, a="bf16", b="bf16")),
    ("sm_90a", MMA.format(k=16, a="f16", b="f16")),
    ("sm_90a", MMA.format(k=8, a="tf32", b="tf32")),
    ("sm_89", MMA.format(k=32, a="e4m3", b="e5m2")),
]
WGMMA = "wgmma.mma_async.sync.aligned.m64n{n}k16.f32.bf16.bf16"
UNSWIZZLED = 8 << 16 | 16 << 32  # a descriptor's strides, of 128 and 256 bytes
EXTREMES = 0x7FC00001, 0xFF800000, 0x00000007, 0x7F7FFFFF


def operands(form, seed, extreme_row=None):
    """Bit patterns of ordinary numbers."""
    rng = np.random.default_rng(seed)
    shapes = (form.a, form.m, form.k), (form.b, form.k, form.n), (form.c, form.m, form.n)
    a, b, c = (bits(rng.standard_normal(x).astype(typed(0, name).dtype)) for name, *x in shapes)
    if extreme_row is not None:
        c[extreme_row, rng.integers(form.n)] = EXTREMES[seed % len(EXTREMES)]
    return a, b, c


def assert_exact(form, target, a, b, c, d, columns=slice(None)):
    recipe, chosen = recipe_for(form, find_target(target))[0], range(form.n)[columns]
    expected = [
        [reference.dot(recipe, row.tolist(), b[:, x].tolist(), int(old[x])) for x in chosen]
        for row, old in zip(a, c, strict=True)
    ]
    assert bits(d)[:, columns].tolist() == expected


def packed(form, target, name, patterns):
    return tcsim.pack(
        layout(form, name, target=target), typed(patterns, getattr(form, name.lower()))
    )


def braces(numbers):
    return "{" + ", ".join(f"r{x}" for x in numbers) + "}"


def run_on_registers(text, target, inputs, results, image=None):
    """Each thread loads its inputs into r0 and on, and stores the registers `results`."""
    count, registers = inputs.shape[1], np.zeros((len(inputs), 32), np.uint32)
    registers[:, :count] = inputs
    lines = ["mad.wide.u32 q1, t, 128, y;"]
    lines += [f"ld.global.b32 r{x}, [q1 + {4 * x}];" for x in range(count)]
    lines += [text, *(f"st.global.b32 [q1 + {4 * x}], r{y};" for x, y in enumerate(results))]
    module = Module(source("\n".join(lines), target))
    assert module.launch(1, len(inputs), [image, registers, bytes(128)]).ok
    return registers[:, : len(results)]


def through_a_kernel(form, target, a, b, c, results):
    """A is in r0 to r3, B in r4 and r5, and C in r6 to r9."""
    inputs = np.hstack([packed(form, target, *x) for x in zip("ABC", (a, b, c), strict=True)])
    lists = results, range(4), range(4, 6), range(6, 10)
    d = run_on_registers(f"{form} {', '.join(map(braces, lists))};", target, inputs, results)
    return tcsim.unpack(layout(form, "D", target=target), d)


@pytest.mark.parametrize(("target", "text"), MMAS)
def test_every_kind_of_input(target, text):
    form, rng = tcsim.isa.parse(text), np.random.default_rng(0)
    for name in generators_for(form):
        drawn = generate(Draw(rng, form, 1, form.m, form.n), name)
        a, b, c = (drawn[x][0] for x in "abc")
        d = through_a_kernel(form, target, a, b, c, range(6, 10))
        assert_exact(form, target, a, b, c, d, slice(0, None, 3))


@pytest.mark.parametrize(
    "results",
    [(6, 7, 8, 9), (10, 11, 12, 13), (8, 9, 6, 7), (8, 11, 12, 13), (3, 2, 1, 0), (4, 5, 12, 13)],
    ids=["C's", "others", "C's swapped", "one of C's", "A's", "B's"],
)
def test_d_may_have_any_registers(results):
    target, form = MMAS[0][0], tcsim.isa.parse(MMAS[0][1])
    for seed, row in enumerate((None, 0, 6, 15)):
        a, b, c = operands(form, seed, row)
        assert_exact(form, target, a, b, c, through_a_kernel(form, target, a, b, c, results))


@pytest.mark.parametrize("n", [24, 32])
@pytest.mark.parametrize("row", [None, 1, 37, 63])
def test_wgmma(n, row):
    form, machine = tcsim.isa.parse(WGMMA.format(n=n)), tcsim.Machine("sm_90a")
    a, b, c = operands(form, row or 0, row)
    machine.write(layout(form, "B", descriptor=UNSWIZZLED, target="sm_90a"), typed(b, "bf16"))
    held_a, held_c = packed(form, "sm_90a", "A", a), packed(form, "sm_90a", "C", c)
    d = machine.execute(form, a=held_a, b=UNSWIZZLED, c=held_c)
    assert_exact(form, "sm_90a", a, b, c, tcsim.unpack(layout(form, "D", target="sm_90a"), d))
    results = range(4, 4 + n // 2)
    text = f"""ld.global.v4.b32 {braces(range(24, 28))}, [mine];
        st.shared.v4.b32 [own], {braces(range(24, 28))}; fence.proxy.async; bar.sync 0;
        {descriptor("q2", UNSWIZZLED)} wgmma.fence.sync.aligned;
        {form} {braces(results)}, {braces(range(4))}, q2, 1, 1, 1, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    image = machine.ctas[0].smem[:2048].copy()
    in_a_kernel = run_on_registers(text, "sm_90a", np.hstack([held_a, held_c]), results, image)
    assert in_a_kernel.tolist() == d.tolist()


@pytest.mark.parametrize("row", [None, 0, 77, 127])
def test_tcgen05(row):
    text, idesc, machine = "tcgen05.mma.cta_group::1.kind::f16", bw.idesc(), bw.allocated()
    form = product_of(tcsim.isa.parse(text), idesc, find_target("sm_100a"))
    (a, b, c), cta = operands(form, row or 0, row), machine.ctas[0]
    bw.put_tile(cta.smem, 0, bw.row_bytes(a))
    bw.put_tile(cta.smem, bw.B_START, bw.row_bytes(b.T))
    cta.tmem[:, : form.n] = c
    tiles = {"a": bw.tile().encode(), "b": bw.tile(bw.B_START).encode()}
    machine.execute(text, d=0, idesc=idesc.encode(), enable_input_d=1, **tiles)
    assert_exact(form, "sm_100a", a, b, c, cta.tmem[:, : form.n], slice(0, None, 5))
