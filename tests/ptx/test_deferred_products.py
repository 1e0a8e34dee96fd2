"""Runs of MMAs on one accumulator, whose arithmetic a kernel puts off, against the reference."""

import numpy as np
import pytest

import tcsim
from support import blackwell as bw
from support.bits import bits, typed
from support.kernels import descriptor, init, source, wait
from tcsim.fragments import layout
from tcsim.isa.instruction_descriptor import product_of
from tcsim.isa.targets import find_target
from tcsim.numerics import reference
from tcsim.numerics.chips import recipe_for
from tcsim.ptx import Module
from tcsim.ptx.host import runner

pytestmark = pytest.mark.filterwarnings("ignore::tcsim.UnverifiedWarning")

STEPS, COLUMNS = 6, 16  # which is more steps than one pass takes
UNSWIZZLED = 8 << 16 | 16 << 32  # a descriptor's strides, of 128 and 256 bytes
STEP_BYTES, B_OFFSET = 5120, 4096
WGMMA = tcsim.isa.parse(f"wgmma.mma_async.sync.aligned.m64n{COLUMNS}k16.f32.bf16.bf16")
TCGEN05 = "tcgen05.mma.cta_group::1.kind::f16"
IDESC = bw.idesc(n=COLUMNS)
ACCUMULATOR = "{" + ", ".join(f"r{x}" for x in range(COLUMNS // 2)) + "}"
CELLS = "{" + ", ".join(f"r{x}" for x in range(COLUMNS)) + "}"
COPY_IN = "\n".join(
    f"ld.global.v4.b32 {{r24, r25, r26, r27}}, [mine + {at}];"
    f"st.shared.v4.b32 [own + {at}], {{r24, r25, r26, r27}};"
    for at in range(0, STEPS * STEP_BYTES, 2048)
)


def ordinary(a, b, c, adds):
    pass


def infinite_operand(a, b, c, adds):
    a[2, 41, 3] = np.inf


def tiny_c_and_zero_products(a, b, c, adds):
    a[:, 50], c[50, 7] = 0, 2.0**-120


def overflowing_sum(a, b, c, adds):
    a[1, 23], b[1, :, 5], c[23, 5] = 1.9921875, 1.9921875, 1.75
    a[0, 23] = 0


def fresh_start(a, b, c, adds):
    adds[0] = adds[3] = False


def fresh_start_and_overflow(a, b, c, adds):
    adds[0], a[:2, 40], b[:2, :, 9] = False, 1.9921875, 1.9921875
    a[0, 40, 1:] = 0
    b[0, 0, 9] = 0.875


CASES = pytest.mark.parametrize(
    "change",
    [
        ordinary,
        infinite_operand,
        tiny_c_and_zero_products,
        overflowing_sum,
        fresh_start,
        fresh_start_and_overflow,
    ],
)


def operands(form, change):
    """The bits of A and B for each step, those of C, and whether each step adds."""
    rng, adds = np.random.default_rng(0), [True] * STEPS
    a, b = (rng.standard_normal((STEPS, *x)) for x in ((form.m, form.k), (form.k, form.n)))
    c = rng.standard_normal((form.m, form.n)).astype(np.float32)
    change(a, b, c, adds)
    a, b = (bits(x.astype(typed(0, form.a).dtype)) for x in (a, b))
    return a, b, bits(c), adds


def image_of(a, b):
    """Unswizzled tiles, in which K is the quicker axis."""
    image = np.zeros((STEPS, STEP_BYTES // 2), np.uint16)
    for start, tiles in ((0, a), (B_OFFSET // 2, b.transpose(0, 2, 1))):
        cores = tiles.reshape(STEPS, -1, 8, 2, 8).transpose(0, 1, 3, 2, 4).reshape(STEPS, -1)
        image[:, start : start + cores.shape[1]] = cores
    return image


def descriptors(step, bits=UNSWIZZLED):
    start = step * STEP_BYTES
    return descriptor("q2", bits, start) + descriptor("q3", bits, start + B_OFFSET)


def assert_exact(form, target, a, b, c, adds, d):
    recipe = recipe_for(form, find_target(target))[0]
    for row in (0, 23, 40, 41, 50, form.m - 1):
        expected = c[row].tolist()
        for left, right, is_added in zip(a[:, row].tolist(), b, adds, strict=True):
            olds = expected if is_added else [0] * form.n
            columns = zip(right.T.tolist(), olds, strict=True)
            expected = [reference.dot(recipe, left, column, old) for column, old in columns]
        assert bits(d)[row].tolist() == expected, row


def run(body, target, image, registers):
    """Each thread has its row of `registers` in r0 and on, and leaves the same ones there."""
    count, held = registers.shape[1], np.zeros((128, 32), np.uint32)
    held[:, :count] = registers
    lines = [COPY_IN, "fence.proxy.async; bar.sync 0; mad.wide.u32 q1, t, 128, y;"]
    lines += [f"ld.global.b32 r{x}, [q1 + {4 * x}];" for x in range(count)]
    lines += [body, *(f"st.global.b32 [q1 + {4 * x}], r{x};" for x in range(count))]
    module = Module(source("\n".join(lines), target, shared=32768))
    assert module.launch(1, 128, [image, held, bytes(128)], waive=["customary"]).ok
    return held[:, :count]


def assert_wgmmas_are_exact(change, between=""):
    a, b, c, adds = operands(WGMMA, change)
    lines = ["wgmma.fence.sync.aligned;"]
    for step in range(STEPS):
        lines += [descriptors(step), f"{WGMMA} {ACCUMULATOR}, q2, q3, {adds[step]:d}, 1, 1, 0, 0;"]
        lines += [between] if step == 1 else []
    lines += ["wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"]
    held = tcsim.pack(layout(WGMMA, "C", target="sm_90a"), typed(c, "f32"))
    d = run("\n".join(lines), "sm_90a", image_of(a, b), held)
    d = tcsim.unpack(layout(WGMMA, "D", target="sm_90a"), d)
    assert_exact(WGMMA, "sm_90a", a, b, c, adds, d)


def assert_tcgen05_is_exact(change):
    form = product_of(tcsim.isa.parse(TCGEN05), IDESC, find_target("sm_100a"))
    a, b, c, adds = operands(form, change)
    products = "\n".join(
        f"{descriptors(step, UNSWIZZLED | 1 << 46)} setp.eq.u32 p1, {adds[step]:d}, 1;"
        f"@leader {TCGEN05} [r20], q2, q3, {IDESC.encode()}, p1;"
        for step in range(STEPS)
    )
    body = f"""{init(1)} add.u32 r22, bar, 16;
        @low tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [r22], 32; bar.sync 0;
        ld.shared.b32 r20, [r22]; and.b32 r21, t, 96; mad.lo.u32 r21, r21, 65536, r20;
        tcgen05.st.sync.aligned.32x32b.x{COLUMNS}.b32 [r21], {CELLS};
        tcgen05.wait::st.sync.aligned; bar.sync 0;
        {products}
        @leader tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [bar];
        {wait()} tcgen05.ld.sync.aligned.32x32b.x{COLUMNS}.b32 {CELLS}, [r21];
        tcgen05.wait::ld.sync.aligned; bar.sync 0;
        @low tcgen05.dealloc.cta_group::1.sync.aligned.b32 r20, 32;"""
    assert_exact(form, "sm_100a", a, b, c, adds, run(body, "sm_100a", image_of(a, b), c))


@CASES
def test_wgmmas(change):
    assert_wgmmas_are_exact(change)


@CASES
def test_tcgen05_mmas(change):
    assert_tcgen05_is_exact(change)


def test_operands_may_be_overwritten_once_their_products_are_awaited():
    between = """wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; bar.sync 0;
        st.shared.v4.b32 [own], {t, t, t, t}; wgmma.fence.sync.aligned;"""
    assert_wgmmas_are_exact(ordinary, between)


def test_plans_may_be_dropped_while_their_products_wait(monkeypatch):
    monkeypatch.setattr(runner, "_MOST_PLANS", 3)
    assert_wgmmas_are_exact(infinite_operand)
    assert_tcgen05_is_exact(infinite_operand)
